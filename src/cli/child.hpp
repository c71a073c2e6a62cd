#pragma once

#include <string>
#include <vector>

namespace riser::cli {

struct ChildResult {
  bool succeeded;
  std::string output;  ///< Standard output and standard error together.
};

/// Runs a program, found along PATH, to its end. No shell is involved.
ChildResult run_child(std::vector<std::string> arguments);

}  // namespace riser::cli
