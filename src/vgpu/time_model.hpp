// Modelled time, for the rigs that have speeds. It is coarse, and exists to test the calibration.
//
// Each card has one clock, which its kernels and copies advance by what they did. A kernel takes a
// launch, the barriers and fences of its longest workgroup, and the time of its slowest link.
#pragma once

#include <array>
#include <chrono>
#include <compare>
#include <optional>

#include "riser/vgpu.hpp"
#include "vgpu/rig.hpp"

namespace riser::vgpu {

/// Of one card, by home + 1.
using TrafficByHome = std::array<RiserVgpuTraffic, kMaxCards + 1>;

/// Only the scheduler's thread moves or reads the clocks.
class TimeModel {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// What one workgroup does in turn.
  struct Steps {
    std::uint64_t fences = 0;
    std::uint64_t barriers = 0;

    friend auto operator<=>(const Steps&, const Steps&) = default;
  };

  /// In bytes per nanosecond, which is GB/s, and in nanoseconds.
  struct Speeds {
    double to_peer = 24;
    double to_host = 22;  ///< Of a kernel, each way.
    double copy = 24;
    /// Cards 0 and 1 share a switch, then 2 and 3, and so on. Each gets half of its link.
    std::optional<double> uplink = {};
    /// What a card loses of `to_peer` for each further pair of a workgroup and a peer that it
    /// writes.
    double contention = 0;
    double peer_latency = 600;
    double host_latency = 1100;
  };

  explicit TimeModel(const Rig& rig);

  [[nodiscard]] bool has_speeds() const { return speeds_.has_value(); }
  /// The CPU's time on a rig without speeds.
  [[nodiscard]] Time now(int card) const;

  void add_kernel(int card, std::uint32_t groups, Steps longest, const TrafficByHome& before,
                  const TrafficByHome& after);
  void add_copy(int card, std::size_t bytes);

 private:
  std::optional<Speeds> speeds_;
  std::array<double, kMaxCards> nanoseconds_{};
};

}  // namespace riser::vgpu
