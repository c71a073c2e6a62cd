#pragma once

#include <functional>
#include <string>
#include <vector>

namespace riser::cli {

struct ChildResult {
  bool succeeded;
  std::string output;  ///< Standard output and standard error together.

  /// What usually says why it failed.
  [[nodiscard]] std::string last_line() const;
};

/// Runs a program, found along PATH, to its end. No shell is involved.
ChildResult run_child(std::vector<std::string> arguments);

/// Takes one text, which holds no zero byte.
using MessageSink = std::function<void(const std::string&)>;

/// Runs `work` in a forked child, and gives `on_message` each text that it emits. What it throws is
/// thrown here, and a crash, or a silence of `seconds`, is an error about `what`. What it prints
/// goes to standard error. No other thread may be running.
void run_forked(std::string_view what, double seconds,
                const std::function<void(const MessageSink&)>& work, const MessageSink& on_message);

/// The same, for work with one result.
std::string result_of_forked(std::string_view what, double seconds,
                             const std::function<std::string()>& work);

}  // namespace riser::cli
