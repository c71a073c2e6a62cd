// The machine that the virtual cards pretend to be. docs/tools.md#virtual-cards lists the rigs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace riser::vgpu {

inline constexpr int kMaxCards = 16;
/// In place of a card's number: host memory.
inline constexpr int kHost = -1;
/// The period of a rig on which other writes change their order too.
inline constexpr std::uint32_t kOftenReorders = 4;

enum class RigKind : std::uint8_t {
  p2p,
  no_p2p,
  stale_p2p,
  busy_stale_p2p,
  dead_p2p,
  corrupt_p2p,
  one_way_p2p,
  write_only_p2p,
  no_ipc,
  no_hdp,
  hidden_peers,
  mixed,
  stale_host,
  reordering_p2p,
  rarely_reordering_p2p,
  reordering_no_hdp,
  busy_stale_no_hdp,
  corrupt_copies,
  stalling_copies,
  fast_p2p,
  slow_p2p,
  switched_p2p,
  contended_p2p,
  slow_host,
  bridged,
};

/// What happens between one card and another's VRAM.
enum class PeerPath : std::uint8_t { refused, ok, dead, corrupting, write_only };

/// What reaches through a card's L2 to remote memory that it caches.
enum class L2Rules : std::uint8_t { nothing, fences, fences_and_system_accesses };

/// Cards are numbered as the machine has them. A HIP device number is an index into `visible`.
struct Rig {
  RigKind kind = RigKind::p2p;
  std::vector<std::string> architectures;  ///< By card.
  std::vector<int> visible;
  std::size_t vram_bytes = 0;
  int processors = 0;  ///< Of each card, as the runtime reports them.
  int hip_major = 0;
  std::size_t hardware_queues = 4;  ///< Of each card.
  std::uint64_t seed = 0;           ///< Drives every delay, and the schedule.
  std::string omitted;              ///< As in "release@seal".

  /// No cards without RISER_VGPU.
  static Rig from_environment();

  /// As hipRuntimeGetVersion gives it: 5.7, 6.2 or 7.2.
  [[nodiscard]] int hip_version() const;
  [[nodiscard]] bool caches_all_vram() const {
    return kind == RigKind::stale_p2p || has_busy_neighbour();
  }
  [[nodiscard]] bool has_busy_neighbour() const {
    return kind == RigKind::busy_stale_p2p || kind == RigKind::busy_stale_no_hdp;
  }
  [[nodiscard]] bool has_hdp_register() const {
    return kind != RigKind::no_hdp && kind != RigKind::reordering_no_hdp &&
           kind != RigKind::busy_stale_no_hdp;
  }
  /// One in so many flags overtakes its payload in an HDP buffer that is not flushed. Zero for
  /// none.
  [[nodiscard]] std::uint32_t reordering_period(int card) const;
  [[nodiscard]] bool are_bridged(int card, int other) const {
    return kind == RigKind::bridged && card != other && card / 2 == other / 2;
  }
  [[nodiscard]] PeerPath path(int from, int to) const;
  [[nodiscard]] L2Rules l2_rules(int card) const;
  /// Not taken from hip/targets.hpp, so that a mistake there fails a test.
  [[nodiscard]] std::uint32_t wave_threads(int card) const {
    return architectures[card].starts_with("gfx9") ? 64 : 32;
  }
  /// As on a card, further workgroups of a launch start only when earlier ones end.
  [[nodiscard]] std::size_t resident_groups(int card) const;
  /// What the runtime calls the card.
  [[nodiscard]] std::string reported_architecture(int card) const;
  [[nodiscard]] static int pci_bus(int card) { return 3 + 4 * card; }
};

}  // namespace riser::vgpu
