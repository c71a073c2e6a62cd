#include <iostream>

#include "cli/command.hpp"
#include "cli/status.hpp"

namespace riser::cli {

Command add_status(CLI::App& app) {
  struct Options {
    std::vector<int> processes;
    std::uint32_t calls = 3;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command =
      app.add_subcommand("status", "Show each rank's last calls, and who waits for whom");
  command->add_option("PID", options->processes, "Only the communicators of these processes")
      ->check(CLI::PositiveNumber);
  command->add_option("--calls", options->calls, "How many of a rank's last calls to show")
      ->capture_default_str()
      ->check(CLI::Range(0U, SequenceLog::kRecent));
  command->add_flag("--json", options->json, "Print one JSON object");
  return {command, [options] {
            const auto jobs = find_jobs(options->processes, options->calls);
            std::cout << (options->json ? status_as_json(jobs) : status_as_text(jobs));
            return EXIT_SUCCESS;
          }};
}

}  // namespace riser::cli
