// Element types and reductions, as C callers pass them.
#pragma once

#include <cstring>

#include "base/names.hpp"
#include "collectives/call.hpp"
#include "rccl/rccl.h"

namespace riser::nccl {

/// A C caller may pass any int, which C++ would not let the enumeration hold: hence the references.
template <class CEnum>
int number_of(const CEnum& value) {
  int number = 0;
  std::memcpy(&number, &value, sizeof number);
  return number;
}

[[noreturn]] void refuse_type(int number);

inline DataType type_of(const ncclDataType_t& datatype) {
  const int number = number_of(datatype);
  if (number < 0 || static_cast<std::size_t>(number) >= kValueCount<DataType>) refuse_type(number);
  return static_cast<DataType>(number);
}

void set_created_operator(Call& call, int number, ncclComm_t comm);

/// Gives the call one of the standard operations, or one that `comm` has created for its type.
inline void set_operator(Call& call, const ncclRedOp_t& op, ncclComm_t comm) {
  const int number = number_of(op);
  if (number < 0 || number >= ncclNumOps) return set_created_operator(call, number, comm);
  call.op = static_cast<ReduceOp>(number);
}

}  // namespace riser::nccl
