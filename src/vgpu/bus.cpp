#include "vgpu/bus.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace riser::vgpu {
namespace {

/// Beyond this many lines, the oldest moves on.
constexpr std::size_t kQueueLines = 1024;
constexpr std::chrono::milliseconds kOvertakenFor(3);
/// Outlasts a reader's longest nap and its stalls. Where overtaking is frequent, one may go unseen.
constexpr std::uint32_t kRarelyOvertakenTicks = 256;

}  // namespace

Bus::Bus(const Rig& rig, RandomSource& random)
    : random_(random), cards_(static_cast<int>(rig.architectures.size())) {
  for (int card = 0; card < cards_; ++card) {
    hdp_buffers_[card].reordering_period = rig.reordering_period(card);
    for (int home = 0; home < cards_; ++home)
      path(card, home).crosses_bridge = rig.are_bridged(card, home);
  }
}

void Bus::write(int card, const LineWrite& write) {
  if (write.address.home == card)
    return write_memory(write.address.backing, write.data, write.mask);
  Queue& queue = path(card, write.address.home);
  queue.writes.push_back(write);
  busy_ = true;
  if (queue.writes.size() > kQueueLines) deliver(queue, 1);
}

void Bus::read(int card, const LineAddress& address, LineData& data) {
  const bool remote = address.home != card;
  if (remote) {
    Queue& queue = path(card, address.home);
    deliver(queue, queue.writes.size());
  }
  read_memory(address.backing, data);
  if (!remote || address.home == kHost || path(card, address.home).crosses_bridge) return;
  // Through the BAR, buffered writes can be read back before the card's own kernels see them.
  for (const LineWrite& buffered : hdp_buffers_[address.home].writes) {
    if (buffered.overlaps(address, kWholeLine)) data.take(buffered.data, buffered.mask);
  }
}

void Bus::deliver(Queue& path, std::size_t count) {
  for (; count > 0; --count, path.writes.pop_front()) {
    const LineWrite& write = path.writes.front();
    if (write.address.home == kHost || path.crosses_bridge) {
      write_memory(write.address.backing, write.data, write.mask);
      continue;
    }
    Queue& hdp = hdp_buffers_[write.address.home];
    if (write.address.is_hdp_register) {
      drain(hdp, hdp.writes.size());
      hdp.held_until = {};
      hdp.held_ticks = 0;
    } else {
      buffer(hdp, write);
    }
  }
}

void Bus::buffer(Queue& hdp, const LineWrite& write) {
  const bool follows_payload = write.is_flag && !hdp.writes.empty() && !hdp.writes.back().is_flag;
  hdp.writes.push_back(write);
  if (hdp.writes.size() > kQueueLines) drain(hdp, 1);
  const bool is_rare = hdp.reordering_period > kOftenReorders;
  const bool came_after_payload =
      std::exchange(hdp.last_was_payload, !write.is_flag) && write.is_flag;
  // A rare fault keeps its rate however soon payloads leave the buffer.
  if (is_rare ? came_after_payload : follows_payload) ++hdp.flags_behind_payload;
  if (hdp.reordering_period == 0 || !follows_payload ||
      hdp.flags_behind_payload < hdp.reordering_period)
    return;
  hdp.flags_behind_payload = 0;
  // A reader that still waited for an earlier flag would never see this one come early.
  if (is_rare) {
    const auto earlier =
        std::find_if(hdp.writes.rbegin() + 1, hdp.writes.rend(), std::mem_fn(&LineWrite::is_flag));
    drain(hdp, hdp.writes.rend() - earlier);
  }
  overtake(hdp);
  hdp.held_until = std::chrono::steady_clock::now() + kOvertakenFor;
  hdp.held_ticks = is_rare ? kRarelyOvertakenTicks : 0;
}

void Bus::drain(Queue& hdp, std::size_t count) {
  for (; count > 0; --count, hdp.writes.pop_front()) {
    const LineWrite& write = hdp.writes.front();
    write_memory(write.address.backing, write.data, write.mask);
  }
}

/// Lands every other word of a write that nothing is ahead of.
void Bus::tear(LineWrite& write) {
  const ByteMask early = write.mask & (ByteMask{0x00ff'00ff'00ff'00ff} << 8 * random_.below(2));
  write_memory(write.address.backing, write.data, early);
  write.mask &= ~early;
}

/// Lands the newest write first, unless an older one is for the same bytes.
void Bus::overtake(Queue& hdp) {
  LineWrite& newest = hdp.writes.back();
  const auto same_bytes = [&](const LineWrite& other) {
    return other.overlaps(newest.address, newest.mask);
  };
  if (std::any_of(hdp.writes.begin(), hdp.writes.end() - 1, same_bytes)) return;
  write_memory(newest.address.backing, newest.data, newest.mask);
  hdp.writes.pop_back();
}

std::size_t Bus::some_of(const Queue& queue) {
  return random_.one_in(2) ? queue.writes.size() : random_.below(queue.writes.size() + 1);
}

void Bus::tick() {
  if (!std::exchange(busy_, false)) return;
  for (int card = 0; card < cards_; ++card) {
    for (int home = kHost; home < cards_; ++home) {
      Queue& queue = path(card, home);
      if (queue.writes.empty()) continue;
      busy_ = true;
      if (queue.stall.holds(random_, 4)) continue;
      deliver(queue, some_of(queue));
      if ((home == kHost || queue.crosses_bridge) && !queue.writes.empty())
        tear(queue.writes.front());
    }
  }
  for (int card = 0; card < cards_; ++card) {
    Queue& hdp = hdp_buffers_[card];
    if (hdp.writes.empty()) continue;
    busy_ = true;
    if (hdp.reordering_period == kOftenReorders && random_.one_in(2)) overtake(hdp);
    if (hdp.held_ticks > 0) {
      --hdp.held_ticks;
      continue;
    }
    if (hdp.stall.holds(random_, 2) || std::chrono::steady_clock::now() < hdp.held_until) continue;
    drain(hdp, some_of(hdp));
    if (!hdp.writes.empty()) tear(hdp.writes.front());
  }
}

void Bus::settle(int card) {
  for (int home = kHost; home < cards_; ++home) {
    Queue& queue = path(card, home);
    deliver(queue, queue.writes.size());
    if (home != kHost) drain(hdp_buffers_[home], hdp_buffers_[home].writes.size());
  }
}

}  // namespace riser::vgpu
