#include "comm/comm.hpp"

#include <tuple>

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "base/log.hpp"
#include "base/usage_marks.hpp"
#include "bootstrap/hello.hpp"
#include "comm/validation.hpp"
#include "exec/device/copy_staging.hpp"
#include "one_sided/one_sided.hpp"
#include "ras/watchdog.hpp"
#include "topology/discovery.hpp"
#include "topology/ipc_mode.hpp"
#include "transports/p2p/p2p_transport.hpp"

namespace riser {
namespace {

/// HIP starts at its first call, which usually comes long before a communicator.
[[gnu::constructor]] void on_load() { avoid_legacy_ipc(); }

void announce_version() {
  struct Announced : std::atomic_flag {};
  if (process_wide<Announced>().test_and_set()) return;
  log(LogLevel::version, "Riser {}", library_version());
  leave_mark(UsageMark::loaded);
}

}  // namespace

Comm::Comm(const JobId& id, int rank, int size, std::optional<int> card, const Settings& settings,
           const Origin& origin) try
    : scope_(validated_card(card)),
      rank_(rank),
      size_(size),
      card_(card),
      timeout_seconds_(settings.timeout_seconds),
      mixes_graphs_(settings.graph_mixing),
      generation_(fork_generation()) {
  announce_version();
  validate_membership(rank, size);
  JoinedRank joined = join_job(
      id, {rank, size, settings.timeout_seconds, card ? hip::pci_address(*card) : "host", origin});
  parts_->watchdog = std::move(joined.watchdog);
  parts_->bootstrap = std::move(joined.bootstrap);
  journal_ = &watchdog().journal();
  try {
    start(settings, origin);
    watchdog().start_running({[this] { return parts_->planner->program().fault_in(*journal_); },
                              [this] { return executor().backlog(); }});
  } catch (const std::exception&) {
    watchdog().fail(current_error());
    throw;
  }
  scope_.leave();
} catch (const std::exception&) {
  // For a rank that never entered the status table, this is all that the others hear.
  cancel_join(id, rank, origin.caller, current_error());
}

Comm::~Comm() {
  if (is_inherited()) {
    // The threads, mappings and cards that these would release are the parent's.
    std::ignore = parts_.release();
    return;
  }
  const DefaultFloatMode mode;
  scope_.reenter();
  try {
    close();
  } catch (const std::exception&) {
    watchdog().leave();
  }
}

Route Comm::route_of(const Call& call) const {
  auto [route, job] = parts_->planner->route_of(call);
  if (executor().has_copies_for(job)) {
    route.algorithm = copy_engine_algorithm(size_);
    route.protocol = Protocol::simple;
    route.codec = Codec::none;
    route.transports = {TransportKind::host};
  }
  return route;
}

std::size_t Comm::vram_bytes() const {
  return transports().get<P2pTransport>().vram_bytes() + executor().vram_bytes();
}

std::optional<Error> Comm::failure() const {
  if (is_inherited()) {
    return Error(ErrorCode::invalid_usage,
                 "the communicator belongs to the process that this one was forked from");
  }
  if (is_revoked_ && has_failed())
    return Error(ErrorCode::invalid_usage,
                 formatted("the communicator of rank {} was revoked", rank_));
  return watchdog().failure();
}

void Comm::throw_failure() const { throw Error(failure().value()); }

void Comm::abort() {
  if (is_inherited()) return;
  watchdog().abort();
  if (const auto one_sided = one_sided_if_made()) one_sided->targets().close();
}

void Comm::revoke() {
  is_revoked_ = true;
  abort();
  executor().stop_replays();
}

OneSided& Comm::one_sided() {
  if (is_inherited()) throw_failure();
  const std::scoped_lock lock(parts_->one_sided_mutex);
  if (!parts_->one_sided) {
    parts_->one_sided = std::make_shared<OneSided>(
        watchdog(),
        OneSidedLauncher::Options{rank_, size_, card_, parts_->kernels.get(), mixes_graphs_,
                                  [this] { return shared_from_this(); }},
        timeout_seconds_);
  }
  return *parts_->one_sided;
}

void Comm::await_calls() const {
  // A host rank's calls are its caller's to wait for.
  if (!executor().runs_on_caller()) executor().wait();
  if (const auto one_sided = one_sided_if_made()) one_sided->finish();
}

std::shared_ptr<OneSided> Comm::one_sided_if_made() const {
  const std::scoped_lock lock(parts_->one_sided_mutex);
  return parts_->one_sided;
}

void Comm::finish() const {
  await_calls();
  ccnuma::ProgressHook* progress = transports().progress();
  Timeout timeout(timeout_seconds_);
  if (const auto peer = progress != nullptr ? progress->drain(timeout) : std::nullopt) {
    fail(ErrorCode::remote,
         "rank {} waited {} s (RISER_TIMEOUT) for rank {} to take its last messages", rank_,
         timeout_seconds_, *peer);
  }
}

std::optional<Error> Comm::close() {
  if (is_inherited()) return failure();
  try {
    if (!failure()) finish();
  } catch (const Error& error) {
    watchdog().fail(error);
  }
  std::optional<Error> outcome = watchdog().check_now();
  watchdog().leave();
  executor().stop_replays();
  if (const auto one_sided = one_sided_if_made()) one_sided->targets().close();
  return outcome;
}

std::optional<int> default_card(const Settings& settings) {
  if (settings.host_forced || hip::card_count() == 0) return std::nullopt;
  return hip::current_card();
}

std::vector<int> usable_cards() {
  std::vector<int> cards;
  for (int card = 0; card < hip::card_count(); ++card) {
    // HSA_OVERRIDE_GFX_VERSION hides an integrated GPU's architecture from the runtime.
    const Part* known = Discovery::here().find_gpu(hip::pci_address(card));
    if (!is_integrated(hip::architecture(card)) &&
        (known == nullptr || known->ignored != kIntegrated))
      cards.push_back(card);
  }
  return cards;
}

}  // namespace riser
