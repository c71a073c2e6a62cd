// A bounded test of what collectives need of one directed path: a real queue, with nothing added.
//
// The writer sends bursts of payloads behind flags, LL words and credits, in turn. After each
// burst it waits until the reader has seen it all, so that no later write can push one along. Only
// the writer touches the path, and only with stores: the queue's own credits go by host memory.
#pragma once

#include <cstdint>

#include "transports/ccnuma/ll_slot.hpp"
#include "transports/p2p/path_ends.hpp"

namespace riser::ccnuma::path_test {

class QueueTester {
 public:
  RISER_DEVICE QueueTester(const PathTests& tests, PathEnd* end)
      : tests_(tests),
        area_(device::load<PathArea*>(&end->area)),
        control_(device::load<PathControl*>(&end->control)),
        end_(&end->queue),
        number_(tests.first_number) {}

  [[nodiscard]] RISER_DEVICE PathFinding write() {
    const std::uint64_t start = device::ticks();
    for (bool last = false; !last; ++number_) {
      Turn turn{};
      PathFinding finding = PathFinding::ok;
      if (is_leader()) finding = begin(turn);
      if (finding = worst(finding); finding != PathFinding::ok) return writer_finding(finding);
      last =
          kind() == Kind::payload && ends_burst() && anyone(is_leader() && has_sent_enough(start));
      send(turn, last);
    }
    return writer_finding(worst(is_leader() ? await_reader() : PathFinding::ok));
  }

  [[nodiscard]] RISER_DEVICE PathFinding read() {
    for (bool last = false; !last; ++number_) {
      Turn turn{};
      if (is_leader()) turn = claim_read(end_, lock(end_), geometry());
      if (const PathFinding finding = receive(turn, last); finding != PathFinding::ok) {
        if (is_leader()) device::store_system(&control_->given_up, tests_.first_number);
        return finding;
      }
      if (is_leader()) advance(turn);
      seal(false);
      if (is_leader()) end_turn(turn);
    }
    return PathFinding::ok;
  }

 private:
  enum class Kind : std::uint8_t { ll, credit, payload };

  /// One of each other kind, and then more payloads than there are slots.
  static constexpr std::uint32_t kCycle = 8;
  static constexpr std::uint32_t kWaitBits = 24;
  /// So many of the writer's waits give anything that it has sent ample time to land.
  static constexpr std::uint32_t kOverdueWaits = 4;

  static RISER_DEVICE Geometry geometry() { return {1, PathArea::kSlots, PathArea::kSlotBytes}; }

  [[nodiscard]] RISER_DEVICE Kind kind() const {
    return number_ % kCycle < 2 ? static_cast<Kind>(number_ % kCycle) : Kind::payload;
  }
  [[nodiscard]] RISER_DEVICE bool ends_burst() const { return (number_ + 1) % kCycle == 0; }
  [[nodiscard]] RISER_DEVICE std::uint32_t packs() const {
    return number_ % (2 * kCycle) == 3 ? PathArea::kSlotBytes / sizeof(device::Pack)
                                       : kPathTestThreads;
  }
  [[nodiscard]] RISER_DEVICE Turn anyones_turn() const {
    return {area_->slots[number_ % PathArea::kSlots], nullptr, number_ + 1, nullptr, nullptr};
  }
  [[nodiscard]] RISER_DEVICE LLSlot ll_slot() const {
    return {area_->ll_slot, LLSlot::flag_of(anyones_turn())};
  }
  [[nodiscard]] RISER_DEVICE device::Pack* payload() const {
    return reinterpret_cast<device::Pack*>(anyones_turn().slot + kLineBytes);
  }
  [[nodiscard]] RISER_DEVICE std::uint64_t my_unit() const {
    const device::Pack pack = path_pattern(number_, device::thread_index());
    return pack[0] | std::uint64_t{pack[2]} << 32;
  }

  [[nodiscard]] RISER_DEVICE bool has_sent_enough(std::uint64_t start) const {
    const std::uint64_t sent = number_ + 1 - tests_.first_number;
    return sent + kCycle >= PathTests::kRunLength ||
           (sent >= tests_.fewest_messages && device::ticks() - start >= tests_.fewest_ticks);
  }

  /// A reader that has given up has its own finding.
  static RISER_DEVICE PathFinding writer_finding(PathFinding finding) {
    return finding == PathFinding::no_answer ? finding : PathFinding::ok;
  }

