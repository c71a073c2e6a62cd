#pragma once

#include <memory>
#include <optional>
#include <set>

#include "base/settings.hpp"
#include "base/shared_words.hpp"
#include "bootstrap/bootstrap.hpp"
#include "collectives/selector.hpp"
#include "transports/p2p/p2p_transport.hpp"
#include "comm/snapshot_memory.hpp"
#include "comm/validation.hpp"
#include "exec/device/device_executor.hpp"
#include "exec/host/host_executor.hpp"
#include "topology/profile.hpp"
#include "ras/watchdog.hpp"

namespace riser {

class CopyStaging;
class Gateway;
class ChannelLayout;

/// The part of a rank that moves data: its plans, queues and executor.
class Dispatcher {
 public:
  /// How a call would run, if it were eager and alone.
  struct Route {
    Algorithm algorithm;
    Protocol protocol;
    int channels;
    std::set<TransportKind> transports;
    double modelled_seconds;
  };

  /// Collective. For a rank on a card, that card is current while this is made and destroyed.
  /// The journal outlives it, and has whole pages to itself, since a card pins them.
  Dispatcher(Bootstrap& bootstrap, const PeerTable& peer_table, const Settings& settings,
             Journal& journal);
  ~Dispatcher();

  /// Exactly one of these is not null.
  [[nodiscard]] HostExecutor* host_executor() const { return host_.get(); }
  [[nodiscard]] DeviceExecutor* device_executor() const { return device_.get(); }

  [[nodiscard]] const Fabric& fabric() const { return *fabric_; }
  [[nodiscard]] const KernelModule& kernels() const { return *kernels_; }
  [[nodiscard]] SnapshotMemory& snapshot_memory() { return snapshot_memory_; }
  [[nodiscard]] std::size_t vram_bytes() const;
  /// What a tuning profile for this communicator is keyed by. Empty with several nodes.
  [[nodiscard]] const Hardware& hardware() const { return hardware_; }

  /// Checks a call and picks its plan. The job lasts until the next one is asked for.
  [[nodiscard]] const Job& prepare(const Call& call);
  [[nodiscard]] Route route_of(const Call& call) const;

  /// Waits for every call so far, and for the network to take its messages.
  void finish() const;
  [[nodiscard]] bool stopped() const { return observe(journal_.stop) != 0; }
  /// What the executor itself found wrong, if it is the one that stopped the journal. Any thread
  /// may ask.
  [[nodiscard]] std::optional<Finding> fault() const { return program_->fault_in(journal_); }
  /// Any thread may ask.
  [[nodiscard]] Backlog backlog() const {
    return device_ ? device_->backlog() : Backlog{.is_in_order = host_->has_blocking_caller()};
  }

 private:
  [[nodiscard]] Program::Method method_for(const Call& call,
                                           const AlgorithmSelector::Choice& choice) const;
  void start_host_executor(const PeerTable& peer_table, Watchdog& watchdog);
  void plan(const Call& call);
  void open_queues_of(std::size_t plan);
  void log_route(const Ring& ring, bool tuned) const;

  int rank_;
  int ranks_;
  double timeout_seconds_;
  Journal& journal_;
  std::unique_ptr<ChannelLayout> layout_;
  bool all_through_host_ = false;
  Hardware hardware_;
  std::vector<QueueId> queues_;
  hip::Registration pinned_journal_;
  std::unique_ptr<KernelModule> kernels_;
  std::unique_ptr<AlgorithmSelector> selector_;
  std::unique_ptr<Fabric> fabric_;
  std::unique_ptr<Gateway> gateway_;      ///< Null with one node.
  std::shared_ptr<CopyStaging> staging_;  ///< Null without copy engines.
  std::unique_ptr<Program> program_;
  std::unique_ptr<HostExecutor> host_;
  Watchdog::StopWord revocation_;
  std::unique_ptr<DeviceExecutor> device_;
  SnapshotMemory snapshot_memory_;
  std::set<std::size_t> opened_plans_;
  std::optional<Call> last_call_;
  Extents last_extents_{};
  Job last_job_{};
};

}  // namespace riser
