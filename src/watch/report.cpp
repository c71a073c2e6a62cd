#include "watch/report.hpp"

#include "watch/diagnosis.hpp"
#include "watch/lifeline.hpp"

namespace riser {
namespace {

/// News of other nodes comes only while a rank of this one is there to hear it.
bool hears_other_nodes(const Board& board) {
  for (int rank = 0; rank < board.size(); ++rank) {
    const Seat& seat = board.seat(rank);
    if (seat.remote == 0 && seat.standing.load().attends() && !is_frozen(seat)) return true;
  }
  return false;
}

const char* state_of(const Seat& seat, bool heard) {
  if (died_unexplained(seat)) return "gone";
  if (is_frozen(seat)) return seat.remote == 0 || heard ? "frozen" : "unknown";
  const Standing standing = seat.standing;
  if (standing.attends() && seat.failure.read()) return "failed";
  constexpr std::array kNames{"absent", "joining", "running", "left",       "exited",
                              "killed", "gone",    "gone",    "unreachable"};
  return kNames[std::min(static_cast<std::size_t>(standing.presence), kNames.size() - 1)];
}

std::vector<RankReport::Recent> recent_calls(const Board& board, int rank, std::uint32_t count) {
  std::vector<RankReport::Recent> calls;
  for (const Engagement& latest : latest_engagements(board, rank)) {
    for (std::uint32_t back = std::min(count, SequenceLog::kRecent); back-- > 0;) {
      const Engagement call{rank, latest.sequence, latest.number - back};
      if (signature(board, call))
        calls.push_back({describe(board, call), is_finished(board, call)});
    }
  }
  return calls;
}

std::vector<RankReport::Wait> waits_of(const Board& board, int rank) {
  std::vector<RankReport::Wait> waits;
  if (is_out(board.seat(rank))) return waits;
  for (const Engagement& open : open_engagements(board, rank)) {
    std::vector<int> ranks;
    for (const Engagement& late : awaited(board, open)) ranks.push_back(late.rank);
    if (!ranks.empty()) waits.push_back({describe(board, open), ranks, blame(board, open)});
  }
  return waits;
}

std::optional<std::string> text_of(const std::optional<Error>& error) {
  return error ? std::optional<std::string>(error->what()) : std::nullopt;
}

}  // namespace

JobReport report_on(const Board& board, std::uint32_t calls) {
  JobReport job{{}, text_of(board.refusal().read()), {}};
  const bool heard = hears_other_nodes(board);
  for (int rank = 0; rank < board.size(); ++rank) {
    const Seat& seat = board.seat(rank);
    if (job.name.empty()) job.name = seat.name.get();
    job.ranks.push_back({rank, seat.process.pid, seat.device.get(),
                         seat.remote != 0 ? std::optional(seat.address.get()) : std::nullopt,
                         state_of(seat, heard), text_of(reason_for_absence(board, rank)),
                         recent_calls(board, rank, calls), waits_of(board, rank)});
  }
  return job;
}

}  // namespace riser
