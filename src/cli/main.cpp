// riser: see docs/tools.md.
#include <csignal>
#include <iostream>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "cli/command.hpp"
#include "cli/python.hpp"

namespace riser::cli {
namespace {

/// How many words are this program's own, and where those for another begin.
std::pair<int, char**> split_words(int argc, char** argv) {
  const std::string_view command = argc > 1 ? argv[1] : "";
  const std::string_view next = argc > 2 ? argv[2] : "";
  if (command == "run" && next == "--") return {2, argv + 3};
  if (command == "perf" || (command == "run" && !next.starts_with('-'))) return {2, argv + 2};
  return {argc, argv + argc};
}

int run(int argc, char** argv) {
  reserve_standard_descriptors();
  // A launcher may leave it ignored, and then no child has a status.
  std::signal(SIGCHLD, SIG_DFL);
  use_runtime_of_active_python();
  const auto [own_words, rest] = split_words(argc, argv);
  CLI::App app("Looks after Riser and the machine that it runs on.", "riser");
  app.set_version_flag("--version", "riser " RISER_VERSION);
  app.require_subcommand(0, 1);
  const std::array commands{
      add_install(app), add_run(app, rest),  add_doctor(app), add_topo(app),
      add_tune(app),    add_perf(app, rest), add_status(app),
  };
  try {
    app.parse(own_words, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kUsageStatus;
  }
  for (const Command& command : commands) {
    if (!command.options->parsed()) continue;
    const int status = command.run();
    if (!std::cout.flush()) fail(ErrorCode::system, "cannot write to standard output");
    return status;
  }
  std::cerr << app.help();
  return kUsageStatus;
}

}  // namespace
}  // namespace riser::cli

int main(int argc, char** argv) try {
  return riser::cli::run(argc, argv);
} catch (const std::exception&) {
  std::cerr << riser::formatted("riser: {}\n", riser::current_error().what());
  return EXIT_FAILURE;
}
