#include "region/watch.hpp"

#include "base/error.hpp"
#include "base/shared_words.hpp"
#include "transports/host/sharing.hpp"

namespace riser {
namespace {

using detail::RegionControl;
using detail::RegionFault;
using detail::RegionStatus;

static_assert(static_cast<std::uint64_t>(RegionFault::aborted) == Watchdog::kStopped);

constexpr const char* kOwnCardCauses =
    "one keeps a lock or skips a barrier, or the kernel has more workgroups than run at once";

const char* name_of_wait(RegionFault fault) {
  if (fault == RegionFault::signal) return "signal";
  if (fault == RegionFault::atomic_lock) return "lock for atomics";
  return fault == RegionFault::barrier ? "barrier" : "lock";
}

}  // namespace

Error bad_index_error(int rank, std::uint64_t position, std::int64_t index, std::uint64_t rows) {
  return {ErrorCode::invalid_argument,
          formatted("indices[{}] of rank {} is {}, but the table has {} rows", position, rank,
                    index, rows)};
}

RegionWatch::RegionWatch(const Comm& comm)
    : comm_(comm),
      watchdog_(comm.watchdog()),
      windows_(share_host_windows(
          comm.bootstrap(), {0},
          [&](int owner) { return owner == 0 ? comm.size() * sizeof(RegionControl) : 1; },
          comm.card().has_value())),
      stop_(watchdog_.stop_on_failure(control_of(comm.rank()).status)),
      ticks_(watchdog_.at_each_tick([this] { tick(); })) {}

RegionWatch::~RegionWatch() { set_status(comm_.rank(), RegionFault::destroyed); }

RegionControl* RegionWatch::control() const {
  return reinterpret_cast<RegionControl*>(windows_.at(0).address()) + comm_.rank();
}

RegionControl& RegionWatch::control_of(int rank) const {
  return reinterpret_cast<RegionControl*>(windows_.begin()->second.host_address())[rank];
}

RegionStatus RegionWatch::status_of(int rank) const { return {observe(control_of(rank).status)}; }

void RegionWatch::set_status(int rank, RegionFault fault) const {
  std::uint64_t unset = 0;
  std::atomic_ref(control_of(rank).status)
      .compare_exchange_strong(unset, RegionStatus::of(fault, 0, 0).word);
}

void RegionWatch::tick() {
  publish(control_of(comm_.rank()).clock, observe(watchdog_.journal().clock));
  // A process that has ended cannot say so itself.
  for (int peer = 0; peer < comm_.size(); ++peer) {
    if (is_out(watchdog_.table().status(peer))) set_status(peer, RegionFault::aborted);
  }
  warn_of_waits();
}

void RegionWatch::warn_of_waits() {
  RegionControl& own = control_of(comm_.rank());
  const RegionStatus for_peer{std::atomic_ref(own.peer_wait).exchange(0)};
  const RegionStatus on_own_card{std::atomic_ref(own.own_card_wait).exchange(0)};
  const RegionStatus wait = for_peer.word != 0 ? for_peer : on_own_card;
  if (wait.word == 0) return;
  const double waited = static_cast<double>(wait.number()) / device::detail::kRankTicksPerSecond;
  const double first = timeouts::first_warning(comm_.timeout_seconds());
  if (waited < first) warned_seconds_ = 0;
  if (waited < std::max(first, timeouts::next_warning(warned_seconds_))) return;
  warned_seconds_ = waited;
  watchdog_.warn(formatted(
      "rank {} is still waiting after {:.1f} s in a region, {}", comm_.rank(), waited,
      for_peer.word != 0 ? formatted("for rank {} at a {}", wait.rank(), name_of_wait(wait.fault()))
                         : formatted("behind another workgroup on its card: {}", kOwnCardCauses)));
}

void RegionWatch::check(const detail::RegionTables& region) const {
  const int self = comm_.rank();
  if (status_of(self).word == 0) return;
  if (status_of(self).fault() == RegionFault::aborted)
    throw comm_.failure().value_or(Error(ErrorCode::invalid_usage, "the region was stopped"));
  int first = self;
  for (int steps = 0; steps < comm_.size() && status_of(first).fault() == RegionFault::peer_left;
       ++steps)
    first = static_cast<int>(status_of(first).rank());
  if (first == self) throw explain(self, region);
  fail(ErrorCode::remote, "{}; so rank {} cannot end its wait in a region",
       explain(first, region).what(), self);
}

Error RegionWatch::explain(int rank, const detail::RegionTables& region) const {
  const RegionStatus status = status_of(rank);
  auto& details = control_of(rank).details;
  switch (status.fault()) {
    case RegionFault::bad_index:
      // Unlike a call that is refused, this has broken the region.
      return {ErrorCode::invalid_usage,
              bad_index_error(rank, status.number(), static_cast<std::int64_t>(observe(details[0])),
                              observe(details[1]))
                  .what()};
    case RegionFault::bad_range:
      return {ErrorCode::invalid_usage,
              formatted("a kernel of rank {} copied {} bytes at offset {}, which reach outside the "
                        "region's {} bytes",
                        rank, observe(details[0]), status.number(), region.bytes)};
    case RegionFault::bad_access:
      return {ErrorCode::invalid_usage,
              formatted("a kernel of rank {} used {} bytes at offset {}, which is misaligned or "
                        "outside the region's {} bytes",
                        rank, status.rank(), status.number(), region.bytes)};
    case RegionFault::bad_argument:
      return {ErrorCode::invalid_usage,
              formatted("a kernel of rank {} named rank, signal or lock {}, but the region has {} "
                        "ranks, {} signals and {} locks",
                        rank, status.number(), region.ranks, region.signals, region.locks)};
    case RegionFault::signal:
    case RegionFault::barrier:
    case RegionFault::lock:
    case RegionFault::atomic_lock:
      return {ErrorCode::remote,
              formatted("rank {} waited {} s (RISER_TIMEOUT) for rank {} at {} {} of a region",
                        rank, comm_.timeout_seconds(), status.rank(), name_of_wait(status.fault()),
                        status.number())};
    case RegionFault::own_card:
      return {ErrorCode::invalid_usage,
              formatted("a workgroup of rank {} timed out behind another on its card: {}", rank,
                        kOwnCardCauses)};
    default:
      return reason_for_absence(watchdog_.table(), rank)
          .value_or(
              Error(ErrorCode::remote,
                    formatted("rank {} (process {}) has {} the region", rank,
                              watchdog_.table().status(rank).process.pid,
                              status.fault() == RegionFault::destroyed ? "destroyed" : "left")));
  }
}

}  // namespace riser
