// The subcommands of `riser`. Each has a file of its own, and a line in main.cpp.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

namespace riser::cli {

inline constexpr int kUsageStatus = 2;

struct Command {
  CLI::App* options;
  /// Runs once the options are parsed, and gives the exit status. Errors are thrown.
  std::function<int()> run;
};

Command add_doctor(CLI::App& app);
Command add_install(CLI::App& app);
/// These two pass words on to another program. A null ends the list.
Command add_perf(CLI::App& app, char** arguments);
Command add_run(CLI::App& app, char** program);
Command add_status(CLI::App& app);
Command add_topo(CLI::App& app);
Command add_tune(CLI::App& app);

}  // namespace riser::cli
