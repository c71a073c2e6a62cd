#include "tests/regions/litmus.hpp"

#include <algorithm>
#include <array>
#include <random>

namespace riser::test {
namespace {

constexpr std::uint64_t kPage = 1024;
constexpr std::uint32_t kPageWords = kPage / 4;
constexpr int kRounds = 12;

/// Page p is on rank p % ranks.
Region interleaved(RegionRank rank, std::size_t pages, std::size_t cache_bytes = 1 << 20) {
  return {rank.comm,
          {.bytes = pages * kPage,
           .page_bytes = kPage,
           .homes = Homes::interleaved,
           .cache_bytes = cache_bytes}};
}

}  // namespace

/// The message lies with its writer, with its reader and with neither, in turn.
void message_passing(RegionRank rank) {
  constexpr std::size_t kFar = std::size_t{64} * 48;  // A wave that does not signal logs it.
  Region region = interleaved(rank, kFar + 3);
  Script script(rank.self, 1);
  for (int round = 0; round < 3 * kRounds; ++round) {
    const std::uint64_t message = (round % 3 + round / 18 * kFar) * kPage;
    script.write({0}, message, kPageWords, 4 << round % 3);
    script.hand_over({0}, {1});
    script.read({1}, message, kPageWords, 16 >> round / 3 % 3);
    script.hand_over({1}, {0});
  }
  script.run(region);
}

/// A bare release and acquire, ordered by a flag that only one thread watches.
void message_passing_by_own_flag(RegionRank rank) {
  Region region = interleaved(rank, 40);
  Script script(rank.self, 1);
  for (std::uint32_t round = 1; round <= 4; ++round) {
    script.write({2}, 39 * kPage, kPageWords);
    script.emit({2}, Op::release);
    script.emit({2}, Op::raise, 0, round, 1);
    script.emit({1}, Op::spot, 0, round, 2);
    script.emit({1}, Op::acquire);  // The writer's log is not the watching thread's to check.
    script.read({1}, 39 * kPage, kPageWords);
    script.hand_over({1}, {2});
  }
  script.run(region);
}

/// The reader never hears from the writer, only from a rank that did.
void causality_through_a_third_card(RegionRank rank) {
  Region region = interleaved(rank, 3);
  Script script(rank.self, 1);
  for (int round = 0; round < 3 * kRounds; ++round) {
    const std::uint64_t data = round % 3 * kPage;
    script.write({0}, data, kPageWords);
    script.hand_over({0}, {1});
    script.hand_over({1}, {2});
    script.read({2}, data, kPageWords);
    script.hand_over({2}, {0});
  }
  script.run(region);
}

/// All write neighbouring words of one line at once, while all hold a copy of it.
void false_sharing(RegionRank rank) {
  Region region = interleaved(rank, 2);
  Script script(rank.self, 2);
  for (int round = 0; round < kRounds; ++round) {
    std::uint64_t offset = round % 2 * kPage;
    for (const Agent agent : script.agents()) script.write(agent, offset += 4, 1);
    script.barrier();
    for (const Agent agent : script.agents()) script.read(agent, round % 2 * kPage, kPageWords);
    script.barrier();
  }
  script.run(region);
}

/// A lost update shows that two held the lock, or that one missed the last holder's writes.
void lock_hand_over(RegionRank rank) {
  Region region = interleaved(rank, 3);
  Script script(rank.self, 2);
  for (int round = 0; round < kRounds; ++round) {
    for (const Agent agent : script.agents()) {
      script.emit(agent, Op::lock, round % 3);
      script.add(agent, round % 3 * kPage, 100);
      script.emit(agent, Op::unlock, round % 3);
    }
    script.barrier();  // So that all reach for the next lock together.
  }
  for (const Agent agent : script.agents()) script.read(agent, 0, 3 * kPageWords);
  script.run(region);
}

/// Ranks reach for a free lock at nearly the same moment, again and again.
void lock_contention(RegionRank rank) {
  Region region = interleaved(rank, 1);
  Script script(rank.self, 1);
  for (int round = 0; round < 4 * kRounds; ++round) {
    script.barrier();
    for (const Agent agent : script.agents()) {
      script.emit(agent, Op::pause, 0, (round * 7 + agent.rank * round) % 23);
      script.emit(agent, Op::lock);
      script.add(agent, 0, 1);
      script.emit(agent, Op::unlock);
    }
  }
  script.barrier();
  script.read({0}, 0, 1);
  script.run(region);
}

/// Several workgroups sweep 24 pages through four frames, and pages change while they are out.
void eviction(RegionRank rank) {
  Region region = interleaved(rank, 24, 5 * kPage);
  Script script(rank.self, 3);
  for (int round = 0; round < 3; ++round) {
    for (int page = round % 2; page < 24; page += 1 + round)
      script.write({(page + round) % rank.self.size}, page * kPage, kPageWords, 16);
    script.barrier();
    for (const Agent agent : script.agents()) {
      for (int i = 0; i < 30; ++i)
        script.read(agent, (i * (1 + 4 * agent.group) + agent.rank) % 24 * kPage, kPageWords, 16);
    }
    script.barrier();
  }
  script.run(region);
}

/// A workgroup sees what it wrote without a release, whether or not it has a copy, and a later
/// kernel can release it.
void own_writes(RegionRank rank) {
  Region region = interleaved(rank, 3);
  Script script(rank.self, 1);
  for (int round = 0; round < 3; ++round) {
    for (int pass = 0; pass < 2; ++pass) {
      script.write({0}, 0, 3 * kPageWords);
      script.read({0}, 0, 3 * kPageWords);
    }
    script.run(region);
    script.barrier();
    script.read({1}, 0, 3 * kPageWords);
    script.barrier();
    script.run(region);
  }
}

/// Workgroups copy pages through four frames, and see their own copies in at once.
void bulk_copies(RegionRank rank) {
  Region region = interleaved(rank, 12, 5 * kPage);
  Script script(rank.self, 3);
  for (int round = 0; round < 3; ++round) {
    const Agent writer{round % rank.self.size};
    script.read(writer, 0, 2 * kPageWords, kBulk);
    script.write(writer, 4, 12 * kPageWords - 2, kBulk);
    script.read(writer, 0, 2 * kPageWords, round == 1 ? 16 : kBulk);
    script.barrier();
    for (const Agent agent : script.agents()) {
      for (int i = 0; i < 16; ++i)
        script.read(agent, (i / 2 * (1 + agent.group) + agent.rank) % 12 * kPage, kPageWords,
                    kBulk);
    }
    script.barrier();
  }
  script.run(region);
}

/// The entry for a page that the reader has is overwritten before it next acquires.
void lapped_log(RegionRank rank) {
  constexpr std::uint64_t kSmallPage = 256;
  constexpr std::uint32_t kPages = 130;
  Region region(rank.comm, {.bytes = (1 + kPages) * kSmallPage, .page_bytes = kSmallPage});
  Script script(rank.self, 1);
  script.read({1}, 0, 1);
  script.hand_over({1}, {0});
  script.write({0}, 0, 1);
  for (std::uint32_t logged = 0; logged < region.view().tables.log_entries; logged += kPages) {
    script.write({0}, kSmallPage, kPages * kSmallPage / 4, kBulk);
    script.emit({0}, Op::release);
  }
  script.hand_over({0}, {1});
  script.read({1}, 0, 1);
  script.run(region);
}

/// Threads of all ranks add to counters that lie in every kind of home, while all have copies.
void atomic_counters(RegionRank rank) {
  Region region = interleaved(rank, 3);
  Script script(rank.self, 2);
  for (int round = 0; round < 6; ++round) {
    const std::uint64_t counter = round % 3 * kPage + 8;
    for (const Agent agent : script.agents()) script.read(agent, counter, 2);
    script.barrier();
    for (const Agent agent : script.agents()) {
      const bool swaps = (agent.rank + agent.group + round) % 3 == 0;
      script.count(agent, swaps ? Op::swap_add : Op::fetch_add, counter, swaps ? 1 : 3,
                   round < 3 ? 4 : 8);
    }
    script.barrier();
  }
  script.read({0}, 0, 3 * kPageWords);
  script.run(region);
}

/// An atomic orders a release before an acquire.
void message_passing_by_atomic(RegionRank rank) {
  Region region = interleaved(rank, 3);
  Script script(rank.self, 1);
  for (int round = 0; round < 3; ++round) {
    script.read({1}, 0, kPageWords);
    script.hand_over({1}, {2});
    script.write({2}, 0, kPageWords);
    script.emit({2}, Op::release);
    script.count({2}, Op::fetch_add, 2 * kPage, 1, 4);
    script.await_count({1}, 2 * kPage);
    script.emit({1}, Op::acquire);
  }
  script.read({1}, 0, kPageWords);
  script.run(region);
}

namespace {

/// In each phase, every piece of the region is read by anyone, used by one agent, or added to under
/// a lock. Between phases all meet, at a barrier or by passing a token round twice.
class RandomProgram {
 public:
  RandomProgram(Script& script, std::uint64_t seed)
      : script_(script), agents_(script.agents()), random_(seed) {}

