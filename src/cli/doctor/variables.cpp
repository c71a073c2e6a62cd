#include <strings.h>

#include <array>

#include "base/conf_files.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/survey.hpp"

namespace riser::cli {
namespace {

using enum Verdict;

struct RiskyVariable {
  const char* variable;
  const char* harmless;  ///< A value that means the same as none.
  Verdict verdict;
  const char* cost;
};

constexpr const char* kSerialises =
    "Each launch waits for its kernel, so one thread that drives several cards hangs, and all else "
    "is slow.";
constexpr const char* kForcesChoice =
    "It overrides the choice by message size, so some sizes are slower.";
constexpr const char* kFewerChannels = "Fewer workgroups may not fill the links.";

constexpr std::array kRiskyVariables{
    RiskyVariable{"HIP_LAUNCH_BLOCKING", "0", warning, kSerialises},
    RiskyVariable{"AMD_SERIALIZE_KERNEL", "0", warning, kSerialises},
    RiskyVariable{"HSA_OVERRIDE_GFX_VERSION", "", note,
                  "Every card runs code for that one target, which is wrong for cards of another "
                  "generation."},
    RiskyVariable{"NCCL_P2P_DISABLE", "0", note,
                  "All traffic goes through host memory. Keep it if the machine froze with P2P."},
    RiskyVariable{"NCCL_P2P_LEVEL", "", note, "It overrides which pairs use p2p."},
    RiskyVariable{"NCCL_SHM_DISABLE", "0", note, "p2p also crosses sockets, where it is slow."},
    RiskyVariable{"RISER_TRANSPORT", "", note, "It overrides which pairs use p2p."},
    RiskyVariable{"NCCL_IB_DISABLE", "0", note, kOverTcp},
    RiskyVariable{"NCCL_ALGO", "", warning, kForcesChoice},
    RiskyVariable{"NCCL_PROTO", "", warning, kForcesChoice},
    RiskyVariable{"RISER_ALGO", "", warning, kForcesChoice},
    RiskyVariable{"RISER_COPY_ENGINE_FROM", "", note,
                  "It overrides what `riser tune` measured of the copy engines."},
    RiskyVariable{
        "RISER_COMPRESS", "auto", note,
        "It overrides what was measured, and bf16, int8 and int6 make large sums inexact."},
    RiskyVariable{"NCCL_MAX_NCHANNELS", "", note, kFewerChannels},
    RiskyVariable{"NCCL_MAX_CTAS", "", note, kFewerChannels},
    RiskyVariable{"RISER_DEVICE", "auto", warning,
                  "Programs that pass buffers on cards fail, or crash."},
    RiskyVariable{"RISER_TIMEOUT", "", note,
                  "A rank that hangs is given up after that many seconds, or for 0, never."},
};

/// Their values are paths, which a report should not carry.
constexpr std::array kOtherMachines{"HWLOC_XMLFILE", "HWLOC_SYNTHETIC"};

void check_foreign_lines(Findings& findings) {
  for (const auto& [name, entry] : ConfFiles::get().entries) {
    if (is_setting(name) || read_variable(name.c_str())) continue;
    findings.push_back({"variables", warning, name, formatted("It is set only in {}.", entry.file),
                        "It has no effect: Riser passes no line of that file to other libraries.",
                        "Set it in the environment."});
  }
}

}  // namespace

void check_variables(Findings& findings) {
  const std::size_t known = findings.size();
  bool over_network = false;
  try {
    over_network = forces_network(Settings::from_environment());
  } catch (const Error& failure) {
    findings.push_back({"variables", error, "", formatted("{}.", failure.what()),
                        "No communicator can be made.", "Correct it, or unset it."});
  }
  for (RiskyVariable risky : kRiskyVariables) {
    if (over_network && risky.variable == std::string_view("RISER_TRANSPORT")) {
      risky.verdict = warning;
      risky.cost = "Even ranks in one machine take the network's way, which is much slower.";
    }
    const auto value = read_variable(risky.variable);
    if (!value || strcasecmp(value->c_str(), risky.harmless) == 0 ||
        warnings_given_once().contains(risky.variable))
      continue;
    findings.push_back({"variables", risky.verdict, risky.variable,
                        formatted("It is {}{}.", *value, origin_of(risky.variable)), risky.cost,
                        "Unset it, unless you mean it."});
  }
  check_foreign_lines(findings);
  for (const char* variable : kOtherMachines) {
    if (read_variable(variable))
      findings.push_back({"variables", warning, variable, "It is set.",
                          "Routes are made for another machine.", "Unset it."});
  }
  for (const auto& [subject, text] : warnings_given_once()) {
    findings.push_back({"variables", warning, subject, text + ".",
                        "It does not do what it seems to.", "Correct it, or take it out."});
  }
  if (findings.size() == known)
    findings.push_back({"variables", ok, "", "No harmful variable is set."});
}

}  // namespace riser::cli
