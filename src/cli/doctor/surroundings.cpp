// Limits, network ports and variables.
#include <strings.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/text.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;
using enum Verdict;

Finding port_finding(const fs::path& port, const std::string& subject) {
  const char* cost =
      "Riser runs within one machine and uses no port. Other libraries cannot use this one.";
  const auto state = read_small_file(port / "state");
  if (!state)
    return {"rdma", unknown, subject, "The port's state cannot be read.", cost, "Run `ibstat`."};
  if (state->ends_with("ACTIVE"))
    return {"rdma", ok, subject,
            formatted("The port is active at {}.",
                      read_small_file(port / "rate").value_or("an unknown rate"))};
  return {"rdma",
          note,
          subject,
          formatted("The port is not active ({}).", *state),
          cost,
          "Check its cable and bring its interface up. InfiniBand also needs a subnet manager."};
}

Finding memlock_finding(bool has_rdma) {
  constexpr rlim_t kEnough = rlim_t{1} << 30;
  rlimit limit{};
  const char* remedy =
      "Raise it with `ulimit -l unlimited`, in /etc/security/limits.conf, or with Docker's "
      "--ulimit memlock=-1.";
  const char* cost =
      "RDMA libraries fail when they register more. Riser's own buffers are pinned by amdgpu.";
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
    return {"memlock", unknown, "", "The limit on locked memory cannot be read.", cost, remedy};
  if (limit.rlim_cur == RLIM_INFINITY) return {"memlock", ok, "", "Locked memory is unlimited."};
  const std::string summary =
      formatted("Locked memory is limited to {}", size_text(limit.rlim_cur));
  if (limit.rlim_cur >= kEnough) return {"memlock", ok, "", summary + "."};
  if (!has_rdma) return {"memlock", ok, "", summary + ", which matters only to RDMA."};
  return {"memlock", warning, "", summary + ".", cost, remedy};
}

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

constexpr std::array kHarms{
    Harm{"HIP_LAUNCH_BLOCKING", "0", warning, kSerialises},
    Harm{"AMD_SERIALIZE_KERNEL", "0", warning, kSerialises},
    Harm{"HSA_OVERRIDE_GFX_VERSION", "", note,
         "Every card runs code for that one target, which is wrong for cards of another "
         "generation."},
    Harm{"NCCL_P2P_DISABLE", "0", note,
         "All traffic goes through host memory. Keep it if the machine froze with P2P."},
    Harm{"NCCL_P2P_LEVEL", "", note, "It overrides which pairs use p2p."},
    Harm{"RISER_TRANSPORT", "", note, "It overrides which pairs use p2p."},
    Harm{"NCCL_ALGO", "", warning, kForcesChoice},
    Harm{"NCCL_PROTO", "", warning, kForcesChoice},
    Harm{"RISER_ALGO", "", warning, kForcesChoice},
    Harm{"NCCL_MAX_NCHANNELS", "", note, "Fewer workgroups may not fill the links."},
    Harm{"RISER_DEVICE", "auto", warning, "Programs that pass buffers on cards fail, or crash."},
    Harm{"RISER_TIMEOUT", "", note,
         "A rank that hangs is given up after that many seconds, or for 0, never."},
};

/// Their values are paths, which a report should not carry.
constexpr std::array kOtherMachines{"HWLOC_XMLFILE", "HWLOC_SYNTHETIC"};

}  // namespace

void check_network(Findings& findings) {
  const auto adapters = entries_of(system_path("/sys/class/infiniband"));
  for (const fs::path& adapter : adapters) {
    for (const fs::path& port : entries_of(adapter / "ports")) {
      findings.push_back(port_finding(
          port,
          formatted("{} port {}", without_guid(adapter.filename()), port.filename().string())));
    }
  }
  if (adapters.empty())
    findings.push_back({"rdma", ok, "", "No RDMA adapter is visible, and Riser needs none."});
  findings.push_back(memlock_finding(!adapters.empty()));
}

void check_variables(Findings& findings) {
  const std::size_t known = findings.size();
  try {
    Settings::from_environment();
  } catch (const Error& failure) {
    findings.push_back({"variables", error, "", formatted("{}.", failure.what()),
                        "No communicator can be made.", "Correct it, or unset it."});
  }
  for (const Harm& harm : kHarms) {
    const auto value = read_variable(harm.variable);
    if (!value || strcasecmp(value->c_str(), harm.harmless) == 0) continue;
    findings.push_back({"variables", harm.verdict, harm.variable, formatted("It is {}.", *value),
                        harm.cost, "Unset it, unless you mean it."});
  }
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