  static constexpr std::uint64_t kPieceWords = 12;
  static constexpr std::uint64_t kPieces = 150;

  void phase() {
    std::vector<std::uint32_t> roles(kPieces);
    for (auto& role : roles) role = below(4 * agents_.size());
    for (std::size_t action = 0; action < 25 * agents_.size(); ++action) {
      const std::uint32_t piece = below(kPieces);
      act(piece, roles[piece] % 4, agents_[roles[piece] / 4]);
    }
    meet();
  }

 private:
  std::uint32_t below(std::size_t bound) { return static_cast<std::uint32_t>(random_() % bound); }

  void act(std::uint32_t piece, std::uint32_t role, Agent owner) {
    const Agent anyone = agents_[below(agents_.size())];
    std::uint32_t width = 4 << below(3);
    const std::uint32_t units = kPieceWords * 4 / width;
    const std::uint32_t first = below(units);
    const std::uint64_t offset = piece * kPieceWords * 4 + first * width;
    const std::uint32_t words = (1 + below(units - first)) * width / 4;
    if (below(4) == 0) width = kBulk;
    if (role == 0) {
      script_.read(anyone, offset, words, width);
    } else if (role == 1 && piece % 4 == 0) {
      script_.emit(anyone, Op::lock, piece % 3);
      script_.add(anyone, offset, words);
      script_.emit(anyone, Op::unlock, piece % 3);
    } else if (below(2) == 0) {
      script_.write(owner, offset, words, width);
    } else {
      script_.read(owner, offset, words, width);
    }
    // These may come anywhere, and must change nothing.
    if (below(12) == 0)
      script_.emit(anyone, std::array{Op::release, Op::acquire, Op::pause}[below(3)], 0, below(30));
  }

