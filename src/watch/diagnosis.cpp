#include "watch/diagnosis.hpp"

#include <set>

#include "base/format.hpp"

namespace riser {
namespace {

/// Keeps a message about hundreds of ranks readable, and within a Notice.
std::string first_few(std::vector<std::string> items, std::size_t limit, const char* separator) {
  if (items.size() > limit) {
    const std::size_t rest = items.size() - limit;
    items.resize(limit);
    items.push_back(formatted("and {} more", rest));
  }
  return join(items, separator);
}

/// The earliest of the calls that both journals still hold, in which they differ.
std::optional<Diagnosis> compare(const Board& board, Engagement mine, Engagement theirs) {
  const std::uint64_t last = mine.number;
  for (std::uint64_t back = SequenceLog::kRecent; back-- > 0;) {
    mine.number = theirs.number = last - back;
    const auto my_call = signature(board, mine);
    const auto their_call = my_call ? signature(board, theirs) : std::nullopt;
    if (their_call && !agree(*my_call, *their_call))
      return mismatch(mine.rank,
                      {FaultKind::mismatch, *mine.sequence, theirs.rank, *my_call, *their_call});
  }
  return std::nullopt;
}

std::uint64_t time_of_absence(const Seat& seat) {
  return seat.failure.read() ? seat.failure.time() : seat.heartbeat.load();
}

/// For a rank that was lost with its node, where that is and who else was.
std::string describe_node(const Board& board, int rank) {
  const Seat& seat = board.seat(rank);
  const Standing standing = seat.standing;
  if (!standing.is_guess()) return "";
  std::vector<Engagement> others;
  for (int other = 0; other < board.size(); ++other) {
    const Seat& theirs = board.seat(other);
    if (other != rank && theirs.standing == standing && theirs.address.get() == seat.address.get())
      others.push_back({other, {}, 0});
  }
  return formatted(": its node, {}, {}{}", seat.address.get(),
                   standing.presence == Presence::vanished ? "has no rank left"
                                                           : "is down, or the link to it is cut",
                   others.empty() ? "" : formatted(" (it also had {})", name_ranks(others)));
}

/// On the op sequence in question if it has used that, and else among its collectives or on any.
std::optional<Engagement> last_call(const Board& board, const Engagement& wanted) {
  std::optional<Engagement> last;
  for (const Engagement& latest : latest_engagements(board, wanted.rank)) {
    if (latest.sequence && (!last || latest.sequence == wanted.sequence)) last = latest;
  }
  return last;
}

/// Nothing if the rank is only held up in its turn.
std::optional<std::string> accuse(const Board& board, const Engagement& wanted) {
  const Seat& seat = board.seat(wanted.rank);
  const Presence presence = seat.standing.load().presence;
  if (presence == Presence::vacant) return formatted("rank {} has not joined", wanted.rank);
  if (const auto reason = reason_for_absence(board, wanted.rank)) return reason->what();
  const bool frozen = is_frozen(seat);
  if (!frozen && !open_engagements(board, wanted.rank).empty()) return std::nullopt;
  const std::optional<Engagement> last = last_call(board, wanted);
  std::string text = formatted("rank {} (process {}) ", wanted.rank, seat.process.pid);
  if (frozen) {
    text += formatted("has been frozen for {:.0f} s, and ", seconds_since(seat.heartbeat));
  } else if (seat.blockage.load().streams.front() != 0) {
    return text + "has queued its next call behind a waiting call of another communicator";
  } else if (last) {
    text += "has not made the call, and ";
  }
  // A rank that freezes on another node may not have told of its very last calls.
  const bool certain = !frozen || seat.remote == 0;
  if (!last) return text + (certain ? "has made no call yet" : "no call of its is known");
  return text + (certain ? "its last call was " : "its last known call was ") +
         describe(board, *last);
}

}  // namespace

Diagnosis mismatch(int rank, const Finding& finding) {
  const Error error = mismatch_error(rank, finding);
  const std::uint64_t call = std::uint64_t{1} << 32 | Signature::unpack(finding.mine).number;
  return {error, {ErrorCode::remote, error.what()}, finding.sequence.is_collective() ? call : 0};
}

std::optional<Diagnosis> find_dispute(const Board& board, int rank) {
  const std::uint64_t started = started_count(board, rank, OpSequence::collectives());
  for (int peer = 0; started != 0 && peer < board.size(); ++peer) {
    const std::uint64_t call = board.seat(peer).disputed_call;
    if (call == 0 || static_cast<std::int32_t>(started - call) < 0) continue;
    if (const auto cause = board.seat(peer).failure.read())
      return Diagnosis{{ErrorCode::invalid_usage, cause->what()}, *cause, call};
  }
  return std::nullopt;
}

std::optional<Diagnosis> find_mismatch(const Board& board, int rank) {
  for (const Engagement& mine : latest_engagements(board, rank)) {
    if (!mine.sequence) continue;
    for (const Engagement& theirs : counterparts(board, mine)) {
      if (auto diagnosis = compare(board, mine, theirs)) return diagnosis;
    }
  }
  return std::nullopt;
}

std::optional<Diagnosis> find_killing(const Board& board) {
  std::optional<int> first;
  for (int rank = 0; rank < board.size(); ++rank) {
    const Seat& seat = board.seat(rank);
    const Standing standing = seat.standing;
    // No program means to exit in the middle of a call.
    const bool killed =
        standing.presence == Presence::killed || standing.is_guess() ||
        (standing.presence == Presence::lost && !open_engagements(board, rank).empty());
    if (killed && (!first || time_of_absence(seat) < time_of_absence(board.seat(*first))))
      first = rank;
  }
  if (!first) return std::nullopt;
  const auto reason = reason_for_absence(board, *first);
  if (!reason) return std::nullopt;
  const Error error(ErrorCode::remote, reason->what());
  return Diagnosis{error, error};
}

std::optional<Diagnosis> find_desertion(const Board& board, int rank) {
  std::optional<std::pair<Engagement, int>> first;
  for (const Engagement& mine : latest_engagements(board, rank)) {
    // Its signature is about to land, and may show a mismatch.
    if (mine.sequence && !signature(board, mine)) continue;
    for (const Engagement& theirs : counterparts(board, mine)) {
      const Seat& seat = board.seat(theirs.rank);
      // In this order, since a rank finishes before it leaves.
      if (!is_out(seat) || is_finished(board, theirs)) continue;
      if (!first || time_of_absence(seat) < time_of_absence(board.seat(first->second)))
        first = {mine, theirs.rank};
    }
  }
  const auto reason = first ? reason_for_absence(board, first->second) : std::nullopt;
  if (!reason) return std::nullopt;
  return Diagnosis{{reason->code(), formatted("{}; so rank {} cannot complete {}", reason->what(),
                                              rank, describe(board, first->first))},
                   *reason};
}

std::optional<Error> reason_for_absence(const Board& board, int rank) {
  const Seat& seat = board.seat(rank);
  if (!is_out(seat)) return std::nullopt;
  if (auto failure = seat.failure.read()) return failure;
  return Error(ErrorCode::remote,
               formatted("rank {} (process {}) {}{}", rank, seat.process.pid,
                         describe_departure(seat.standing), describe_node(board, rank)));
}

std::string describe_departure(Standing standing) {
  switch (standing.presence) {
    case Presence::left:
      return "has left the communicator";
    case Presence::exited:
      return formatted("has exited with status {}", standing.detail);
    case Presence::killed:
      return formatted("was killed by signal {}", standing.detail);
    case Presence::unreachable:
      return "cannot be reached";
    default:
      return "has exited or was killed";
  }
}

namespace {

struct Chain {
  std::vector<std::string> waits;
  std::vector<std::string> culprits;  ///< The ranks at its ends.
};

Chain follow_waits(const Board& board, const Engagement& stalled) {
  std::vector<std::string> culprits;
  std::vector<std::string> waits;
  std::set<int> visited{stalled.rank};
  std::vector<Engagement> trail{stalled};
  for (std::size_t next = 0; next < trail.size(); ++next) {
    const Engagement waiter = trail[next];
    const std::vector<Engagement> late = awaited(board, waiter);
    if (late.empty()) {
      if (waiter != stalled)
        culprits.push_back(
            formatted("rank {} is still in {}", waiter.rank, describe(board, waiter)));
      continue;
    }
    waits.push_back(formatted("rank {} waits in {} for {}", waiter.rank, describe(board, waiter),
                              name_ranks(late)));
    for (const Engagement& wanted : late) {
      if (!visited.insert(wanted.rank).second) continue;
      if (auto accusation = accuse(board, wanted)) {
        culprits.push_back(std::move(*accusation));
      } else {
        std::ranges::copy(open_engagements(board, wanted.rank), std::back_inserter(trail));
      }
    }
  }
  return {waits, culprits};
}

}  // namespace

Error deadlock_error(const Board& board, const Engagement& stalled) {
  const auto [waits, culprits] = follow_waits(board, stalled);
  std::string text = "the ranks are deadlocked: " + first_few(waits, 4, "; ");
  if (!culprits.empty()) {
    text +=
        formatted("; {}. Ranks must order and group their calls alike, across communicators too",
                  first_few(culprits, 2, "; "));
  }
  return {ErrorCode::remote, text};
}

std::string blame(const Board& board, const Engagement& stalled) {
  const auto [waits, culprits] = follow_waits(board, stalled);
  if (!culprits.empty()) return first_few(culprits, 4, "; ");
  if (!waits.empty()) return deadlock_error(board, stalled).what();

  std::vector<Engagement> unfinished = counterparts(board, stalled);
  std::erase_if(unfinished, [&](const Engagement& theirs) { return is_finished(board, theirs); });
  if (unfinished.empty()) return "every other rank has finished it";
  return formatted("all ranks have started it, but {} did not finish", name_ranks(unfinished));
}

std::string name_ranks(std::span<const Engagement> engagements) {
  std::vector<std::string> names;
  for (const Engagement& engagement : engagements)
    names.push_back(formatted("rank {}", engagement.rank));
  return first_few(names, 8, ", ");
}

}  // namespace riser
