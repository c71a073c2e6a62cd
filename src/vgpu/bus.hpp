// PCIe at its least helpful.
//
// Writes are posted. They keep their order on one path, and have none between paths. A read pushes
// the writes ahead of it on its own path only. Writes that reach a card wait in its HDP buffer,
// which on some rigs and cards lets later ones overtake earlier ones until its register is written.
// A bridge bypasses that buffer. A write may land eight bytes at a time.
#pragma once

#include <array>
#include <chrono>
#include <deque>

#include "vgpu/line.hpp"
#include "vgpu/random_source.hpp"

namespace riser::vgpu {

class Bus {
 public:
  Bus(const Rig& rig, RandomSource& random);

  void write(int card, const LineWrite& write);
  void read(int card, const LineAddress& address, LineData& data);

  /// Lets some of what is in flight arrive.
  void tick();
  /// Lands everything that a card has sent.
  void settle(int card);

 private:
  struct Queue {
    std::deque<LineWrite> writes;
    Stall stall;
    bool crosses_bridge = false;          ///< Of a path.
    std::uint32_t reordering_period = 0;  ///< Of an HDP buffer.
    /// By the clock, so that a reader in another process has time to see what was overtaken.
    std::chrono::steady_clock::time_point held_until;
    /// And by ticks, since this process may not run in that time.
    std::uint32_t held_ticks = 0;
    bool last_was_payload = false;
    std::uint32_t flags_behind_payload = 0;  ///< Since the last one that overtook.
  };

  Queue& path(int card, int home) { return paths_[card][home + 1]; }
  void deliver(Queue& path, std::size_t count);
  void buffer(Queue& hdp, const LineWrite& write);
  void drain(Queue& hdp, std::size_t count);
  void tear(LineWrite& write);
  void overtake(Queue& hdp);
  std::size_t some_of(const Queue& queue);

  RandomSource& random_;
  int cards_;
  bool busy_ = false;
  std::array<std::array<Queue, kMaxCards + 1>, kMaxCards> paths_;
  std::array<Queue, kMaxCards> hdp_buffers_;
};

}  // namespace riser::vgpu
