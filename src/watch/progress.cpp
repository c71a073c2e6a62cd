#include "watch/progress.hpp"

#include "base/format.hpp"
#include "base/shared_words.hpp"
#include "exec/call.hpp"

namespace riser {
namespace {

/// Twenty heartbeats.
constexpr double kFrozenSeconds = 1;

}  // namespace

std::uint64_t started_count(const Board& board, int rank, std::optional<OpSequence> sequence) {
  if (!sequence) return board.seat(rank).meetings_started;
  SequenceLog* log = board.find_log(rank, *sequence);
  return log != nullptr ? observe(log->started) : 0;
}

std::uint64_t finished_count(const Board& board, int rank, std::optional<OpSequence> sequence) {
  if (!sequence) return board.seat(rank).meetings_finished;
  SequenceLog* log = board.find_log(rank, *sequence);
  return log != nullptr ? last_finished(*log) : 0;
}

std::vector<Engagement> latest_engagements(const Board& board, int rank) {
  std::vector<Engagement> latest;
  const auto add = [&](std::optional<OpSequence> sequence) {
    if (const std::uint64_t number = started_count(board, rank, sequence); number != 0)
      latest.push_back({rank, sequence, number});
  };
  add(std::nullopt);
  for (std::uint32_t index = 0; index < OpSequence::count(board.size()); ++index)
    add(OpSequence{index});
  return latest;
}

std::vector<Engagement> open_engagements(const Board& board, int rank) {
  std::vector<Engagement> open;
  for (const Engagement& latest : latest_engagements(board, rank)) {
    const std::uint64_t done = finished_count(board, rank, latest.sequence);
    if (!at_least(done, latest.number)) open.push_back({rank, latest.sequence, done + 1});
  }
  return open;
}

std::vector<Engagement> counterparts(const Board& board, const Engagement& engagement) {
  const auto& [rank, sequence, number] = engagement;
  std::vector<Engagement> all;
  if (sequence && !sequence->is_collective()) {
    if (sequence->peer() != rank)
      all.push_back({sequence->peer(), sequence->counterpart(rank), number});
    return all;
  }
  for (int peer = 0; peer < board.size(); ++peer) {
    if (peer != rank) all.push_back({peer, sequence, number});
  }
  return all;
}

bool is_started(const Board& board, const Engagement& engagement) {
  return at_least(started_count(board, engagement.rank, engagement.sequence), engagement.number);
}

bool is_finished(const Board& board, const Engagement& engagement) {
  return at_least(finished_count(board, engagement.rank, engagement.sequence), engagement.number);
}

std::optional<ccnuma::Tag> signature(const Board& board, const Engagement& engagement) {
  SequenceLog* log =
      engagement.sequence ? board.find_log(engagement.rank, *engagement.sequence) : nullptr;
  if (log == nullptr) return std::nullopt;
  ccnuma::Tag& slot = log->recent[engagement.number % SequenceLog::kRecent];
  // The first word has few bits of the number, so it is read between two looks at the second.
  const std::uint64_t second = observe(slot.second);
  const ccnuma::Tag tag{observe(slot.first), observe(slot.second)};
  if (tag.second != second || !belongs_to(tag, engagement.number)) return std::nullopt;
  return tag;
}

std::string describe(const Board& board, const Engagement& engagement) {
  const auto& [rank, sequence, number] = engagement;
  if (!sequence) {
    return board.seat(rank).standing.load().presence == Presence::joining
               ? "initialisation"
               : "the making of a communicator or region";
  }
  if (const auto tag = signature(board, engagement)) return describe(*tag, *sequence);
  if (sequence->is_collective()) return formatted("collective call {}", number);
  return formatted("{} rank {}, call {}", sequence->sends() ? "send to" : "recv from",
                   sequence->peer(), number);
}

bool is_frozen(const Seat& seat) {
  return seat.standing.load().attends() && seconds_since(seat.heartbeat) > kFrozenSeconds;
}

bool is_out(const Seat& seat) {
  const Standing standing = seat.standing;
  return standing.presence != Presence::vacant && (!standing.attends() || seat.failure.read());
}

std::vector<Engagement> awaited(const Board& board, const Engagement& engagement) {
  std::vector<Engagement> late = counterparts(board, engagement);
  std::erase_if(late, [&](const Engagement& theirs) {
    const Seat& seat = board.seat(theirs.rank);
    return is_started(board, theirs) &&
           (is_finished(board, theirs) || !(is_frozen(seat) || is_out(seat)));
  });
  return late;
}

}  // namespace riser
