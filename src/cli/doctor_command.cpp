#include <unistd.h>

#include <iostream>

#include "base/files.hpp"
#include "cli/command.hpp"
#include "cli/doctor/doctor.hpp"

namespace riser::cli {
namespace {

constexpr int kWarningStatus = 3;

struct DoctorOptions {
  bool json = false;
  bool quick = false;
  std::optional<std::string> report;
};

int run_doctor(const DoctorOptions& options) {
  if (!options.quick && isatty(STDERR_FILENO) != 0)
    std::cerr << "Testing the paths and every collective...\n";
  const Diagnosis diagnosis = diagnose(!options.quick);
  std::cout << (options.json ? diagnosis.json() : findings_text(diagnosis.findings)) << std::flush;
  if (options.report) write_output(*options.report, diagnosis.report());
  const Verdict worst = worst_of(diagnosis.findings);
  return worst == Verdict::error     ? EXIT_FAILURE
         : worst == Verdict::warning ? kWarningStatus
                                     : EXIT_SUCCESS;
}

}  // namespace

Command add_doctor(CLI::App& app) {
  const auto options = std::make_shared<DoctorOptions>();
  CLI::App* command = app.add_subcommand("doctor", "Check the machine, and say how to mend it");
  command->add_flag("--json", options->json, "Print one JSON object");
  command->add_flag("--quick", options->quick, "Leave out the path tests and the self-test");
  command->add_option("--report", options->report, "Save what a bug report needs")
      ->type_name("FILE");
  command->footer("The exit status is 1 after an error, 3 after a warning, and otherwise 0.");
  return {command, [options] { return run_doctor(*options); }};
}

}  // namespace riser::cli
