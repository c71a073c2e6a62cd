#include "base/last_error.hpp"

#include <array>
#include <cstdio>
#include <mutex>

#include "base/fork.hpp"
#include "base/log.hpp"

namespace riser {
namespace {

/// Fixed, so that running out of memory can be reported, and so that it needs no destructor.
using Message = std::array<char, 2048>;

struct ProcessMessage {
  std::mutex mutex;
  Message text{};
  Message announced{};
};

thread_local Message thread_message;
thread_local bool thread_has_failed = false;

}  // namespace

void announce_error(std::string_view text) {
  log(LogLevel::warn, "{}", text);
  auto& process = process_wide<ProcessMessage>();
  const std::scoped_lock lock(process.mutex);
  process.text = {};
  text.copy(process.text.data(), process.text.size() - 1);
  process.announced = process.text;
}

void record_error(std::string_view function, std::string_view text) {
  Message message{};
  static_cast<void>(std::snprintf(message.data(), message.size(), "%.*s: %.*s",
                                  static_cast<int>(function.size()), function.data(),
                                  static_cast<int>(text.size()), text.data()));
  // Callers poll for errors, and one line is enough.
  bool is_new = !thread_has_failed || message != thread_message;
  thread_message = message;
  thread_has_failed = true;
  {
    auto& process = process_wide<ProcessMessage>();
    const std::scoped_lock lock(process.mutex);
    process.text = message;
    is_new = is_new && text != process.announced.data();
  }
  if (is_new) log(LogLevel::warn, "{}", message.data());
}

const char* last_error_text() {
  if (!thread_has_failed) {
    auto& process = process_wide<ProcessMessage>();
    const std::scoped_lock lock(process.mutex);
    thread_message = process.text;
  }
  return thread_message.data();
}

}  // namespace riser
