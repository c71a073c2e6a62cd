// Element types and reductions, as C callers pass them.
#pragma once

#include "collectives/call.hpp"
#include "rccl/rccl.h"

namespace riser::nccl {

/// A C caller may pass any int, which C++ would not let the enumeration hold: hence the references.
DataType type_of(const ncclDataType_t& datatype);

/// Gives the call one of the standard operations, or one that `comm` has created for its type.
void set_operator(Call& call, const ncclRedOp_t& op, ncclComm_t comm);

}  // namespace riser::nccl
