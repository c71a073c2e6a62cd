#include "vgpu/rig.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <sstream>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "hip/abi.hpp"

namespace riser::vgpu {
namespace {

constexpr auto kRigNames = std::to_array<std::string_view>({"p2p",
                                                            "no-p2p",
                                                            "stale-p2p",
                                                            "busy-stale-p2p",
                                                            "dead-p2p",
                                                            "corrupt-p2p",
                                                            "one-way-p2p",
                                                            "write-only-p2p",
                                                            "no-ipc",
                                                            "no-hdp",
                                                            "hidden-peers",
                                                            "mixed",
                                                            "stale-host",
                                                            "reordering-p2p",
                                                            "rarely-reordering-p2p",
                                                            "reordering-no-hdp",
                                                            "busy-stale-no-hdp",
                                                            "corrupt-copies",
                                                            "stalling-copies",
                                                            "fast-p2p",
                                                            "slow-p2p",
                                                            "switched-p2p",
                                                            "contended-p2p",
                                                            "slow-host",
                                                            "bridged"});

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> fields;
  std::istringstream stream(text);
  for (std::string field; std::getline(stream, field, separator);) fields.push_back(field);
  return fields;
}

/// -1 for anything but a whole number.
int to_number(const std::string& text) {
  int value = -1;
  const auto [stop, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  return status == std::errc{} && stop == text.data() + text.size() ? value : -1;
}

std::vector<std::string> read_architectures(RigKind kind, int cards) {
  const char* usual = kind == RigKind::mixed     ? "gfx1100,gfx1201,gfx1030"
                      : kind == RigKind::bridged ? "gfx906"
                                                 : RISER_USUAL_ARCHITECTURE;
  const auto cycle = split(read_variable("RISER_VGPU_ARCH").value_or(usual), ',');
  std::vector<std::string> architectures(cards);
  for (int card = 0; card < cards; ++card) architectures[card] = cycle[card % cycle.size()];
  return architectures;
}

/// As in the real runtime, the list ends at its first bad entry.
std::vector<int> read_visible(int cards) {
  std::vector<int> visible;
  const auto list = read_variable("HIP_VISIBLE_DEVICES");
  if (!list) {
    visible.resize(cards);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  for (const std::string& entry : split(*list, ',')) {
    const int card = to_number(entry);
    if (card < 0 || card >= cards || std::ranges::count(visible, card) != 0) break;
    visible.push_back(card);
  }
  return visible;
}

}  // namespace

Rig Rig::from_environment() {
  Rig rig;
  constexpr auto kMajors = std::to_array<std::string_view>({"5", "6", "7"});
  rig.hip_major = 5 + static_cast<int>(read_choice("RISER_VGPU_ABI", kMajors).value_or(1));
  const auto text = read_variable("RISER_VGPU");
  if (!text) return rig;

  const auto fields = split(*text, ':');
  const auto* name = std::ranges::find(kRigNames, fields[0]);
  const int cards = fields.size() == 2 ? to_number(fields[1]) : -1;
  if (name == kRigNames.end() || cards < 1 || cards > kMaxCards) {
    fail(ErrorCode::invalid_usage,
         "RISER_VGPU is \"{}\", but it must be RIG:CARDS, with 1 to {} cards and one of these "
         "rigs: {}",
         *text, kMaxCards, join(kRigNames, ", "));
  }
  rig.kind = static_cast<RigKind>(name - kRigNames.begin());
  rig.architectures = read_architectures(rig.kind, cards);
  rig.visible = read_visible(cards);
  rig.vram_bytes = static_cast<std::size_t>(read_count("RISER_VGPU_VRAM_MIB").value_or(24 << 10))
                   << 20;
  if (const auto queues = read_count("GPU_MAX_HW_QUEUES")) {
    if (*queues == 0)
      fail(ErrorCode::invalid_usage, "GPU_MAX_HW_QUEUES is 0, but it must be 1 or more");
    rig.hardware_queues = *queues;
  }
  rig.processors = static_cast<int>(read_count("RISER_VGPU_PROCESSORS").value_or(32));
  rig.seed = read_count("RISER_VGPU_SEED").value_or(1);
  rig.omitted = read_variable("RISER_VGPU_OMIT").value_or("");
  return rig;
}

int Rig::hip_version() const {
  return hip_major * hip::kVersionPerMajor + (hip_major == 5 ? 7 : 2) * hip::kVersionPerMinor;
}

std::uint32_t Rig::reordering_period(int card) const {
  if (kind == RigKind::rarely_reordering_p2p) return 64;
  const bool reorders = kind == RigKind::reordering_p2p || kind == RigKind::reordering_no_hdp ||
                        kind == RigKind::mixed || architectures[card] == "gfx906" ||
                        architectures[card] == "gfx908";
  return reorders ? kOftenReorders : 0;
}

L2Rules Rig::l2_rules(int card) const {
  if (architectures[card].starts_with("gfx12")) return L2Rules::fences_and_system_accesses;
  return architectures[card] == "gfx90a" ? L2Rules::fences : L2Rules::nothing;
}

std::size_t Rig::resident_groups(int card) const {
  constexpr int kMostSimulated = 32;
  return std::clamp(processors * (wave_threads(card) == 64 ? 1 : 3), 2, kMostSimulated);
}

PeerPath Rig::path(int from, int to) const {
  const int last = static_cast<int>(architectures.size()) - 1;
  switch (kind) {
    case RigKind::no_p2p:
    case RigKind::slow_host:
      return PeerPath::refused;
    case RigKind::dead_p2p:
      return PeerPath::dead;
    case RigKind::corrupt_p2p:
      return PeerPath::corrupting;
    case RigKind::write_only_p2p:
      return PeerPath::write_only;
    case RigKind::one_way_p2p:
      if (from < to) return PeerPath::ok;
      return (from - to) % 2 == 1 ? PeerPath::dead : PeerPath::refused;
    case RigKind::mixed:
      return from == last || to == last ? PeerPath::refused : PeerPath::ok;
    default:
      return PeerPath::ok;
  }
}

std::string Rig::reported_architecture(int card) const {
  const std::string& name = architectures[card];
  const bool is_served =
      name.starts_with("gfx1") || name == "gfx906" || name == "gfx908" || name == "gfx90a";
  return RISER_HAS_RADEON_CODE || !is_served ? name : name + "-virtual";
}

}  // namespace riser::vgpu
