// The runtime and the driver.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/survey.hpp"
#include "cli/text.hpp"
#include "comm/comm.hpp"
#include "comm/routing.hpp"
#include "hip/card.hpp"
#include "hip/kernel_module.hpp"
#include "topology/hwloc_machine.hpp"
#include "topology/ipc_mode.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;
using enum Verdict;

constexpr const char* kNoCards = "Nothing runs on the cards.";
constexpr const char* kCardLost = "The card cannot be used.";
constexpr const char* kNoP2pBetweenProcesses =
    "Programs with a process for each card get no p2p, and go through host memory.";

constexpr int hip_version(int major, int minor) {
  return major * hip::kVersionPerMajor + minor * hip::kVersionPerMinor;
}

constexpr int kFirstWithDmabufIpc = hip_version(6, 3);

/// p2p needs uncached VRAM, and the path test finds out whether it is.
void check_uncached_memory(Findings& findings, const Machine& machine, int version,
                           const std::string& name) {
  constexpr int kFirstWithUncached = hip_version(5, 7);
  constexpr int kFirstForRdna4 = hip_version(7, 2);
  if (usable_cards().size() < 2) return;
  if (version < kFirstWithUncached) {
    findings.push_back({"runtime", warning, "", name + " has no uncached VRAM, which p2p needs.",
                        "All traffic goes through host memory.",
                        "Upgrade to ROCm 5.7 or later, or to a PyTorch wheel that has it."});
    return;
  }
  for (const Part* card : machine.cards()) {
    if (version >= kFirstForRdna4 || !card->architecture.starts_with("gfx120")) continue;
    findings.push_back({"runtime", note, card->name,
                        name + " probably gives RDNA 4 no uncached VRAM, which p2p needs.",
                        "Then paths to this card fail their test, and go through host memory.",
                        "Upgrade to ROCm 7.2 or later, or to a PyTorch wheel that has it."});
  }
}

void check_ipc_mode(Findings& findings, int version) {
  const std::optional<std::string>& given = avoid_legacy_ipc();
  const bool is_legacy = given ? given != "0" : version < hip_version(7, 2);
  if (!is_legacy || version < kFirstWithDmabufIpc || !has_mainline_driver()) return;
  findings.push_back(
      {"ipc", note, kLegacyIpcVariable,
       "The runtime is set to its legacy IPC mode, which the mainline amdgpu lacks. Riser turns "
       "that off in a process that loads it before HIP starts, as PyTorch does.",
       "Other programs get no p2p between processes.", "Set HSA_ENABLE_IPC_MODE_LEGACY=0."});
}

void check_version(Findings& findings, const Machine& machine, bool has_cards) {
  const hip::Runtime* runtime = hip::find_runtime();
  if (runtime == nullptr) {
    findings.push_back({"runtime", has_cards ? error : note, "",
                        "No HIP runtime (libamdhip64) was found.", kNoCards,
                        "Install ROCm, set ROCM_PATH, or activate the Python environment that has "
                        "a ROCm PyTorch."});
    return;
  }
  int version = 0;
  if (!hip::succeeded(runtime->hipRuntimeGetVersion(&version))) {
    findings.push_back({"runtime", unknown, "", "The HIP runtime does not tell its version.",
                        "It may be one that Riser does not serve.",
                        "Run `hipconfig --version`; Riser serves 5 to 7."});
    return;
  }
  const int major = version / hip::kVersionPerMajor;
  const std::string name =
      formatted("HIP {}.{}", major, version % hip::kVersionPerMajor / hip::kVersionPerMinor);
  if (major > hip::kNewestMajor) {
    findings.push_back({"runtime", warning, "", name + " is newer than this Riser knows.",
                        "Calls may fail if its ABI has changed.", "Upgrade Riser."});
  } else {
    findings.push_back(
        {"runtime", ok, "", name + (cards_are_virtual() ? ", of the virtual cards." : ".")});
  }
  check_uncached_memory(findings, machine, version, name);
  check_ipc_mode(findings, version);
}

