#include "cli/doctor/doctor.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "cli/child.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/doctor/privacy.hpp"
#include "topology/discovery.hpp"
#include "topology/report.hpp"
#include "topology/stored.hpp"

namespace riser::cli {
namespace {

void check_system(Diagnosis& diagnosis, bool runtime_works) {
  auto& [machine, findings] = diagnosis;
  check_hwloc(findings, machine);
  check_driver(findings, machine);
  if (runtime_works) check_cards_in_runtime(findings);
  check_slots(findings, machine, runtime_works);
  check_board(findings, machine);
  check_network(findings);
  check_variables(findings);
}

/// A runtime that does not fit its driver can crash or hang in any call, so only children use it.
Diagnosis look_with_runtime() {
  constexpr double kTimeoutSeconds = 120;
  const std::string report = result_of_forked("it", kTimeoutSeconds, [] {
    Diagnosis diagnosis;
    diagnosis.machine = check_runtime(diagnosis.findings);
    check_system(diagnosis, true);
    return report_of(diagnosis.machine, findings_json(diagnosis.findings));
  });
  return {machine_of_report(report, "the findings"), nlohmann::json::parse(report).at("findings")};
}

Diagnosis look_without_runtime(const Error& failure) {
  Diagnosis diagnosis{Discovery::here().outline(), {runtime_failure(failure.what())}};
  check_system(diagnosis, false);
  return diagnosis;
}

}  // namespace

std::string Diagnosis::json() const { return json_text(findings_json(findings)); }

std::string Diagnosis::report() const {
  utsname system{};
  uname(&system);
  const std::string home = read_variable("HOME").value_or("");
  Diagnosis shown = *this;
  for (Finding& finding : shown.findings)
    finding.summary = anonymous(finding.summary, home, system.nodename);
  for (auto& [writer, obstacles] : shown.machine.seen_obstacles) {
    for (auto& [reader, obstacle] : obstacles)
      obstacle = anonymous(obstacle, home, system.nodename);
  }
  nlohmann::json members = findings_json(shown.findings);
  members["riser"] = RISER_VERSION;
  return report_of(shown.machine, members);
}

Diagnosis diagnose(bool with_self_test) {
  Diagnosis diagnosis;
  try {
    diagnosis = look_with_runtime();
  } catch (const Error& failure) {
    diagnosis = look_without_runtime(failure);
    if (with_self_test) {
      diagnosis.findings.push_back(
          {"self-test", Verdict::unknown, "", "It cannot run on a runtime that fails.",
           "No path or collective has been tested.", "Mend the runtime, and run this again."});
    }
    return diagnosis;
  }
  // Last, since a card that it wedges would spoil the other findings.
  if (with_self_test) run_self_test(diagnosis.findings, diagnosis.machine);
  return diagnosis;
}

}  // namespace riser::cli
