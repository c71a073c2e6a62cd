#include <strings.h>

#include <array>

#include "base/conf_files.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/survey.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;
using enum Verdict;

struct Harm {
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
constexpr const char* kFewerLanes = "Fewer workgroups may not fill the links.";

constexpr std::array kHarms{
    Harm{"HIP_LAUNCH_BLOCKING", "0", warning, kSerialises},
    Harm{"AMD_SERIALIZE_KERNEL", "0", warning, kSerialises},
    Harm{"HSA_OVERRIDE_GFX_VERSION", "", note,
         "Every card runs code for that one target, which is wrong for cards of another "
         "generation."},
    Harm{"NCCL_P2P_DISABLE", "0", note,
         "All traffic goes through host memory. Keep it if the machine froze with P2P."},
    Harm{"NCCL_P2P_LEVEL", "", note, "It overrides which pairs use p2p."},
    Harm{"NCCL_SHM_DISABLE", "0", note, "p2p also crosses sockets, where it is slow."},
    Harm{"RISER_TRANSPORT", "", note, "It overrides which pairs use p2p."},
    Harm{"NCCL_IB_DISABLE", "0", note, kOverTcp},
    Harm{"NCCL_ALGO", "", warning, kForcesChoice},
    Harm{"NCCL_PROTO", "", warning, kForcesChoice},
    Harm{"RISER_ALGO", "", warning, kForcesChoice},
    Harm{"RISER_COPY_ENGINE_FROM", "", note,
         "It overrides what `riser tune` measured of the copy engines."},
    Harm{"NCCL_MAX_NCHANNELS", "", note, kFewerLanes},
    Harm{"NCCL_MAX_CTAS", "", note, kFewerLanes},
    Harm{"RISER_DEVICE", "auto", warning, "Programs that pass buffers on cards fail, or crash."},
    Harm{"RISER_TIMEOUT", "", note,
         "A rank that hangs is given up after that many seconds, or for 0, never."},
};

/// Their values are paths, which a report should not carry.
constexpr std::array kOtherMachines{"HWLOC_XMLFILE", "HWLOC_SYNTHETIC"};

/// RCCL's own variables mean nothing to Riser in the environment either.
void check_foreign_lines(Findings& findings) {
  for (const auto& [name, entry] : ConfFiles::get().entries) {
    if (is_setting(name) || name.starts_with("RCCL_") || read_variable(name.c_str())) continue;
    findings.push_back({"variables", warning, name, formatted("It is set only in {}.", entry.file),
                        "It has no effect: Riser passes no line of that file to other libraries.",
                        "Set it in the environment."});
  }
}

}  // namespace

void check_variables(Findings& findings) {
  const std::size_t known = findings.size();
  bool wired = false;
  try {
    wired = forces_a_wire(Settings::from_environment());
  } catch (const Error& failure) {
    findings.push_back({"variables", error, "", formatted("{}.", failure.what()),
                        "No communicator can be made.", "Correct it, or unset it."});
  }
  for (Harm harm : kHarms) {
    if (wired && harm.variable == std::string_view("RISER_TRANSPORT")) {
      harm.verdict = warning;
      harm.cost = "Even ranks in one machine take the network's way, which is much slower.";
    }
    const auto value = read_variable(harm.variable);
    if (!value || strcasecmp(value->c_str(), harm.harmless) == 0) continue;
    findings.push_back({"variables", harm.verdict, harm.variable,
                        formatted("It is {}{}.", *value, origin_of(harm.variable)), harm.cost,
                        "Unset it, unless you mean it."});
  }
  check_foreign_lines(findings);
  for (const char* variable : kOtherMachines) {
    if (read_variable(variable))
      findings.push_back({"variables", warning, variable, "It is set.",
                          "Routes are made for another machine.", "Unset it."});
  }
  // Only AMD's own build of the driver has a version.
  const fs::path driver = system_path("/sys/module/amdgpu");
  if (read_variable("HSA_ENABLE_IPC_MODE_LEGACY") == "1" && !entries_of(driver).empty() &&
      !read_small_file(driver / "version")) {
    findings.push_back({"variables", warning, "HSA_ENABLE_IPC_MODE_LEGACY",
                        "It is 1, but the mainline amdgpu lacks that mode.",
                        "Programs with a process for each card get no p2p.", "Set it to 0."});
  }
  if (findings.size() == known)
    findings.push_back({"variables", ok, "", "No harmful variable is set."});
}

}  // namespace riser::cli
