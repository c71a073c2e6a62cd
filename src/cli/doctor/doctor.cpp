#include "cli/doctor/doctor.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "cli/doctor/checks.hpp"
#include "topology/report.hpp"
#include "topology/stored.hpp"

namespace riser::cli {
namespace {

/// Findings quote the system's messages, in which a file's path may name its user or host.
std::string without_home(std::string text) {
  const std::string home = read_variable("HOME").value_or("");
  if (home.size() < 2) return text;
  for (std::size_t at = 0; (at = text.find(home, at)) != std::string::npos; ++at)
    text.replace(at, home.size(), "~");
  return text;
}

}  // namespace

std::string Diagnosis::json() const { return json_text(findings_json(findings)); }

std::string Diagnosis::report() const {
  Findings anonymous = findings;
  for (Finding& finding : anonymous) finding.summary = without_home(finding.summary);
  nlohmann::json members = findings_json(anonymous);
  members["riser"] = RISER_VERSION;
  return report_of(machine, members);
}

Diagnosis diagnose(bool with_self_test) {
  const SelfTest self_test = with_self_test ? run_self_test() : SelfTest();

  Diagnosis diagnosis;
  auto& [machine, findings] = diagnosis;
  machine = check_runtime(findings);
  const auto runtime_failed = [](const Finding& finding) {
    return finding.check == "runtime" && finding.verdict == Verdict::error;
  };
  check_driver(findings, machine);
  if (std::ranges::none_of(findings, runtime_failed)) check_cards_in_runtime(findings);
  check_slots(findings, machine);
  check_board(findings, machine);
  check_network(findings);
  check_variables(findings);
  std::ranges::copy(self_test.findings, std::back_inserter(findings));
  if (!self_test.obstacles.empty()) machine.seen_obstacles = self_test.obstacles;
  return diagnosis;
}

}  // namespace riser::cli
