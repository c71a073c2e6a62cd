#include <iostream>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/child.hpp"
#include "cli/command.hpp"
#include "cli/survey.hpp"
#include "cli/topo/view.hpp"
#include "topology/discovery.hpp"
#include "topology/report.hpp"

namespace riser::cli {
namespace {

struct TopoOptions {
  std::optional<std::string> input;
  bool json = false;
  bool dot = false;
};

/// hwloc trusts its files, and a damaged one can crash it.
Machine read_machine(const std::string& file) {
  constexpr double kTimeoutSeconds = 60;
  const std::string report =
      result_of_forked(formatted("{} is damaged: reading it", file), kTimeoutSeconds,
                       [&] { return report_of(Discovery::from_file(file)); });
  return machine_of_report(report, file);
}

Machine this_machine() try { return survey_machine(); } catch (const Error& failure) {
  log(LogLevel::warn, "the HIP runtime fails: {}; drawing what the system shows", failure.what());
  return Discovery::here();
}

int run_topo(const TopoOptions& options) {
  const Settings settings = Settings::from_environment();
  const TopoView view = options.input ? view_of(read_machine(*options.input), settings, false)
                                      : view_of(this_machine(), settings, true);
  std::cout << (options.json ? as_json(view) : options.dot ? as_dot(view) : as_text(view));
  return EXIT_SUCCESS;
}

}  // namespace

Command add_topo(CLI::App& app) {
  const auto options = std::make_shared<TopoOptions>();
  CLI::App* command = app.add_subcommand("topo", "Draw the machine, and the routes across it");
  command
      ->add_option("-i,--input", options->input,
                   "Another machine: an hwloc XML export, a report, or a copy of KFD's folder")
      ->type_name("FILE");
  CLI::Option* json = command->add_flag("--json", options->json, "Print one JSON object");
  command->add_flag("--dot", options->dot, "Print a Graphviz picture")->excludes(json);
  return {command, [options] { return run_topo(*options); }};
}

}  // namespace riser::cli
