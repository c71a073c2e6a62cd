// riser: see docs/tools.md.
#include <csignal>
#include <iostream>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "cli/command.hpp"

namespace riser::cli {
namespace {

constexpr int kUsageStatus = 2;

int run(int argc, char** argv) {
  reserve_standard_descriptors();
  // A launcher may leave it ignored, and then no child has a status.
  std::signal(SIGCHLD, SIG_DFL);
  CLI::App app("Looks after Riser and the machine that it runs on.", "riser");
  app.set_version_flag("--version", "riser " RISER_VERSION);
  app.require_subcommand(0, 1);
  const std::array commands{
      add_topo(app), add_doctor(app), add_tune(app), add_install(app), add_status(app),
  };
  try {
    app.parse(argc, argv);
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
