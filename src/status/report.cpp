#include "status/report.hpp"

#include "status/diagnosis.hpp"
#include "status/liveness.hpp"

namespace riser {
namespace {

/// Updates from other nodes come only while a rank of this one is there to receive them.
bool receives_updates(const StatusTable& table) {
  for (int rank = 0; rank < table.size(); ++rank) {
    const RankStatus& status = table.status(rank);
    if (status.remote == 0 && status.state.load().is_active() && !is_frozen(status)) return true;
  }
  return false;
}

const char* state_of(const RankStatus& status, bool updated) {
  if (died_unexplained(status)) return "gone";
  if (is_frozen(status)) return status.remote == 0 || updated ? "frozen" : "unknown";
  const RankState state = status.state;
  if (state.is_active() && status.failure.read()) return "failed";
  constexpr std::array kNames{"absent", "joining", "running", "left",       "exited",
                              "killed", "gone",    "gone",    "unreachable"};
  return kNames[std::min(static_cast<std::size_t>(state.presence), kNames.size() - 1)];
}

std::vector<RankReport::Recent> recent_calls(const StatusTable& table, int rank,
                                             std::uint32_t count) {
  std::vector<RankReport::Recent> calls;
  for (const OpId& latest : latest_ops(table, rank)) {
    for (std::uint32_t back = std::min(count, SequenceLog::kRecent); back-- > 0;) {
      const OpId call{rank, latest.sequence, latest.number - back};
      if (signature(table, call))
        calls.push_back({describe(table, call), is_finished(table, call)});
    }
  }
  return calls;
}

std::vector<RankReport::Wait> waits_of(const StatusTable& table, int rank) {
  std::vector<RankReport::Wait> waits;
  if (is_out(table.status(rank))) return waits;
  for (const OpId& open : open_ops(table, rank)) {
    std::vector<int> ranks;
    for (const OpId& late : awaited(table, open)) ranks.push_back(late.rank);
    if (!ranks.empty()) waits.push_back({describe(table, open), ranks, blame(table, open)});
  }
  return waits;
}

std::optional<std::string> text_of(const std::optional<Error>& error) {
  return error ? std::optional<std::string>(error->what()) : std::nullopt;
}

}  // namespace

JobReport report_on(const StatusTable& table, std::uint32_t calls) {
  JobReport job{{}, text_of(table.refusal().read()), {}};
  const bool updated = receives_updates(table);
  for (int rank = 0; rank < table.size(); ++rank) {
    const RankStatus& status = table.status(rank);
    if (job.name.empty()) job.name = status.name.get();
    job.ranks.push_back({rank, status.process.pid, status.device.get(),
                         status.remote != 0 ? std::optional(status.address.get()) : std::nullopt,
                         state_of(status, updated), text_of(reason_for_absence(table, rank)),
                         recent_calls(table, rank, calls), waits_of(table, rank)});
  }
  return job;
}

}  // namespace riser
