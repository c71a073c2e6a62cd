#include "api/torch/members.hpp"

#include "base/error.hpp"
#include "watch/diagnosis.hpp"

namespace riser::pytorch {
namespace {

/// A program may abort a broken group in order to go on with a new one.
constexpr double kAbortGraceSeconds = 1;

/// Any other failure may be the echo of a death, which the survivors' new group should outlive.
bool has_aborted(const Board& board, int rank) {
  const Seat& seat = board.seat(rank);
  const std::optional<Error> failure = seat.failure.read();
  return failure &&
         std::string_view(failure->what())
             .starts_with(formatted("rank {} (process {}) aborted", rank, seat.process.pid));
}

}  // namespace

void require_coming(const Board& world, int rank, std::span<const int> members,
                    double waited_seconds) {
  // The first to go may be why others went.
  std::optional<int> first;
  for (const int member : members) {
    if (member < 0 || member >= world.size()) return;
    const Seat& seat = world.seat(member);
    if (seat.standing.load().attends()) continue;
    if (!first || seat.heartbeat < world.seat(*first).heartbeat) first = member;
  }
  if (first) {
    const Seat& seat = world.seat(*first);
    fail(ErrorCode::remote, "rank {} (process {}) of the default group {}", *first,
         seat.process.pid, describe_departure(seat.standing));
  }
  if (waited_seconds < kAbortGraceSeconds || has_aborted(world, rank)) return;
  for (const int member : members) {
    const Seat& seat = world.seat(member);
    if (has_aborted(world, member) && seconds_since(seat.failure.time()) > kAbortGraceSeconds) {
      fail(ErrorCode::remote, "rank {} (process {}) has aborted the default group", member,
           seat.process.pid);
    }
  }
}

}  // namespace riser::pytorch
