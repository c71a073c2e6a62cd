#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fork.hpp"
#include "base/settings.hpp"
#include "bootstrap/bootstrap.hpp"
#include "comm/planner.hpp"
#include "hip/card.hpp"

namespace riser {

/// One rank of a communicator, behind both APIs.
class Comm {
 public:
  /// Collective. Without a card, the rank is on the host. If it fails, so do the other ranks.
  Comm(const JobId& id, int rank, int size, std::optional<int> card, const Settings& settings,
       const Origin& origin = {});
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm();

  [[nodiscard]] int rank() const { return bootstrap_->rank(); }
  [[nodiscard]] int size() const { return bootstrap_->size(); }

  [[nodiscard]] Dispatcher& dispatcher() const { return *dispatcher_; }

  // What regions and other communicators are built from.
  [[nodiscard]] Bootstrap& bootstrap() const { return *bootstrap_; }
  [[nodiscard]] std::optional<int> card() const { return card_; }
  [[nodiscard]] double timeout_seconds() const { return timeout_seconds_; }
  [[nodiscard]] const PeerTable& peer_table() const { return *peer_table_; }
  /// Counts from 1, for each purpose.
  [[nodiscard]] std::uint32_t next_child_number(const std::string& purpose) {
    return ++children_[purpose];
  }

  /// Whether this is a forked child's copy, which can do nothing and is never freed.
  [[nodiscard]] bool is_inherited() const { return generation_ != fork_generation(); }

  // Any thread may call the rest.

  [[nodiscard]] bool has_failed() const { return is_inherited() || dispatcher_->stopped(); }
  /// The first error that broke this rank.
  [[nodiscard]] std::optional<Error> failure() const;
  /// Ends running and future calls without the peers.
  void abort();
  /// Waits for the calls that have been made, refuses later ones, and tells the peers that this
  /// rank has left. Returns the error that broke it before then.
  std::optional<Error> close();

 private:
  void start(const Settings& settings);

  hip::MemberScope scope_;

  std::optional<int> card_;
  double timeout_seconds_;
  std::uint32_t generation_;
  std::map<std::string, std::uint32_t> children_;
  std::unique_ptr<Bootstrap> bootstrap_;
  std::unique_ptr<PeerTable> peer_table_;
  std::unique_ptr<Dispatcher> dispatcher_;
};

/// Where the NCCL entry points put a new rank: on the current card, or else on the host.
std::optional<int> default_card(const Settings& settings);

/// The HIP device numbers of the cards that can work together: all but integrated GPUs.
std::vector<int> usable_cards();

}  // namespace riser
