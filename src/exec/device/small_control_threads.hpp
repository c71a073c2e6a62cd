// A small kernel's last wave, which carries no data. It handles the tags, the credits and the
// journal while the other waves send and sum.
#pragma once

#include <cstdint>

#include "exec/device/small_wave.hpp"

namespace riser::kernel {

template <SmallShape Shape>
class SmallControlThreads {
 public:
  RISER_DEVICE explicit SmallControlThreads(const SmallWave<Shape>& wave) : wave_(wave) {}

  RISER_DEVICE void run() {
    failed_ = wave_.lock();
    const std::uint64_t number =
        device::detail::WaveValues(wave_.seen.position).of(kCounterThread) + 1;
    tag_ = uniform(numbered(wave_.call.signature, number));
    if (failed_ == 0) run_rounds(number);
    if (uniform(failed_) == 0) return close(number);

    RISER_MARK(aside);
    // That stops the other waves, if they are waiting for words that will never come.
    if ((failed_ >> wave_.control_thread() & 1) != 0)
      wave_.journal().fail({static_cast<FaultKind>(vote_ - 1), static_cast<std::uint8_t>(reader_),
                            wave_.has_row() ? wave_.row - 1 : 0, theirs_},
                           tag_);
    if (has_voted_ == 0) static_cast<void>(wave_.barrier(vote_for(FaultKind::none)));
  }

 private:
  RISER_DEVICE void run_rounds(std::uint64_t number) {
    if (wave_.channel() == 0 && wave_.control_thread() == kCounterThread)
      wave_.journal().start(tag_, number);
    // A peer that sends to this channel has done with all its earlier calls there. So calls that
    // follow each other never look at a credit.
    const bool hears_all =
        !wave_.kHasParts || wave_.chunk_of(wave_.call.counts.own) < wave_.call.block_bytes;
    credit_ = hears_all ? wave_.seen.position : wave_.seen.credit;

    std::uint32_t hop = 0;
    do {
      wave_.begin_pass();
      run_hop(hop);
      hop ^= wave_.kHasParts ? 1 : 0;
      wave_.round += hop == 0 ? wave_.call.round_stride : 0;
    } while (wave_.round < uniform(failed_ == 0 ? wave_.call.block_bytes : 0));
  }

  [[nodiscard]] RISER_DEVICE bool is_among(std::uint32_t first) const {
    const bool has_row = wave_.has_row();
    const bool has_message = wave_.has_message();
    return has_row & (wave_.control_thread() - first < kMaxOperands - 1) & has_message;
  }

  RISER_DEVICE void run_hop(std::uint32_t hop) {
    const bool writes = is_among(first_writer_of(hop));
    const bool reads = is_among(first_reader_of(hop));
    if (wave_.must_make_room(hop) != 0) {
      RISER_MARK(aside);
      make_room(writes);
      barrier();
    }
    if (uniform(failed_) == 0) {
      if (writes) wave_.slot().put_tag(tag_);
      check_tags(reads);
      barrier();
      // Every wave has looked at its loads, so a credit needs no fence.
      if (reads && failed_ == 0) ccnuma::end_turn(wave_.turn());
    }
    wave_.seen.position += reads | writes;
  }

  RISER_DEVICE void make_room(bool writes) {
    ccnuma::Credit credit{wave_.seen.position, 0};
    vote_ = wave_.await([&](std::uint32_t) RISER_INLINE {
      if (writes) credit = ccnuma::read_credits(wave_.seen);
      return failed_ = ballot(!credit.allows(wave_.seen, wave_.geometry()));
    });
    reader_ = credit.reader;
    if (!writes || failed_ != 0) return;
    if (ccnuma::reached(credit.least, credit_)) credit_ = credit.least;
    if (!wave_.slot().must_be_filled(wave_.geometry())) return;
    const auto rest = static_cast<std::uint32_t>(
        divide_up(wave_.call.block_bytes - wave_.own_chunk(), ccnuma::kUnitBytes));
    RISER_NO_UNROLL
    for (std::uint32_t unit = rest < wave_.call.chunk_units ? rest : wave_.call.chunk_units;
         unit < kLLChunkBytes / ccnuma::kUnitBytes; ++unit)
      wave_.slot().put_unit(unit, 0);
  }

  RISER_DEVICE void check_tags(bool reads) {
    vote_ = wave_.await([&](std::uint32_t) RISER_INLINE {
      std::uint32_t flag_diff = 0;
      theirs_ = tag_;
      if (reads) flag_diff = wave_.slot().load_tag(theirs_);
      return failed_ = ballot(ccnuma::unhoisted(flag_diff) != 0);
    });
    const WaveMask differ =
        ballot(theirs_.first != tag_.first) | ballot(theirs_.second != tag_.second);
    vote_ = failed_ != 0 ? vote_ : vote_for(FaultKind::mismatch);
    failed_ = failed_ != 0 ? failed_ : differ;
  }

  /// Another wave cannot say which peer it waited for, so any stands for them all.
  RISER_DEVICE void barrier() {
    if (uniform(failed_) != 0) return;
    vote_ = wave_.barrier(0);
    reader_ = 0;
    has_voted_ = failed_ = ballot(vote_ != 0) & ((1U << kMaxOperands) - 1);
  }

  RISER_DEVICE void close(std::uint64_t number) const {
    const std::uint32_t thread = wave_.control_thread();
    if (wave_.has_row() && thread != kCounterThread) {
      device::detail::store_card(&wave_.end()->credit, credit_);
      ccnuma::unlock(wave_.end(), wave_.seen.position);
    }
    if ((thread < wave_.call.counts.channels ? thread : 0) == wave_.channel())
      wave_.journal().finish(wave_.call.rows->ll, thread, number);
  }

  SmallWave<Shape> wave_;
  ccnuma::Tag tag_{};
  std::uint64_t credit_ = 0;  ///< What the next call may count on.
  WaveMask failed_ = 0;       ///< A bit for each thread whose fault the rest of these describe.
  Vote vote_ = vote_for(FaultKind::overlap);
  std::uint32_t reader_ = 0;
  ccnuma::Tag theirs_{};
  WaveMask has_voted_ = 0;
};

}  // namespace riser::kernel
