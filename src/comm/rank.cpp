#include "comm/rank.hpp"

#include <atomic>

#include "base/error.hpp"
#include "base/log.hpp"
#include "comm/validation.hpp"

namespace riser {

Rank::Rank(const JobId& id, int rank, int size, std::optional<int> card, const Settings& settings)
    : scope_(validated_card(card)), card_(card), timeout_seconds_(settings.timeout_seconds) {
  validate_membership(rank, size);
  journal_ = Mapping::anonymous(Journal::bytes(size));
  bootstrap_ = join_locally(id, rank, size, settings.timeout_seconds);
  census_ = std::make_unique<Census>(*bootstrap_, card, settings);
  dispatcher_ = std::make_unique<Dispatcher>(*bootstrap_, *census_, settings, journal());
  scope_.leave();
}

std::optional<Error> Rank::failure() const {
  if (std::atomic_ref(journal().stop).load(std::memory_order_acquire) == 0) return std::nullopt;
  const auto fault = dispatcher_->fault();
  if (!fault) return aborted_error(rank());
  return fault->kind == FaultKind::mismatch ? mismatch_error(rank(), *fault)
                                            : timeout_error(rank(), *fault, timeout_seconds_);
}

void Rank::stop_on_abort(const std::shared_ptr<std::uint64_t>& word) {
  const std::scoped_lock lock(stop_words_mutex_);
  std::erase_if(stop_words_, [](const auto& known) { return known.expired(); });
  stop_words_.push_back(word);
}

void Rank::abort() {
  const std::scoped_lock lock(stop_words_mutex_);
  for (const auto& known : stop_words_) {
    std::uint64_t running = 0;
    if (const auto word = known.lock())
      std::atomic_ref(*word).compare_exchange_strong(running, kStopped);
  }
  std::atomic_ref(journal().stop).store(1);
}

std::optional<int> default_card(const Settings& settings) {
  if (settings.host_forced || hip::card_count() == 0) return std::nullopt;
  return hip::current_card();
}

}  // namespace riser
