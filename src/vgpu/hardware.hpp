#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <string>

#include "riser/vgpu.hpp"
#include "vgpu/address_space.hpp"
#include "vgpu/card_memory.hpp"
#include "vgpu/time_model.hpp"

namespace riser::vgpu {

/// What running kernels share. Only the scheduler's thread touches it, except where it says so.
struct Hardware {
  Hardware(const Rig& its_rig, const AddressSpace& memory);

  /// As on a real machine, a kernel's fault ends every kernel in the process.
  void fault(const std::string& cause);

  const Rig& rig;
  const AddressSpace& addresses;
  RandomSource random;
  Bus bus;
  std::deque<CardMemory> cards;
  TimeModel time{rig};
  std::uint64_t stores_to_peers = 0;
  /// Kernels have only polled for so long that the scheduler sleeps between ticks.
  bool is_idle = false;

  /// Any thread may read these.
  std::atomic<bool> faulted{false};
  std::array<TrafficByHome, kMaxCards> traffic{};
  std::array<TrafficByHome, kMaxCards> accesses{};
  std::array<RiserVgpuFences, kMaxCards> fences{};
  /// By card: what its copy engines have done to pinned host memory.
  std::array<RiserVgpuTraffic, kMaxCards> copied{};
};

}  // namespace riser::vgpu
