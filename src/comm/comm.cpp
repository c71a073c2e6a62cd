#include "comm/comm.hpp"

#include <tuple>

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "comm/validation.hpp"
#include "topology/discovery.hpp"
#include "ras/watchdog.hpp"

namespace riser {

Comm::Comm(const JobId& id, int rank, int size, std::optional<int> card, const Settings& settings,
           const Origin& origin) try
    : scope_(validated_card(card)),
      card_(card),
      timeout_seconds_(settings.timeout_seconds),
      generation_(fork_generation()) {
  validate_membership(rank, size);
  bootstrap_ = join_job(
      id, {rank, size, settings.timeout_seconds, card ? hip::pci_address(*card) : "host", origin});
  try {
    start(settings);
  } catch (const std::exception&) {
    bootstrap_->watchdog().fail(current_error());
    throw;
  }
  scope_.leave();
} catch (const std::exception&) {
  // For a rank that never had a status, this is all that the others hear.
  cancel_join(id, rank, origin.caller, current_error());
}

void Comm::start(const Settings& settings) {
  peer_table_ = std::make_unique<PeerTable>(*bootstrap_, card_, settings);
  dispatcher_ = std::make_unique<Dispatcher>(*bootstrap_, *peer_table_, settings,
                                             bootstrap_->watchdog().journal());
  bootstrap_->watchdog().start_running(
      {[this] { return dispatcher_->fault(); }, [this] { return dispatcher_->backlog(); }});
}

Comm::~Comm() {
  if (is_inherited()) {
    // The threads, mappings and cards that these would release are the parent's.
    std::ignore = dispatcher_.release();
    std::ignore = bootstrap_.release();
    return;
  }
  const DefaultFloatMode mode;
  scope_.reenter();
  try {
    close();
  } catch (const std::exception&) {
    bootstrap_->watchdog().leave();
  }
}

std::optional<Error> Comm::failure() const {
  if (is_inherited()) {
    return Error(ErrorCode::invalid_usage,
                 "the communicator belongs to the process that this one was forked from");
  }
  return bootstrap_->watchdog().failure();
}

void Comm::abort() {
  if (!is_inherited()) bootstrap_->watchdog().abort();
}

std::optional<Error> Comm::close() {
  if (is_inherited()) return failure();
  Watchdog& watchdog = bootstrap_->watchdog();
  try {
    if (!failure()) dispatcher_->finish();
  } catch (const Error& error) {
    watchdog.fail(error);
  }
  std::optional<Error> outcome = watchdog.examine();
  watchdog.leave();
  if (DeviceExecutor* executor = dispatcher_->device_executor()) executor->stop_replays();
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
