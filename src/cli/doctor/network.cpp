// What RDMA needs: an active port, its device, its library, and memory to lock.
#include <linux/capability.h>
#include <strings.h>
#include <sys/resource.h>

#include <sstream>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/text.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;
using enum Verdict;

Finding port_finding(const fs::path& port, const std::string& subject) {
  const char* cost = "Without an active port, traffic between machines goes over TCP.";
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

/// A container sees the host's adapters in sysfs, whether or not it was given them.
void check_devices(Findings& findings) {
  for (const fs::path& entry : entries_of(system_path("/sys/class/infiniband_verbs"))) {
    const auto adapter = read_small_file(entry / "ibdev");
    const std::string device = "/dev/infiniband/" + entry.filename().string();
    if (!adapter || may_open(device)) continue;
    findings.push_back({"rdma", note, without_guid(*adapter),
                        formatted("This user cannot open {}.", device), kOverTcp,
                        "Install rdma-core, whose udev rules open it to all. A container needs "
                        "--device /dev/infiniband."});
  }
}

void check_library(Findings& findings) {
  const char* remedy = "Install rdma-core (libibverbs1 and ibverbs-providers).";
  try {
    if (!SharedLibrary::open("libibverbs.so.1"))
      findings.push_back({"rdma", note, "", "libibverbs is not installed.", kOverTcp, remedy});
  } catch (const Error& failure) {
    findings.push_back({"rdma", warning, "", formatted("{}.", failure.what()), kOverTcp, remedy});
  }
}

/// The capability counts only in the first user namespace, which maps every id to itself.
bool may_lock_any_amount() {
  std::uint64_t inner = 1;
  std::uint64_t outer = 1;
  std::uint64_t ids = 0;
  std::istringstream(read_small_file(system_path("/proc/self/uid_map")).value_or("")) >> inner >>
      outer >> ids;
  if (inner != 0 || outer != 0 || ids != UINT32_MAX) return false;
  std::istringstream status(read_small_file(system_path("/proc/self/status")).value_or(""));
  for (std::string field; status >> field;) {
    if (std::uint64_t held = 0; field == "CapEff:" && status >> std::hex >> held)
      return ((held >> CAP_IPC_LOCK) & 1) != 0;
  }
  return false;
}

Finding memlock_finding(bool has_rdma) {
  constexpr rlim_t kEnough = rlim_t{1} << 30;
  rlimit limit{};
  const char* remedy =
      "Raise it with `ulimit -l unlimited`, in /etc/security/limits.conf, or with Docker's "
      "--ulimit memlock=-1.";
  const char* cost =
      "If its buffers do not fit, Riser takes TCP between machines, and other RDMA libraries fail.";
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
    return {"memlock", unknown, "", "The limit on locked memory cannot be read.", cost, remedy};
  if (limit.rlim_cur == RLIM_INFINITY) return {"memlock", ok, "", "Locked memory is unlimited."};
  const std::string summary =
      formatted("Locked memory is limited to {}", size_text(limit.rlim_cur));
  if (limit.rlim_cur >= kEnough) return {"memlock", ok, "", summary + "."};
  if (!has_rdma) return {"memlock", ok, "", summary + ", which matters only to RDMA."};
  if (may_lock_any_amount())
    return {"memlock", ok, "", summary + ", but CAP_IPC_LOCK lifts that for this user."};
  return {"memlock", warning, "", summary + ".", cost, remedy};
}

}  // namespace

void check_network(Findings& findings) {
  bool may_be_active = false;
  const auto adapters = entries_of(system_path("/sys/class/infiniband"));
  for (const fs::path& adapter : adapters) {
    for (const fs::path& port : entries_of(adapter / "ports")) {
      findings.push_back(port_finding(
          port,
          formatted("{} port {}", without_guid(adapter.filename()), port.filename().string())));
      may_be_active = may_be_active || findings.back().verdict != note;
    }
  }
  if (!may_be_active &&
      strcasecmp(read_variable("RISER_TRANSPORT").value_or("").c_str(), "verbs") == 0) {
    findings.push_back({"rdma", error, "", "RISER_TRANSPORT is verbs, but no port is active.",
                        "No communicator of several ranks can be made.",
                        "Unset it, or bring a port up."});
  }
  check_devices(findings);
  if (adapters.empty()) {
    findings.push_back(
        {"rdma", ok, "", "No RDMA adapter is visible. Between machines, Riser takes TCP."});
  } else {
    check_library(findings);
  }
  findings.push_back(memlock_finding(!adapters.empty()));
}

}  // namespace riser::cli
