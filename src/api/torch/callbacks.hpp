// Threads for the program's own code, which may need Python's lock, or start a collective and wait
// for it. On the thread that drives a rank, either would hold up the peers or deadlock.
#pragma once

#include <functional>

namespace riser::pytorch {

/// Tasks run one at a time and in order, except that none waits long for one that has blocked.
/// An `urgent` task, which another may be waiting for, starts at once.
void call_back(std::function<void()> task, bool urgent = false);

bool is_in_callback();

/// Waits until no task is left, but not for ever.
void drain_callbacks();

}  // namespace riser::pytorch
