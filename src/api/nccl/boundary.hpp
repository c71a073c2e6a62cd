// Where exceptions become result codes.
#pragma once

#include <exception>

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "rccl/rccl.h"

namespace riser::nccl {

/// Logs the error, keeps its text for ncclGetLastError, and returns its code.
ncclResult_t report(const char* function, const Error& error) noexcept;

/// Reports the exception in flight, and makes the open group fail.
ncclResult_t refuse(const char* function) noexcept;

const char* last_error() noexcept;

template <class Body>
[[gnu::always_inline]] inline ncclResult_t guarded(const char* function, Body body) noexcept {
  const DefaultFloatMode mode;
  try {
    body();
    return ncclSuccess;
  } catch (const std::exception&) {
    return refuse(function);
  }
}

/// For a body that returns ncclSuccess or ncclInProgress.
template <class Body>
ncclResult_t guarded_with_progress(const char* function, Body body) noexcept {
  ncclResult_t progress = ncclSuccess;
  const ncclResult_t result = guarded(function, [&] { progress = body(); });
  return result != ncclSuccess ? result : progress;
}

/// What a pointer argument points at.
template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "{} is null", name);
  return *pointer;
}

}  // namespace riser::nccl
