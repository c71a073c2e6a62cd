#pragma once

#include <functional>
#include <thread>

namespace riser {

/// A thread that leaves the program's signals to the program's own threads. `name` has at most 15
/// letters, and outlives it.
std::thread start_thread(const char* name, std::function<void()> body);

/// Runs `body` where it can open descriptors even though the process has none left. It can use
/// none of the process's own but `kept`. Does nothing on a kernel older than 5.9.
void with_spare_descriptors(const std::function<void()>& body, int kept = -1);

}  // namespace riser
