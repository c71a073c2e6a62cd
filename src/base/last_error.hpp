// The text that ncclGetLastError gives.
#pragma once

#include <string_view>

namespace riser {

/// Logs an error that no call has returned yet, and keeps it for threads with none of their own.
void announce_error(std::string_view text);

/// Keeps an error that `function` returns to this thread, and logs it unless it is an old one.
void record_error(std::string_view function, std::string_view text);

/// The last error of this thread, or else of the process. It lasts until the thread's next call.
const char* last_error_text();

}  // namespace riser