std::string how_to_show_only(const std::vector<int>& cards) {
  // Under a filter, the runtime's numbers are not the ones that a filter takes.
  for (const char* filter : {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
    if (read_variable(filter)) return formatted("Take it out of {}.", filter);
  }
  std::vector<std::string> numbers(cards.size());
  std::ranges::transform(cards, numbers.begin(), [](int card) { return std::to_string(card); });
  return formatted("Set HIP_VISIBLE_DEVICES={}, or turn it off in the firmware.",
                   join(numbers, ","));
}

void check_card_list(Findings& findings, bool has_cards) {
  const std::vector<int> cards = usable_cards();
  if (cards.empty()) {
    findings.push_back(
        {"cards", has_cards ? error : warning, "",
         has_cards ? "The machine has an AMD GPU, but no runtime shows it."
                   : "There is no GPU that Riser can use.",
         "Only host ranks, virtual cards and `riser topo --input` work.",
         "Look at the findings on the runtime and the driver, and at "
         "HIP_VISIBLE_DEVICES. A container needs --device /dev/kfd --device /dev/dri."});
    return;
  }
  findings.push_back(
      {"cards", ok, "", formatted("The runtime shows {}.", counted(cards.size(), "card"))});
  for (int card = 0; card < hip::card_count(); ++card) {
    if (std::ranges::count(cards, card) != 0) continue;
    findings.push_back({"integrated", warning, hip::pci_address(card),
                        "The runtime also shows this integrated GPU.",
                        "A program that takes every GPU will fail on it, or wait for it.",
                        how_to_show_only(cards)});
  }
}

/// With `spare`, the runtime does without this device.
Finding access_to(const std::string& device, const std::string& subject, bool spare) {
  if (may_open(device))
    return {"access", ok, subject,
            formatted("This user may open {}.", subject.empty() ? device : "its render node")};
  const Verdict verdict = spare ? warning : error;
  const char* cost = spare ? kCardLost : kNoCards;
  if (std::error_code absent; !fs::exists(system_path(device), absent)) {
    return {"access",
            verdict,
            subject,
            device + " does not exist.",
            cost,
            "Load amdgpu, and see `dmesg` if it refuses. A container needs --device /dev/kfd "
            "--device /dev/dri."};
  }
  return {"access",
          verdict,
          subject,
          formatted("This user may not open {}.", device),
          cost,
          "Join its group, usually with `sudo usermod -aG render,video $USER`, and log in again. A "
          "container needs --group-add."};
}

Finding driver_of(const Machine& machine, const Part& card) {
  if (machine.find_kfd_node(card.name) != nullptr) {
    // What follows the version can name the host that built it.
    const auto release = read_small_file(system_path("/proc/sys/kernel/osrelease")).value_or("?");
    return {"driver", ok, card.name,
            formatted("amdgpu of Linux {} serves it for compute.",
                      release.substr(0, release.find('-')))};
  }
  const auto driver = driver_name(card);
  if (!driver) {
    return {"driver",
            unknown,
            card.name,
            "sysfs does not show it.",
            "Its slot, BAR and IOMMU cannot be checked either.",
            "Run this outside the container, or mount /sys."};
  }
  if (driver != "amdgpu") {
    return {"driver",
            warning,
            card.name,
            driver->empty() ? "No driver has taken it."
                            : formatted("It belongs to {}, not amdgpu.", *driver),
            kCardLost,
            driver->empty() ? "Install a Linux and a linux-firmware that are newer than the card; "
                              "`dmesg | grep amdgpu` says what is missing."
                            : "Bind it to amdgpu, unless it is meant for a guest."};
  }
  return {"driver",
          warning,
          card.name,
          "amdgpu drives it, but does not offer it to this process for compute.",
          kCardLost,
          "Give a container its render node. Otherwise see `dmesg | grep kfd`: in a slot without "
          "PCIe atomics, the card needs a newer linux-firmware."};
}

const char* ipc_remedy() {
  int version = 0;
  if (hip::succeeded(hip::runtime().hipRuntimeGetVersion(&version)) &&
      version < kFirstWithDmabufIpc) {
    return has_mainline_driver()
               ? "Upgrade to ROCm 6.3 or later, or install AMD's DKMS driver: older runtimes have "
                 "only the legacy IPC mode."
               : "Upgrade to ROCm 6.3 or later, and set HSA_ENABLE_IPC_MODE_LEGACY=0.";
  }
  if (has_mainline_driver()) return "Upgrade ROCm and Linux, or install AMD's DKMS driver.";
  return read_variable(kLegacyIpcVariable) == "0" ? "Try HSA_ENABLE_IPC_MODE_LEGACY=1."
                                                  : "Try HSA_ENABLE_IPC_MODE_LEGACY=0.";
}

void check_preemption(Findings& findings) {
  if (read_whole(system_path("/sys/module/amdgpu/parameters/cwsr_enable")) != 0) return;
  findings.push_back(
      {"cwsr", warning, "",
       "amdgpu.cwsr_enable is 0, so the driver cannot suspend a running kernel.",
       "A collective that waits for a peer can then get the cards reset, which ends the job.",
       "Take amdgpu.cwsr_enable=0 out of the kernel's command line and /etc/modprobe.d, and "
       "reboot."});
}

Finding ipc_of(int card) {
  hip::DeviceMemory memory;
  try {
    memory = hip::allocate_uncached(std::size_t{2} << 20);
    hip::export_memory(memory.get());
    return {"ipc", ok, hip::pci_address(card), "Its memory can be exported to other processes."};
  } catch (const Error& failure) {
    if (!memory) {
      return {"ipc",
              unknown,
              hip::pci_address(card),
              formatted("There is no memory to try it with: {}.", failure.what()),
              "Without uncached VRAM no card may write to this one.",
              "Upgrade ROCm, or end the programs that fill the card."};
    }
    return {"ipc",
            warning,
            hip::pci_address(card),
            formatted("Its memory cannot be shared: {}.", failure.what()),
            kNoP2pBetweenProcesses,
            ipc_remedy()};
  }
}

}  // namespace

