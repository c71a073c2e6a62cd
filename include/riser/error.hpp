#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "riser/types.hpp"

namespace riser {

/// Numbered as ncclResult_t.
enum class ErrorCode : std::uint8_t {
  hip = 1,               ///< The HIP runtime refused a call.
  system = 2,            ///< The operating system refused a call.
  internal = 3,          ///< A fault in Riser.
  invalid_argument = 4,  ///< Nothing was done, and the communicator still works.
  invalid_usage = 5,     ///< Settings or calls that cannot work together.
  remote = 6,            ///< Another rank failed, left or did not answer in time.
};

class RISER_EXPORT Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace riser
