#include "api/nccl/boundary.hpp"

#include "base/last_error.hpp"
#include "comm/group.hpp"

namespace riser::nccl {

ncclResult_t report(const char* function, const Error& error) noexcept {
  try {
    record_error(function, error.what());
  } catch (const std::bad_alloc&) {
    return ncclSystemError;
  }
  return static_cast<ncclResult_t>(error.code());
}

ncclResult_t refuse(const char* function) noexcept {
  try {
    const Error error = current_error();
    set_group_error(error);
    return report(function, error);
  } catch (const std::exception&) {
    return ncclSystemError;
  }
}

const char* last_error() noexcept {
  try {
    return last_error_text();
  } catch (const std::bad_alloc&) {
    return "out of host memory";
  }
}

}  // namespace riser::nccl