  void meet() {
    if (below(2) == 0) return script_.barrier();
    std::ranges::shuffle(agents_, random_);
    for (std::size_t i = 0; i + 1 < 2 * agents_.size(); ++i)
      script_.hand_over(agents_[i % agents_.size()], agents_[(i + 1) % agents_.size()]);
  }

  Script& script_;
  std::vector<Agent> agents_;
  std::mt19937_64 random_;
};

}  // namespace

void random_program(RegionRank rank, std::uint64_t seed) {
  RegionOptions options{.bytes = RandomProgram::kPieces * RandomProgram::kPieceWords * 4,
                        .page_bytes = std::size_t{256} << seed % 2,
                        .homes = static_cast<Homes>(seed % 3),
                        .cache_bytes = std::array<std::size_t, 4>{1 << 20, 2500, 5000,
                                                                  0}[(seed + rank.self.rank) % 4]};
  if (options.homes == Homes::placed)
    options.place = [&](std::size_t offset) { return offset / 700 % 2 * (rank.self.size - 1); };
  Region region(rank.comm, options);
  Script script(rank.self, 1 + static_cast<int>(seed / 2 % 3));
  RandomProgram program(script, seed);
  for (int phase = 1; phase <= 6; ++phase) {
    program.phase();
    if (phase % 3 == 0) script.run(region);
  }
  for (const Agent agent : script.agents()) script.read(agent, 0, options.bytes / 4);
  script.run(region);
}

}  // namespace riser::test
