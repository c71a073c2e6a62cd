// What the board and the kernel must grant before one card may write to another.
#include <algorithm>
#include <set>
#include <sstream>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/doctor/config_space.hpp"
#include "cli/text.hpp"
#include "topology/peer_access.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;
using enum Verdict;
using Cards = std::vector<const Part*>;

constexpr const char* kThroughHost =
    "Such pairs go through host memory, which adds latency and, from about four cards, is bound by "
    "its bandwidth.";
constexpr const char* kMaybeNoP2p = "It may be what keeps p2p off.";
constexpr const char* kLookOutside = "Run this outside the container, with amdgpu loaded.";

Finding bar_size_of(const Part& card) {
  const auto total = read_whole(pci_folder(card.name) / "mem_info_vram_total");
  const auto visible = read_whole(pci_folder(card.name) / "mem_info_vis_vram_total");
  if (!total || !visible)
    return {"bar",       unknown,     card.name, "The size of its BAR cannot be read.",
            kMaybeNoP2p, kLookOutside};
  if (*visible >= *total)
    return {"bar", ok, card.name, formatted("Its BAR covers all {} of VRAM.", size_text(*total))};
  return {"bar",
          warning,
          card.name,
          formatted("Its BAR covers {} of {}, so no card may write to it.", size_text(*visible),
                    size_text(*total)),
          kThroughHost,
          "In the firmware, turn on Above 4G Decoding and Resizable BAR, and turn off CSM."};
}

std::optional<std::string> iommu_type(const Part& card) {
  return read_small_file(pci_folder(card.name) / "iommu_group/type");
}

Finding bar_address_of(const Part& card, const Cards& cards) {
  std::string start;
  std::string end;
  std::istringstream(read_small_file(pci_folder(card.name) / "resource").value_or("")) >> start >>
      end;
  const std::uint64_t last = parse_whole(end).value_or(0);
  Finding finding{"bar-address", ok, card.name, "Its BAR lies within the other cards' reach."};
  for (const Part* peer : cards) {
    if (peer == &card) continue;
    const auto bits = read_whole(pci_folder(peer->name) / "dma_mask_bits");
    if (last == 0 || !bits) {
      finding = {"bar-address", unknown,
                 card.name,     "Its BAR's address, or a peer's DMA mask, cannot be read.",
                 kMaybeNoP2p,   kLookOutside};
    } else if (*bits < 64 && last >> *bits != 0) {
      const bool translated = iommu_type(*peer).value_or("").starts_with("DMA");
      return {
          "bar-address",
          translated ? note : warning,
          card.name,
          formatted("Its BAR ends at {:#x}, beyond the {} bits that {} can address{}.", last, *bits,
                    peer->name, translated ? "; newer kernels bridge that through the IOMMU" : ""),
          kThroughHost,
          "In the firmware, lower the MMIO High Base to under 16 TiB. Or boot a recent kernel "
          "without iommu=pt."};
    }
  }
  return finding;
}

Finding kernel_p2p() {
  const fs::path parameters = system_path("/sys/module/amdgpu/parameters");
  const auto setting = read_small_file(parameters / "pcie_p2p");
  if (setting == "Y") return {"p2p-kernel", ok, "", "amdgpu is built with P2P, and it is on."};
  if (setting == "N") {
    return {"p2p-kernel",
            warning,
            "",
            "amdgpu.pcie_p2p is off, so no card may write to another.",
            kThroughHost,
            "Take amdgpu.pcie_p2p=0 out of the kernel's command line and /etc/modprobe.d, unless "
            "the machine froze with P2P."};
  }
  const auto entries = entries_of(parameters);
  if (entries.empty() || std::ranges::count(entries, parameters / "pcie_p2p") != 0)
    return {"p2p-kernel", unknown,     "", "amdgpu's parameters cannot be read.",
            kMaybeNoP2p,  kLookOutside};
  return {"p2p-kernel",
          warning,
          "",
          "amdgpu is built without P2P, so no card may write to another.",
          kThroughHost,
          "Use a kernel with CONFIG_HSA_AMD_P2P, CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY, "
          "or AMD's DKMS driver."};
}

/// The driver lists a pair only if the PCI core has accepted its route.
bool driver_links_all(const Machine& machine, const Cards& cards) {
  for (const Part* writer : cards) {
    const KfdNode* from = machine.find_kfd_node(writer->name);
    for (const Part* reader : cards) {
      const KfdNode* to = machine.find_kfd_node(reader->name);
      if (from == nullptr || to == nullptr) return false;
      if (from != to && std::ranges::count(from->links, to->index, &KfdLink::to) == 0) return false;
    }
  }
  return true;
}

Finding root_complex_of(const Machine& machine, const Cards& cards) {
  const auto passes = root_complex_passes_p2p(machine);
  const bool linked = driver_links_all(machine, cards);
  const auto beside_first = [&](const Part* card) {
    return share_a_switch(machine, *card, *cards.front());
  };
  if (std::ranges::all_of(cards, beside_first)) {
    if (passes == true || linked) return {"p2p-route", ok, "", "All cards share a switch."};
    return {"p2p-route",
            unknown,
            "",
            "All cards share a switch, but with this processor Linux may refuse peer traffic while "
            "any port between them redirects it (ACS).",
            kMaybeNoP2p,
            "See the findings on ACS. The ports inside the cards count too, and `dmesg | grep -i "
            "acs` names them."};
  }
  if (passes == true)
    return {"p2p-route", ok, "", "Linux passes peer traffic through this processor."};
  if (linked) return {"p2p-route", ok, "", "The driver lists a peer link between all cards."};
  if (passes == false) {
    return {"p2p-route",  note,
            "",           "Linux passes no peer traffic through this processor.",
            kThroughHost, "Only a PCIe switch, or an AMD Zen or Xeon board, changes that."};
  }
  return {
      "p2p-route", unknown,
      "",          "Riser does not know whether Linux passes peer traffic through this processor.",
      kMaybeNoP2p, "See the finding on paths, and `dmesg | grep -i p2p`."};
}

