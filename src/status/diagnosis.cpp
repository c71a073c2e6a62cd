#include "status/diagnosis.hpp"

#include <set>

#include "base/format.hpp"

namespace riser {
namespace {

/// Keeps a message about hundreds of ranks readable, and within a SharedError.
std::string first_few(std::vector<std::string> items, std::size_t limit, const char* separator) {
  if (items.size() > limit) {
    const std::size_t rest = items.size() - limit;
    items.resize(limit);
    items.push_back(formatted("and {} more", rest));
  }
  return join(items, separator);
}

/// The earliest of the calls that both journals still hold, in which they differ.
std::optional<Diagnosis> compare(const StatusTable& table, OpId mine, OpId theirs) {
  const std::uint64_t last = mine.number;
  for (std::uint64_t back = SequenceLog::kRecent; back-- > 0;) {
    mine.number = theirs.number = last - back;
    const auto my_call = signature(table, mine);
    const auto their_call = my_call ? signature(table, theirs) : std::nullopt;
    if (their_call && !agree(*my_call, *their_call))
      return mismatch(mine.rank,
                      {FaultKind::mismatch, *mine.sequence, theirs.rank, *my_call, *their_call});
  }
  return std::nullopt;
}

std::uint64_t time_of_absence(const RankStatus& status) {
  return status.failure.read() ? status.failure.time() : status.heartbeat.load();
}

/// For a rank that was lost with its node, where that is and who else was.
std::string describe_node(const StatusTable& table, int rank) {
  const RankStatus& status = table.status(rank);
  const RankState state = status.state;
  if (!state.is_presumed()) return "";
  std::vector<OpId> others;
  for (int other = 0; other < table.size(); ++other) {
    const RankStatus& theirs = table.status(other);
    if (other != rank && theirs.state == state && theirs.address.get() == status.address.get())
      others.push_back({other, {}, 0});
  }
  return formatted(": its node, {}, {}{}", status.address.get(),
                   state.presence == Presence::vanished ? "has no rank left"
                                                        : "is down, or the link to it is cut",
                   others.empty() ? "" : formatted(" (it also had {})", name_ranks(others)));
}

/// On the op sequence in question if it has used that, and else among its collectives or on any.
std::optional<OpId> last_call(const StatusTable& table, const OpId& wanted) {
  std::optional<OpId> last;
  for (const OpId& latest : latest_ops(table, wanted.rank)) {
    if (latest.sequence && (!last || latest.sequence == wanted.sequence)) last = latest;
  }
  return last;
}

/// Nothing if the rank is only held up in its turn.
std::optional<std::string> describe_culprit(const StatusTable& table, const OpId& wanted) {
  const RankStatus& status = table.status(wanted.rank);
  const Presence presence = status.state.load().presence;
  if (presence == Presence::vacant) return formatted("rank {} has not joined", wanted.rank);
  if (const auto reason = reason_for_absence(table, wanted.rank)) return reason->what();
  const bool frozen = is_frozen(status);
  if (!frozen && !open_ops(table, wanted.rank).empty()) return std::nullopt;
  const std::optional<OpId> last = last_call(table, wanted);
  std::string text = formatted("rank {} (process {}) ", wanted.rank, status.process.pid);
  if (frozen) {
    text += formatted("has been frozen for {:.0f} s, and ", seconds_since(status.heartbeat));
  } else if (status.wait_distance.load().streams.front() != 0) {
    return text + "has queued its next call behind a waiting call of another communicator";
  } else if (last) {
    text += "has not made the call, and ";
  }
  // A rank that freezes on another node may not have sent its very last calls.
  const bool certain = !frozen || status.remote == 0;
  if (!last) return text + (certain ? "has made no call yet" : "no call of its is known");
  return text + (certain ? "its last call was " : "its last known call was ") +
         describe(table, *last);
}

}  // namespace

Diagnosis mismatch(int rank, const Finding& finding) {
  const Error error = mismatch_error(rank, finding);
  const std::uint64_t call = std::uint64_t{1} << 32 | Signature::unpack(finding.mine).number;
  return {error, {ErrorCode::remote, error.what()}, finding.sequence.is_collective() ? call : 0};
}

std::optional<Diagnosis> find_reported_mismatch(const StatusTable& table, int rank) {
  const std::uint64_t started = started_count(table, rank, OpSequence::collectives());
  for (int peer = 0; started != 0 && peer < table.size(); ++peer) {
    const std::uint64_t call = table.status(peer).mismatched_call;
    if (call == 0 || static_cast<std::int32_t>(started - call) < 0) continue;
    if (const auto cause = table.status(peer).failure.read())
      return Diagnosis{{ErrorCode::invalid_usage, cause->what()}, *cause, call};
  }
  return std::nullopt;
}

std::optional<Diagnosis> find_mismatch(const StatusTable& table, int rank) {
  for (const OpId& mine : latest_ops(table, rank)) {
    if (!mine.sequence) continue;
    for (const OpId& theirs : counterparts(table, mine)) {
      if (auto diagnosis = compare(table, mine, theirs)) return diagnosis;
    }
  }
  return std::nullopt;
}

std::optional<Diagnosis> find_killed_rank(const StatusTable& table) {
  std::optional<int> first;
  for (int rank = 0; rank < table.size(); ++rank) {
    const RankStatus& status = table.status(rank);
    const RankState state = status.state;
    // No program means to exit in the middle of a call.
    const bool killed = state.presence == Presence::killed || state.is_presumed() ||
                        (state.presence == Presence::lost && !open_ops(table, rank).empty());
    if (killed && (!first || time_of_absence(status) < time_of_absence(table.status(*first))))
      first = rank;
  }
  if (!first) return std::nullopt;
  const auto reason = reason_for_absence(table, *first);
  if (!reason) return std::nullopt;
  const Error error(ErrorCode::remote, reason->what());
  return Diagnosis{error, error};
}

std::optional<Diagnosis> find_absence(const StatusTable& table, int rank) {
  std::optional<std::pair<OpId, int>> first;
  for (const OpId& mine : latest_ops(table, rank)) {
    // Its signature is about to land, and may show a mismatch.
    if (mine.sequence && !signature(table, mine)) continue;
    for (const OpId& theirs : counterparts(table, mine)) {
      const RankStatus& status = table.status(theirs.rank);
      // In this order, since a rank finishes before it leaves.
      if (!is_out(status) || is_finished(table, theirs)) continue;
      if (!first || time_of_absence(status) < time_of_absence(table.status(first->second)))
        first = {mine, theirs.rank};
    }
  }
  const auto reason = first ? reason_for_absence(table, first->second) : std::nullopt;
  if (!reason) return std::nullopt;
  return Diagnosis{{reason->code(), formatted("{}; so rank {} cannot complete {}", reason->what(),
                                              rank, describe(table, first->first))},
                   *reason};
}

std::optional<Error> reason_for_absence(const StatusTable& table, int rank) {
  const RankStatus& status = table.status(rank);
  if (!is_out(status)) return std::nullopt;
  if (auto failure = status.failure.read()) return failure;
  return Error(ErrorCode::remote,
               formatted("rank {} (process {}) {}{}", rank, status.process.pid,
                         describe_departure(status.state), describe_node(table, rank)));
}

std::string describe_departure(RankState state) {
  switch (state.presence) {
    case Presence::left:
      return "has left the communicator";
    case Presence::exited:
      return formatted("has exited with status {}", state.detail);
    case Presence::killed:
      return formatted("was killed by signal {}", state.detail);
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

Chain follow_waits(const StatusTable& table, const OpId& stalled) {
  std::vector<std::string> culprits;
  std::vector<std::string> waits;
  std::set<int> visited{stalled.rank};
  std::vector<OpId> trail{stalled};
  for (std::size_t next = 0; next < trail.size(); ++next) {
    const OpId waiter = trail[next];
    const std::vector<OpId> late = awaited(table, waiter);
    if (late.empty()) {
      if (waiter != stalled)
        culprits.push_back(
            formatted("rank {} is still in {}", waiter.rank, describe(table, waiter)));
      continue;
    }
    waits.push_back(formatted("rank {} waits in {} for {}", waiter.rank, describe(table, waiter),
                              name_ranks(late)));
    for (const OpId& wanted : late) {
      if (!visited.insert(wanted.rank).second) continue;
      if (auto culprit = describe_culprit(table, wanted)) {
        culprits.push_back(std::move(*culprit));
      } else {
        std::ranges::copy(open_ops(table, wanted.rank), std::back_inserter(trail));
      }
    }
  }
  return {waits, culprits};
}

}  // namespace

Error deadlock_error(const StatusTable& table, const OpId& stalled) {
  const auto [waits, culprits] = follow_waits(table, stalled);
  std::string text = "the ranks are deadlocked: " + first_few(waits, 4, "; ");
  if (!culprits.empty()) {
    text +=
        formatted("; {}. Ranks must order and group their calls alike, across communicators too",
                  first_few(culprits, 2, "; "));
  }
  return {ErrorCode::remote, text};
}

std::string blame(const StatusTable& table, const OpId& stalled) {
  const auto [waits, culprits] = follow_waits(table, stalled);
  if (!culprits.empty()) return first_few(culprits, 4, "; ");
  if (!waits.empty()) return deadlock_error(table, stalled).what();

  std::vector<OpId> unfinished = counterparts(table, stalled);
  std::erase_if(unfinished, [&](const OpId& theirs) { return is_finished(table, theirs); });
  if (unfinished.empty()) return "every other rank has finished it";
  return formatted("all ranks have started it, but {} did not finish", name_ranks(unfinished));
}

std::string name_ranks(std::span<const OpId> ops) {
  std::vector<std::string> names;
  for (const OpId& op : ops) names.push_back(formatted("rank {}", op.rank));
  return first_few(names, 8, ", ");
}

}  // namespace riser
