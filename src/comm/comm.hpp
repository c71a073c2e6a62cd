#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/fork.hpp"
#include "base/settings.hpp"
#include "base/shared_words.hpp"
#include "base/usage_marks.hpp"
#include "comm/join.hpp"
#include "comm/planner.hpp"
#include "comm/snapshot_memory.hpp"
#include "exec/executor.hpp"
#include "hip/card.hpp"
#include "topology/profile.hpp"

namespace riser {

class CopyStaging;
class OneSided;

/// One rank of a communicator, behind every API. One on a card must be held by a shared_ptr, since
/// a captured graph keeps it alive.
class Comm : public std::enable_shared_from_this<Comm> {
 public:
  /// Collective. Without a card, the rank is on the host. If it fails, so do the other ranks.
  Comm(const JobId& id, int rank, int size, std::optional<int> card, const Settings& settings,
       const Origin& origin = {});
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] std::optional<int> card() const { return card_; }
  [[nodiscard]] double timeout_seconds() const { return timeout_seconds_; }

  /// Checks a call and plans it, for the executor. The job lasts until the next one is asked for.
  [[nodiscard]] const Job& prepare(const Call& call) {
    // Planning may open a queue, which a forked child must not try.
    if (is_inherited()) throw_failure();
    const Job& job = parts_->planner->prepare(call);
    require_working();
    [[maybe_unused]] static const bool is_marked = (leave_mark(UsageMark::called), true);
    return job;
  }
  [[nodiscard]] Route route_of(const Call& call) const;

  [[nodiscard]] Watchdog& watchdog() const { return *parts_->watchdog; }
  [[nodiscard]] Bootstrap& bootstrap() const { return *parts_->bootstrap; }
  [[nodiscard]] const PeerTable& peer_table() const { return *parts_->peers; }
  /// With the paths that failed among its obstacles.
  [[nodiscard]] const Topology& topology() const { return parts_->topology; }
  /// What a tuning profile for this communicator is keyed by. Empty with several nodes.
  [[nodiscard]] const Hardware& hardware() const { return parts_->hardware; }
  /// For a rank on a card.
  [[nodiscard]] const KernelModule& kernels() const { return *parts_->kernels; }
  [[nodiscard]] const Transports& transports() const { return parts_->transports; }
  [[nodiscard]] Planner& planner() const { return *parts_->planner; }
  [[nodiscard]] Executor& executor() const { return *parts_->executor; }
  [[nodiscard]] SnapshotMemory& snapshot_memory() const { return parts_->snapshot_memory; }
  [[nodiscard]] bool has_copy_engines() const { return parts_->staging != nullptr; }
  [[nodiscard]] std::size_t vram_bytes() const;
  /// A host rank's Send of up to so many bytes is one chunk.
  [[nodiscard]] std::uint32_t message_chunk_bytes() const {
    return parts_->planner->layout().pair_chunk_bytes();
  }

  /// Counts from 1, for each purpose.
  [[nodiscard]] std::uint32_t next_child_number(const std::string& purpose) {
    return ++children_[purpose];
  }

  /// Whether this is a forked child's copy, which can do nothing and is never freed.
  [[nodiscard]] bool is_inherited() const { return generation_ != fork_generation(); }

  // Any thread may call the rest.

  [[nodiscard]] bool has_failed() const { return is_inherited() || observe(journal_->stop) != 0; }
  /// The first error that broke this rank.
  [[nodiscard]] std::optional<Error> failure() const;
  /// Throws that error, if there is one.
  void require_working() const {
    if (has_failed()) throw_failure();
  }

  /// Ends running and future calls without the peers.
  void abort();

  /// As abort(), and later calls are refused as revoked, whatever broke the rank before.
  void revoke();
  [[nodiscard]] bool is_revoked() const { return is_revoked_; }

  /// Made at its first use.
  [[nodiscard]] OneSided& one_sided();

  /// Waits for every call so far to end, in success or failure.
  void await_calls() const;
  /// Waits for the calls that have been made, refuses later ones, and tells the peers that this
  /// rank has left. Returns the error that broke it before then.
  std::optional<Error> close();

 private:
  /// In the order in which they start. Each may use those before it.
  struct Parts {
    std::shared_ptr<Watchdog> watchdog;  ///< It holds the status table, and so the journal.
    std::unique_ptr<Bootstrap> bootstrap;
    std::unique_ptr<PeerTable> peers;
    hip::Registration pinned_journal;
    std::unique_ptr<KernelModule> kernels;
    Topology topology;
    Hardware hardware;
    Transports transports;
    std::shared_ptr<CopyStaging> staging;  ///< Null without copy engines.
    std::unique_ptr<Planner> planner;
    std::unique_ptr<Executor> executor;
    std::shared_ptr<void> loan_revocation;
    SnapshotMemory snapshot_memory;
    std::mutex one_sided_mutex;
    std::shared_ptr<OneSided> one_sided;
  };

  void start(const Settings& own_settings, const Origin& origin);
  [[nodiscard]] std::shared_ptr<OneSided> one_sided_if_made() const;
  Profile set_up_transports(const Setup& setup, const Origin& origin);
  void start_host_executor(const Setup& setup, std::span<const ccnuma::Windows> windows);
  void start_device_executor(const Setup& setup, std::uint64_t number);
  void log_routes(const Ring& ring, const Profile& tuned) const;
  /// Waits for every call so far, and for the network to take its messages.
  void finish() const;
  [[noreturn]] void throw_failure() const;

  hip::MemberScope scope_;
  int rank_;
  int size_;
  std::optional<int> card_;
  double timeout_seconds_;
  bool mixes_graphs_;
  std::uint32_t generation_;
  std::atomic<bool> is_revoked_ = false;
  Journal* journal_ = nullptr;
  std::map<std::string, std::uint32_t> children_;
  std::unique_ptr<Parts> parts_ = std::make_unique<Parts>();
};

/// Where the NCCL entry points put a new rank: on the current card, or else on the host.
std::optional<int> default_card(const Settings& settings);

/// The HIP device numbers of the cards that can work together: all but integrated GPUs.
std::vector<int> usable_cards();

}  // namespace riser
