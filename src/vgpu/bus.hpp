// PCIe at its least helpful.
//
// Writes are posted. They keep their order on one path, and have none between paths. A read pushes
// the writes ahead of it on its own path only. Writes that reach a card wait in its HDP buffer,
// which lets later ones overtake earlier ones until its register is written. A write may land
// eight bytes at a time.
#pragma once

#include <array>
#include <deque>

#include "vgpu/dice.hpp"
#include "vgpu/line.hpp"

namespace riser::vgpu {

class Bus {
 public:
  Bus(int cards, Dice& dice) : dice_(dice), cards_(cards) {}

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
  };

  Queue& path(int card, int home) { return paths_[card][home + 1]; }
  void deliver(Queue& path, std::size_t count);
  void drain(Queue& hdp, std::size_t count);
  void tear(LineWrite& write);
  void overtake(Queue& hdp);
  std::size_t some_of(const Queue& queue);

  Dice& dice_;
  int cards_;
  bool busy_ = false;
  std::array<std::array<Queue, kMaxCards + 1>, kMaxCards> paths_;
  std::array<Queue, kMaxCards> hdp_buffers_;
};

}  // namespace riser::vgpu
