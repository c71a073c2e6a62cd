// Race-free programs that go wrong if any part of the region's coherence is missing.
// Each needs at least three ranks.
#pragma once

#include <cstdint>

#include "tests/regions/script.hpp"

namespace riser::test {

void message_passing(RegionRank rank);
void causality_through_a_third_card(RegionRank rank);
void message_passing_by_own_flag(RegionRank rank);
void false_sharing(RegionRank rank);
void lock_hand_over(RegionRank rank);
void lock_contention(RegionRank rank);
void eviction(RegionRank rank);
void own_writes(RegionRank rank);
void bulk_copies(RegionRank rank);
void lapped_log(RegionRank rank);
void atomic_counters(RegionRank rank);
void message_passing_by_atomic(RegionRank rank);
void random_program(RegionRank rank, std::uint64_t seed);

inline void word_litmus_tests(RegionRank rank) {
  for (const auto test :
       {message_passing, message_passing_by_own_flag, causality_through_a_third_card, false_sharing,
        lock_hand_over, lock_contention, eviction, own_writes})
    test(rank);
}

inline void bulk_litmus_tests(RegionRank rank) {
  bulk_copies(rank);
  lapped_log(rank);
}

inline void atomic_litmus_tests(RegionRank rank) {
  atomic_counters(rank);
  message_passing_by_atomic(rank);
}

}  // namespace riser::test
