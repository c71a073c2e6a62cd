#pragma once

#include <functional>
#include <string>
#include <vector>

namespace riser::cli {

struct ChildResult {
  bool succeeded;
  std::string output;  ///< Standard output and standard error together.
};

/// Runs a program, found along PATH, to its end. No shell is involved.
ChildResult run_child(std::vector<std::string> arguments);

/// Runs `work` in a copy of this process, and gives its text. What it throws is thrown here, and a
/// crash, or no end within `seconds`, is an error about `what`. No other thread may be running.
std::string run_aside(std::string_view what, unsigned seconds,
                      const std::function<std::string()>& work);

}  // namespace riser::cli
