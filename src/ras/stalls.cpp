#include "ras/stalls.hpp"

#include "base/format.hpp"
#include "base/timeouts.hpp"
#include "status/diagnosis.hpp"

namespace riser {

Stalls::Stalls(const StatusTable& table, int rank, double timeout_seconds,
               std::function<void(const std::string&)> warn)
    : table_(table),
      rank_(rank),
      first_warning_seconds_(timeouts::first_warning(timeout_seconds)),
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
  if (!prover_.update(backlog, stalled >= timeouts::kStalled)) last_unproved_ = now;
  if (stalled < timeouts::kDeadlock || now - last_unproved_ < timeouts::kProof) return std::nullopt;
  return deadlock_error(table_, stalls_.front().op);
}

/// A call that all ranks have started may only be long, and the timeout is for its pauses.
void Stalls::warn_if_due(Stall& stall, double now) const {
  const double waited = now - stall.start;
  if (waited < stall.warning_seconds ||
      (waited < timeouts::kFirstWarning && awaited(table_, stall.op).empty()))
    return;
  stall.warning_seconds = timeouts::next_warning(waited);
  warn_(formatted("rank {} is still waiting after {:.1f} s in {}: {}", rank_, waited,
                  describe(table_, stall.op), blame(table_, stall.op)));
}

}  // namespace riser
