#include "api/torch/members.hpp"

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/timeouts.hpp"
#include "status/diagnosis.hpp"
#include "status/liveness.hpp"

namespace riser::pytorch {
namespace {

/// Any other failure may be the result of a death, which the survivors' new group should outlive.
bool has_aborted(const StatusTable& table, int rank) {
  const RankStatus& status = table.status(rank);
  const std::optional<Error> failure = status.failure.read();
  return failure &&
         std::string_view(failure->what())
             .starts_with(formatted("rank {} (process {}) aborted", rank, status.process.pid));
}

}  // namespace

void require_members_alive(const StatusTable& world, int rank, std::span<const int> members,
                           double waited_seconds) {
  // The first to go may be why others went.
  std::optional<int> first;
  for (const int member : members) {
    if (member < 0 || member >= world.size()) return;
    const RankStatus& status = world.status(member);
    poll_until(timeouts::kExitStatusPosted, [&] { return !died_unexplained(status); });
    if (status.state.load().is_active()) continue;
    if (!first || status.heartbeat < world.status(*first).heartbeat) first = member;
  }
  if (first) {
    const RankStatus& status = world.status(*first);
    fail(ErrorCode::remote, "rank {} (process {}) of the default group {}", *first,
         status.process.pid, describe_departure(status.state));
  }
  if (waited_seconds < timeouts::kAbortGrace || has_aborted(world, rank)) return;
  for (const int member : members) {
    const RankStatus& status = world.status(member);
    if (has_aborted(world, member) &&
        seconds_since(status.failure.time()) > timeouts::kAbortGrace) {
      fail(ErrorCode::remote, "rank {} (process {}) has aborted the default group", member,
           status.process.pid);
    }
  }
}

}  // namespace riser::pytorch
