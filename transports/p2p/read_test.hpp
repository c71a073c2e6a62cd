// A bounded test of what regions need of one directed path, by running kernels at both ends.
//
// In each round the reader, which has the same addresses in its caches from the round before, waits
// for a flag and checks the payload behind it; the writer checks what the reader wrote locally, by
// reading it across the bus. The two keep in step through host memory, so the reader knows when a
// flag is overdue without guessing how slow its peer may be.
#pragma once

#include <cstdint>

#include "transports/p2p/path_ends.hpp"

namespace riser::ccnuma::path_test {

class ReadTester {
 public:
  static constexpr std::uint64_t kRounds = 8;

  RISER_DEVICE ReadTester(const PathTests& tests, const PathEnd* end)
      : tests_(tests),
        area_(device::load<PathArea*>(&end->area)),
        control_(device::load<PathControl*>(&end->control)),
        hdp_flush_(device::load<std::uint32_t*>(&end->hdp_flush)),
        crosses_bridge_(device::load<std::uint64_t>(&end->crosses_bridge) != 0) {}

  [[nodiscard]] RISER_DEVICE PathFinding write() const {
    bool misread = false;
    for (std::uint64_t round = tests_.first_number; round < given_up(); ++round) {
      const WaitResult ready = is_leader() ? wait(&control_->ready, round, limits()) : WaitResult{};
      if (anyone(ready.outcome != WaitOutcome::arrived)) return PathFinding::no_answer;
      if (anyone(ready.seen == given_up())) break;  // The reader has its own finding.
      // Regions read without a flush, so these come before the round's first.
      bool wrong = is_leader() && device::load_system(&area_->polled) != round;
      admit(is_leader());
      wrong = differs(area_->read, PathArea::kPacks, ~round) || wrong ||
              (is_leader() && !reads_own_write(round));
      fill(area_->written, PathArea::kPacks, round);
      seal(is_leader());
      if (is_leader()) {
        signal(&area_->flag, round, hdp_flush_);
        device::release();
        device::detail::read_back(&area_->flag, hdp_flush_);
      }
      // Leaves the word in any cache that would keep it until the next round.
      wrong = wrong || (is_leader() && device::load_system(&area_->polled) != round);
      misread = anyone(wrong) || misread;
      if (is_leader() && (misread || lacks_flush())) give_time_to_land();
      if (is_leader()) device::store_system(&control_->sent, round);
    }
    return misread ? PathFinding::bad_read : PathFinding::ok;
  }

  RISER_DEVICE PathFinding read() const {
    const PathFinding finding = read_rounds();
    if (is_leader() && finding != PathFinding::ok)
      device::store_system(&control_->ready, given_up());
    return finding;
  }

 private:
  [[nodiscard]] RISER_DEVICE std::uint64_t given_up() const {
    return tests_.first_number + kRounds;
  }

  RISER_DEVICE PathFinding read_rounds() const {
    for (std::uint64_t round = tests_.first_number; round < given_up(); ++round) {
      fill(area_->read, PathArea::kPacks, ~round);
      if (is_leader()) put(&area_->polled, round);
      seal(is_leader());
      PathFinding finding = PathFinding::ok;
      if (is_leader()) {
        device::store_system(&control_->ready, round);
        finding = await_flag(round);
      }
      if (anyone(finding == PathFinding::no_answer)) return PathFinding::no_answer;
      if (anyone(finding == PathFinding::no_flag)) return PathFinding::no_flag;
      admit(is_leader());
      if (anyone(differs(area_->written, PathArea::kPacks, round))) return PathFinding::bad_write;
      // The writer may still be reading this round.
      const bool late =
          is_leader() && wait(&control_->sent, round, limits()).outcome != WaitOutcome::arrived;
      if (anyone(late)) return PathFinding::no_answer;
    }
    return PathFinding::ok;
  }

  /// A flag that has landed must show at the very next look. Waiting on would let cached memory
  /// pass, whenever other work on the card happens to invalidate L2.
  [[nodiscard]] RISER_DEVICE PathFinding await_flag(std::uint64_t round) const {
    const auto is_up = [&] { return reached(device::load_system(&area_->flag), round); };
    const auto is_due = [&] {
      return is_up() || reached(device::load_system(&control_->sent), round);
    };
    if (poll_until(limits(), is_due) != WaitOutcome::arrived) return PathFinding::no_answer;
    return is_up() ? PathFinding::ok : PathFinding::no_flag;
  }

  [[nodiscard]] RISER_DEVICE bool lacks_flush() const {
    return tests_.in_vram != 0 && hdp_flush_ == nullptr && !crosses_bridge_;
  }

  /// Without a flush and a read that works, nothing tells when a write has landed.
  RISER_DEVICE void give_time_to_land() const {
    constexpr std::uint32_t kFewestNaps = 448;
    const std::uint64_t start = device::ticks();
    for (std::uint32_t naps = 0;
         naps < kFewestNaps || device::ticks() - start < tests_.wait_ticks / 8; ++naps)
      device::nap();
  }

  [[nodiscard]] RISER_DEVICE bool reads_own_write(std::uint64_t round) const {
    put(&area_->echoed, round);
    return device::load_system(&area_->echoed) == round;
  }

  [[nodiscard]] RISER_DEVICE WaitLimits limits() const { return tests_.limits; }

  const PathTests& tests_;
  PathArea* area_;
  PathControl* control_;
  std::uint32_t* hdp_flush_;
  bool crosses_bridge_;
};

}  // namespace riser::ccnuma::path_test
