#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include <vector>

#include "base/settings.hpp"
#include "bootstrap/bootstrap.hpp"
#include "comm/dispatcher.hpp"
#include "hip/card.hpp"

namespace riser {

/// One rank of a communicator, behind both APIs.
class Rank {
 public:
  /// Collective. Without a card, the rank is on the host.
  Rank(const JobId& id, int rank, int size, std::optional<int> card, const Settings& settings);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() { scope_.reenter(); }

  [[nodiscard]] int rank() const { return bootstrap_->rank(); }
  [[nodiscard]] int size() const { return bootstrap_->size(); }

  [[nodiscard]] Dispatcher& dispatcher() const { return *dispatcher_; }

  // What regions are built from.
  [[nodiscard]] Bootstrap& control_channel() const { return *bootstrap_; }
  [[nodiscard]] std::optional<int> card() const { return card_; }
  [[nodiscard]] double timeout_seconds() const { return timeout_seconds_; }
  [[nodiscard]] const Census& census() const { return *census_; }

  /// The first error that broke this rank. Any thread may ask.
  [[nodiscard]] std::optional<Error> failure() const;
  /// Ends running and future calls without the peers. Any thread may call it.
  void abort();
  /// Has abort() set this word to kStopped, unless it is set already.
  void stop_on_abort(const std::shared_ptr<std::uint64_t>& word);
  static constexpr std::uint64_t kStopped = 1;

 private:
  [[nodiscard]] Journal& journal() const { return *reinterpret_cast<Journal*>(journal_.data()); }

  hip::MemberScope scope_;
  Mapping journal_;
  std::optional<int> card_;
  double timeout_seconds_;
  std::mutex stop_words_mutex_;
  std::vector<std::weak_ptr<std::uint64_t>> stop_words_;
  std::unique_ptr<Bootstrap> bootstrap_;
  std::unique_ptr<Census> census_;
  std::unique_ptr<Dispatcher> dispatcher_;
};

/// Where the NCCL entry points put a new rank: on the current card, or else on the host.
std::optional<int> default_card(const Settings& settings);

}  // namespace riser
