#include "vgpu/time_model.hpp"

#include <algorithm>

namespace riser::vgpu {
namespace {

// In nanoseconds.
constexpr double kLaunch = 2000;
constexpr double kDispatch = 30;  ///< Of each workgroup.
constexpr double kFence = 700;
constexpr double kCopyStart = 2000;
/// What one workgroup can move, in GB/s.
constexpr double kGroupSpeed = 6;

std::optional<TimeModel::Speeds> speeds_of(RigKind kind) {
  using Speeds = TimeModel::Speeds;
  switch (kind) {
    case RigKind::fast_p2p:
      return Speeds{};
    case RigKind::slow_p2p:
      return Speeds{.to_peer = 1, .peer_latency = 5000};
    case RigKind::switched_p2p:
      return Speeds{.to_peer = 13, .to_host = 12, .copy = 13, .uplink = 6.5};
    case RigKind::contended_p2p:
      return Speeds{.to_host = 3, .copy = 3, .contention = 0.1, .host_latency = 3000};
    case RigKind::slow_host:
      return Speeds{.to_host = 1, .copy = 6};
    default:
      return std::nullopt;
  }
}

}  // namespace

TimeModel::TimeModel(const Rig& rig) : speeds_(speeds_of(rig.kind)) {}

TimeModel::Time TimeModel::now(int card) const {
  if (!speeds_) return std::chrono::steady_clock::now();
  return Time(std::chrono::nanoseconds(static_cast<std::int64_t>(nanoseconds_[card])));
}

/// Polls cost nothing, since their number depends on the CPU.
void TimeModel::add_kernel(int card, std::uint32_t groups, Steps longest,
                           const TrafficByHome& before, const TrafficByHome& after) {
  if (!speeds_) return;
  const auto written = [&](int home) {
    const RiserVgpuTraffic& then = before[home + 1];
    const RiserVgpuTraffic& now = after[home + 1];
    return static_cast<double>(now.payload_written + now.flags_written - then.payload_written -
                               then.flags_written);
  };
  const double to_host = written(kHost);
  const auto from_host = static_cast<double>(after[0].payload_read - before[0].payload_read);
  double to_peers = 0;
  double leaving = to_host;
  double flows = 0;
  for (int peer = 0; peer < kMaxCards; ++peer) {
    if (peer == card || written(peer) == 0) continue;
    to_peers += written(peer);
    leaving += peer / 2 != card / 2 ? written(peer) : 0;
    // Credits alone are no flow.
    flows += written(peer) > 256.0 * groups ? groups : 0;
  }
  const double crowding = 1 + speeds_->contention * std::max(flows - 1, 0.0);
  const double transfer =
      std::max({to_peers * crowding / speeds_->to_peer + to_host / speeds_->to_host,
                from_host / speeds_->to_host,
                speeds_->uplink ? 2 * std::max(leaving, from_host) / *speeds_->uplink : 0,
                std::max(to_peers + to_host, from_host) / (groups * kGroupSpeed)});
  const double latency = to_peers > 0 ? speeds_->peer_latency : speeds_->host_latency;
  nanoseconds_[card] += kLaunch + groups * kDispatch + transfer +
                        static_cast<double>(longest.barriers) * latency +
                        static_cast<double>(longest.fences) * kFence;
}

/// At half its time, since copies in the two directions run side by side.
void TimeModel::add_copy(int card, std::size_t bytes) {
  if (speeds_) nanoseconds_[card] += (kCopyStart + static_cast<double>(bytes) / speeds_->copy) / 2;
}

}  // namespace riser::vgpu
