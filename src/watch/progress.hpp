// Reads from a board how far each rank has come, and who waits for whom.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "watch/board.hpp"

namespace riser {

/// Something that a rank does together with others: a call on an op sequence, or else a meeting.
struct Engagement {
  int rank;
  std::optional<OpSequence> sequence;
  std::uint64_t number;

  friend bool operator==(const Engagement&, const Engagement&) = default;
};

/// Counters may wrap.
constexpr bool at_least(std::uint64_t count, std::uint64_t number) {
  return static_cast<std::int64_t>(count - number) >= 0;
}

std::uint64_t started_count(const Board& board, int rank, std::optional<OpSequence> sequence);
std::uint64_t finished_count(const Board& board, int rank, std::optional<OpSequence> sequence);

/// The last engagement that a rank has started in each sequence that it uses.
std::vector<Engagement> latest_engagements(const Board& board, int rank);
/// The first that it has started and not finished, in each sequence that has one.
std::vector<Engagement> open_engagements(const Board& board, int rank);

/// The same engagement, as each of the other ranks that take part in it should have it.
std::vector<Engagement> counterparts(const Board& board, const Engagement& engagement);

bool is_started(const Board& board, const Engagement& engagement);
bool is_finished(const Board& board, const Engagement& engagement);

/// Nothing for a meeting, and for a call that the journal does not hold.
std::optional<ccnuma::Tag> signature(const Board& board, const Engagement& engagement);

/// As in "allreduce(count 8, float, sum) by ring, call 3".
std::string describe(const Board& board, const Engagement& engagement);

/// Whether a rank that should be running has shown no sign of life for a while.
bool is_frozen(const Seat& seat);
/// Whether a rank will never finish anything more.
bool is_out(const Seat& seat);

/// The counterparts that hold an engagement up: those that have not started, and those unfinished
/// on a rank that is frozen or out.
std::vector<Engagement> awaited(const Board& board, const Engagement& engagement);

}  // namespace riser
