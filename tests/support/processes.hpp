// Tests that touch HIP or the environment run in child processes, so that each starts afresh.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

namespace riser::test {

using Environment = std::map<std::string, std::string>;

std::shared_ptr<void> shared_zeros(std::size_t bytes);

/// Runs `body` in `count` new processes, and says whether all their assertions held. The first
/// failure ends the rest. Settings of Riser's that `environment` lacks are cleared.
[[nodiscard]] bool children_pass(int count, const Environment& environment,
                                 const std::function<void(int index)>& body);

/// Unless its environment says otherwise, a test has NCCL_SOCKET_IFNAME=lo, which keeps it off this
/// node's network. This lifts that default, for a process that has a network of its own.
void allow_all_interfaces();

/// Whether CI is true, where every test must run.
bool skips_are_failures();

/// As children_pass() for one process, and fails the test if that fails.
void in_child(const Environment& environment, const std::function<void()>& body);

/// For one of those children: it may end in any way, and is killed once the others have ended.
void excuse_this_child();

/// A T that this process shares with the children that it forks later. It starts as zeros.
template <class T>
std::shared_ptr<T> shared_with_children() {
  return std::static_pointer_cast<T>(shared_zeros(sizeof(T)));
}

/// Polls until `condition` holds, and says whether it did within a minute.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

void on_threads(int count, const std::function<void(int index)>& body);

/// For a child whose failure is the expected outcome.
void silence_output();

/// What `body` writes to standard error.
std::string stderr_of(const std::function<void()>& body);

/// For a process that has one thread, or whose others read no settings now.
void set_variable(const char* name, const std::string& value);

std::string describe(const Environment& environment);

}  // namespace riser::test
