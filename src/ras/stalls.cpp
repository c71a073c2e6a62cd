#include "ras/stalls.hpp"

#include "base/format.hpp"
#include "status/diagnosis.hpp"

namespace riser {
namespace {

constexpr double kFirstWarningSeconds = 60;

/// A call that is younger may only be on its way.
constexpr double kStalledSeconds = 1;
/// Updates from other ranks come late, so a proof must hold for longer than any takes to arrive.
constexpr double kProofSeconds = 3;
/// Outlasts an outage of the network, which holds up calls that need no other rank.
constexpr double kDeadlockSeconds = 8;

}  // namespace

double first_warning_seconds(double timeout_seconds) {
  return timeout_seconds > 0 ? std::min(timeout_seconds / 4, kFirstWarningSeconds)
                             : kFirstWarningSeconds;
}

double next_warning_seconds(double waited_seconds) { return 4 * waited_seconds; }

Stalls::Stalls(const StatusTable& table, int rank, double timeout_seconds,
               std::function<void(const std::string&)> warn)
    : table_(table),
      rank_(rank),
      first_warning_seconds_(first_warning_seconds(timeout_seconds)),
      warn_(std::move(warn)),
      prover_(table, rank) {}

std::optional<Error> Stalls::review(double now, const Backlog& backlog) {
  std::vector<Stall> stalls;
  for (const OpId& open : open_ops(table_, rank_)) {
    const auto known = std::ranges::find(stalls_, open, &Stall::op);
    stalls.push_back(known != stalls_.end() ? *known : Stall{open, now, first_warning_seconds_});
    warn_if_due(stalls.back(), now);
  }
  stalls_ = std::move(stalls);

  const double stalled =
      stalls_.empty() ? 0 : now - std::ranges::max(stalls_, {}, &Stall::start).start;
  if (!prover_.update(backlog, stalled >= kStalledSeconds)) last_unproved_ = now;
  if (stalled < kDeadlockSeconds || now - last_unproved_ < kProofSeconds) return std::nullopt;
  return deadlock_error(table_, stalls_.front().op);
}

/// A call that all ranks have started may only be long, and the timeout is for its pauses.
void Stalls::warn_if_due(Stall& stall, double now) const {
  const double waited = now - stall.start;
  if (waited < stall.warning_seconds ||
      (waited < kFirstWarningSeconds && awaited(table_, stall.op).empty()))
    return;
  stall.warning_seconds = next_warning_seconds(waited);
  warn_(formatted("rank {} is still waiting after {:.1f} s in {}: {}", rank_, waited,
                  describe(table_, stall.op), blame(table_, stall.op)));
}

}  // namespace riser