  /// Repeats a short wait until it succeeds, or it `gives_up`, or the test's timeout is spent.
  template <class Wait, class GivesUp>
  RISER_DEVICE PathFinding retry(Wait wait_once, GivesUp gives_up) const {
    const WaitLimits limits = tests_.limits;
    for (std::uint64_t start = 0;;) {
      const WaitOutcome outcome = wait_once(WaitLimits{limits.stop, nullptr, tests_.wait_ticks});
      if (outcome == WaitOutcome::arrived) return PathFinding::ok;
      if (gives_up()) return PathFinding::no_flag;
      const std::uint64_t now = limits.now();
      if (start == 0) start = now;
      if (outcome == WaitOutcome::stopped || now - start > limits.timeout_ticks)
        return PathFinding::no_answer;
    }
  }

  template <class Wait>
  RISER_DEVICE PathFinding retry_as_writer(Wait wait_once) const {
    std::uint64_t idle = number_ << kWaitBits;
    return retry(wait_once, [&]() RISER_INLINE {
      device::store_system(&control_->idle, ++idle);
      return device::load_system(&control_->given_up) == tests_.first_number;
    });
  }

  /// The writer's waits tell the time, so a peer that is slow to run does not pass for a dead path.
  template <class Wait>
  RISER_DEVICE PathFinding retry_as_reader(Wait wait_once) const {
    std::uint64_t last_seen = 0;
    std::uint32_t waits = 0;
    return retry(wait_once, [&]() RISER_INLINE {
      const std::uint64_t idle = device::load_system(&control_->idle);
      if (idle >> kWaitBits > number_ && idle != last_seen) ++waits;
      last_seen = idle;
      return waits > kOverdueWaits;
    });
  }

  [[nodiscard]] RISER_DEVICE PathFinding await_reader() const {
    return retry_as_writer([&](WaitLimits limits) RISER_INLINE {
      return wait(&control_->credit, number_, limits).outcome;
    });
  }

  RISER_DEVICE PathFinding begin(Turn& turn) const {
    const bool begins_burst = number_ % kCycle <= 2 && number_ != tests_.first_number;
    if (const PathFinding finding = begins_burst ? await_reader() : PathFinding::ok;
        finding != PathFinding::ok)
      return finding;
    const Endpoint seen = lock(end_);
    return retry_as_writer([&](WaitLimits limits) RISER_INLINE {
      const Attempt attempt = begin_write(end_, seen, geometry(), limits);
      turn = attempt.turn;
      return attempt.outcome;
    });
  }

  RISER_DEVICE void send(const Turn& turn, bool last) const {
    if (is_leader()) advance(turn);
    if (kind() == Kind::ll) {
      ll_slot().put_unit(device::thread_index(), my_unit());
      if (is_leader()) ll_slot().put_tag({number_, 0});
    } else if (kind() == Kind::credit) {
      if (is_leader()) end_turn({nullptr, &area_->credit, turn.value, nullptr, nullptr});
    } else {
      if (is_leader()) write_tag(turn, {number_, last});
      fill(payload(), packs(), number_);
      seal(is_leader());
      if (is_leader()) end_turn(turn);
    }
  }

  RISER_DEVICE PathFinding receive(const Turn& turn, bool& last) const {
    if (kind() == Kind::ll) return worst(receive_ll());
    PathFinding finding = PathFinding::ok;
    if (is_leader()) {
      finding = retry_as_reader([&](WaitLimits limits) RISER_INLINE {
        return kind() == Kind::credit ? wait(&area_->credit, turn.value, limits).outcome
                                      : await_flag(turn, limits);
      });
    }
    if (kind() == Kind::payload) {
      admit(is_leader());
      const Tag tag = read_tag(anyones_turn());
      last = tag.second != 0;
      if (differs(payload(), packs(), number_) || tag.first != number_ || tag.second > 1)
        finding = finding == PathFinding::ok ? PathFinding::bad_write : finding;
      // Data that never came says nothing of the path, if its writer never ran.
      if (anyone(finding == PathFinding::no_answer)) return PathFinding::no_answer;
    }
    return worst(finding);
  }

  [[nodiscard]] RISER_DEVICE PathFinding receive_ll() const {
    const LLSlot slot = ll_slot();
    LLSlot::Words words{};
    Tag tag{};
    const PathFinding finding = retry_as_reader([&](WaitLimits limits) RISER_INLINE {
      return poll_until(limits, [&]() RISER_INLINE {
        words = slot.load_unit(device::thread_index());
        return slot.has_arrived(words) && slot.load_tag(tag) == 0;
      });
    });
    const bool is_right = LLSlot::data_of(words) == my_unit() && tag == Tag{number_, 0};
    return finding == PathFinding::ok && !is_right ? PathFinding::bad_write : finding;
  }

  const PathTests& tests_;
  PathArea* area_;
  PathControl* control_;
  Endpoint* end_;
  std::uint64_t number_;  ///< Of the message.
};

}  // namespace riser::ccnuma::path_test
