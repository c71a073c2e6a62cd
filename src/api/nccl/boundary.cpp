#include "api/nccl/boundary.hpp"

#include <array>
#include <cstdio>
#include <mutex>

#include "base/log.hpp"
#include "comm/group.hpp"

namespace riser::nccl {
namespace {

/// Fixed, so that running out of memory can be reported, and so that it needs no destructor.
using Message = std::array<char, 1024>;

thread_local Message thread_message;
thread_local bool thread_has_failed = false;
std::mutex process_mutex;
Message process_message;

}  // namespace

ncclResult_t report(const char* function, const Error& error) noexcept {
  Message message{};
  static_cast<void>(
      std::snprintf(message.data(), message.size(), "%s: %s", function, error.what()));
  // Callers poll for errors, and one line is enough.
  const bool is_news = !thread_has_failed || message != thread_message;
  thread_message = message;
  thread_has_failed = true;
  {
    const std::scoped_lock lock(process_mutex);
    process_message = message;
  }
  try {
    if (is_news) log(LogLevel::warn, "{}", message.data());
  } catch (const std::bad_alloc&) {
    return ncclSystemError;
  }
  return static_cast<ncclResult_t>(error.code());
}

ncclResult_t refuse(const char* function) noexcept {
  try {
    const Error error = current_error();
    spoil_group(error);
    return report(function, error);
  } catch (const std::exception&) {
    return ncclSystemError;
  }
}

const char* last_error() noexcept {
  if (!thread_has_failed) {
    const std::scoped_lock lock(process_mutex);
    thread_message = process_message;
  }
  return thread_message.data();
}

}  // namespace riser::nccl