std::vector<const Part*> amd_cards(const Machine& machine) {
  std::vector<const Part*> cards;
  for (const Part& part : machine.parts) {
    if (part.kind == PartKind::gpu && part.vendor == kAmdGpuVendor &&
        (part.is_card() || part.ignored == kHiddenByRuntime))
      cards.push_back(&part);
  }
  std::ranges::sort(cards, {}, &Part::name);
  return cards;
}

bool in_virtual_machine() {
  return read_small_file(system_path("/proc/cpuinfo")).value_or("").find(" hypervisor") !=
         std::string::npos;
}

std::optional<std::string> driver_name(const Part& card) {
  std::error_code absent;
  if (!fs::exists(pci_folder(card.name), absent)) return std::nullopt;
  return fs::read_symlink(pci_folder(card.name) / "driver", absent).filename();
}

bool may_open(const std::string& device) {
  return faccessat(AT_FDCWD, system_path(device).c_str(), R_OK | W_OK, AT_EACCESS) == 0;
}

void check_hwloc(Findings& findings, const Machine& machine) {
  if (machine.sockets() > 0) return;
  std::string cause = "hwloc finds no processor";
  try {
    require_hwloc();
  } catch (const Error& failure) {
    cause = failure.what();
  }
  findings.push_back({"hwloc", warning, "", cause + ".", "Routes ignore switches and sockets.",
                      "Install hwloc 2 (libhwloc15), and mount /sys."});
}

Machine check_runtime(Findings& findings) {
  Machine machine = survey_machine();
  const bool has_cards = !amd_cards(machine).empty();
  check_version(findings, machine, has_cards);
  check_card_list(findings, has_cards);
  return machine;
}

Finding runtime_failure(std::string_view cause) {
  return {"runtime",
          error,
          "",
          formatted("The HIP runtime fails: {}.", cause),
          kNoCards,
          "Install a ROCm from 5 to 7 that matches the driver and knows every GPU here, or hide "
          "the others with ROCR_VISIBLE_DEVICES. `dmesg` shows whether a card hangs."};
}

void check_cards_in_runtime(Findings& findings) {
  const std::vector<int> cards = usable_cards();
  for (const int card : cards) {
    const hip::CardScope scope(card);
    try {
      const KernelModule kernels;
      findings.push_back({"kernels", ok, hip::pci_address(card),
                          formatted("Riser has kernels for {}.", hip::architecture(card))});
    } catch (const Error& failure) {
      findings.push_back(
          {"kernels", error, hip::pci_address(card),
           formatted("Riser's kernels do not load: {}.", failure.what()),
           "No communicator can include this card.",
           "Follow that advice, if it gives any. Otherwise upgrade ROCm, or hide the card."});
    }
    if (cards.size() > 1) findings.push_back(ipc_of(card));
  }
}

void check_driver(Findings& findings, const Machine& machine) {
  const auto cards = amd_cards(machine);
  // Virtual cards need no device, unless the machine claims to have them.
  const auto in_sysfs = [](const Part* card) { return card->device != 0; };
  if (std::ranges::any_of(cards, in_sysfs) || (!cards.empty() && !cards_are_virtual()))
    findings.push_back(access_to("/dev/kfd", "", false));
  if (cards.size() > 1) check_preemption(findings);
  for (const Part* card : cards) {
    findings.push_back(driver_of(machine, *card));
    if (const KfdNode* node = machine.find_kfd_node(card->name))
      findings.push_back(access_to(formatted("/dev/dri/renderD{}", node->render_minor), card->name,
                                   !card->is_card()));
  }
}

}  // namespace riser::cli