Finding iommu_of(const Part& card, bool has_peers) {
  const auto type = iommu_type(card);
  if (type == "identity") return {"iommu", ok, card.name, "The IOMMU passes its traffic through."};
  if (type && type->starts_with("DMA")) {
    return {"iommu",
            has_peers ? warning : note,
            card.name,
            "The IOMMU translates its traffic.",
            "Transfers are slower, and some machines hang or corrupt peer writes.",
            "Boot with iommu=pt, if the BARs lie within reach."};
  }
  const fs::path folder = pci_folder(card.name);
  const auto entries = entries_of(folder);
  if (!entries.empty() && std::ranges::count(entries, folder / "iommu_group") == 0 &&
      !in_virtual_machine())
    return {"iommu", ok, card.name, "It has no IOMMU."};
  return {"iommu",
          unknown,
          card.name,
          "The IOMMU's mode cannot be read here.",
          "Translation would slow transfers down.",
          "Run this on the host, or see `dmesg | grep -i iommu` there."};
}

std::optional<bool> port_redirects(const std::string& port) try {
  return acs_redirects(read_file(pci_folder(port) / "config", kConfigSpaceBytes));
} catch (const Error&) {
  return std::nullopt;
}

/// Linux heeds only the last disable_acs_redir, so one must name all the `redirecting` ports.
Finding acs_of(const std::string& port, const std::vector<std::string>& redirecting) {
  const auto redirects = port_redirects(port);
  const char* cost =
      "Peer writes detour through the processor, which shares the switch's uplink, and on some "
      "boards hangs.";
  if (!redirects)
    return {
        "acs", unknown,
        port,  "Only root can read whether this switch port redirects peer traffic.",
        cost,  "Run this as root, by its whole path: sudo \"$(command -v riser)\" doctor --quick"};
  if (!*redirects) return {"acs", ok, port, "This switch port passes peer traffic directly."};
  return {"acs",
          warning,
          port,
          "This switch port redirects peer traffic (ACS).",
          cost,
          formatted("Turn ACS off in the firmware, or boot with pci=disable_acs_redir={}{}. Guests "
                    "lose their isolation by it.",
                    join(redirecting, ";"),
                    redirecting.size() > 1 ? " (in GRUB, write each ; as \\;)" : "")};
}

void check_acs(Findings& findings, const Machine& machine, const Cards& cards) {
  std::set<std::string> ports;
  for (const Part* card : cards) {
    const auto shares = [&](const Part* peer) {
      return peer != card && share_a_switch(machine, *card, *peer);
    };
    if (std::ranges::none_of(cards, shares)) continue;
    for (const Part* part : machine.path_to(*card)) {
      if (is_switch(machine.parts[part->parent].kind) && !part->link.port.empty())
        ports.insert(part->link.port);
    }
  }
  std::vector<std::string> redirecting(ports.begin(), ports.end());
  std::erase_if(redirecting, [](const std::string& port) { return port_redirects(port) != true; });
  for (const std::string& port : ports) findings.push_back(acs_of(port, redirecting));
  if (!ports.empty()) return;
  const auto placed = [](const Part* card) { return !card->link.end.empty(); };
  if (std::ranges::all_of(cards, placed) && !in_virtual_machine()) {
    findings.push_back({"acs", ok, "", "No two cards share a switch, so ACS changes no path."});
  } else {
    findings.push_back({"acs", unknown, "", "The switches above the cards cannot be seen.",
                        kMaybeNoP2p, "Run this on the host."});
  }
}

Finding atomics_of(const Machine& machine, const Part& card) {
  const KfdNode* node = machine.find_kfd_node(card.name);
  const char* cost =
      "Riser needs none. But kernels that use printf or assert, as some of RCCL's and PyTorch's "
      "do, fail to launch.";
  for (const KfdLink& link : node != nullptr ? node->links : std::vector<KfdLink>()) {
    const auto end = std::ranges::find(machine.kfd, link.to, &KfdNode::index);
    if (end == machine.kfd.end() || end->is_gpu()) continue;
    if ((link.flags & KfdLink::kNoAtomics) == 0)
      return {"atomics", ok, card.name, "Its slot has PCIe atomics."};
    return {"atomics",
            note,
            card.name,
            "Its slot has no PCIe atomics.",
            cost,
            "Use a slot on the processor's lanes. In a virtual machine, pass the GPU as a single "
            "function behind a root port."};
  }
  return {"atomics", unknown,
          card.name, "The driver does not tell whether its slot has PCIe atomics.",
          cost,      kLookOutside};
}

}  // namespace

void check_board(Findings& findings, const Machine& machine) {
  Cards cards = amd_cards(machine);
  // A card that amdgpu has not taken is no peer, and its DMA mask is not the one it would have.
  std::erase_if(cards, [&](const Part* card) {
    return machine.find_kfd_node(card->name) == nullptr &&
           driver_name(*card).value_or("amdgpu") != "amdgpu";
  });
  if (cards.size() > 1) {
    for (const Part* card : cards) findings.push_back(bar_size_of(*card));
    for (const Part* card : cards) findings.push_back(bar_address_of(*card, cards));
    findings.push_back(kernel_p2p());
    findings.push_back(root_complex_of(machine, cards));
    check_acs(findings, machine, cards);
  }
  for (const Part* card : cards) findings.push_back(iommu_of(*card, cards.size() > 1));
  for (const Part* card : cards) findings.push_back(atomics_of(machine, *card));
}

}  // namespace riser::cli
