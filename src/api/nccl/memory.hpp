#pragma once

#include <cstdint>

#include "rccl/rccl.h"

namespace riser::nccl {

/// Which of the rank's registrations made this window. Errors call it `name`.
std::uint64_t number_of_window(ncclComm_t comm, ncclWindow_t window, const char* name);

}  // namespace riser::nccl
