// Tests that touch HIP or the environment run in child processes, so that each starts afresh.
#pragma once

#include <functional>
#include <map>
#include <string>

namespace riser::test {

using Environment = std::map<std::string, std::string>;

/// Runs `body` in `count` new processes, and says whether all their assertions held. The first
/// failure ends the rest. Settings of Riser's that `environment` lacks are cleared.
[[nodiscard]] bool children_pass(int count, const Environment& environment,
                                 const std::function<void(int index)>& body);

/// As above for one process, and fails the test if that fails.
void in_child(const Environment& environment, const std::function<void()>& body);

void on_threads(int count, const std::function<void(int index)>& body);

/// For a child whose failure is the expected outcome.
void silence_output();

/// What `body` writes to standard error.
std::string stderr_of(const std::function<void()>& body);

std::string describe(const Environment& environment);

}  // namespace riser::test
