#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/settings.hpp"
#include "bootstrap/bootstrap.hpp"
#include "collectives/repertoire.hpp"
#include "comm/fabric.hpp"
#include "exec/device/device_executor.hpp"
#include "exec/host/host_executor.hpp"
#include "hip/card.hpp"

namespace riser {

/// One rank of a communicator, behind both APIs. It owns the connections, plans and executor.
class Rank {
 public:
  /// How a call would run.
  struct Route {
    Algorithm algorithm;
    std::set<Transport> transports;
  };

  /// Collective. Without a card, the rank is on the host.
  Rank(const JobId& id, int rank, int size, std::optional<int> card, const Settings& settings);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() { scope_.reenter(); }

  [[nodiscard]] int rank() const { return bootstrap_->rank(); }
  [[nodiscard]] int size() const { return bootstrap_->size(); }

  /// Exactly one of these is not null.
  [[nodiscard]] HostExecutor* host_executor() const { return host_.get(); }
  [[nodiscard]] DeviceExecutor* device_executor() const { return device_.get(); }

  /// Checks a call and picks its plan. An empty call needs no job.
  [[nodiscard]] std::optional<Job> prepare(const Call& call) const;
  [[nodiscard]] Route route_of(const Call& call) const;

  // What regions are built from.
  [[nodiscard]] Bootstrap& control_channel() const { return *bootstrap_; }
  [[nodiscard]] std::optional<int> card() const { return card_; }
  [[nodiscard]] double timeout_seconds() const { return timeout_seconds_; }
  [[nodiscard]] const Census& census() const { return *census_; }
  [[nodiscard]] const Fabric& fabric() const { return *fabric_; }
  [[nodiscard]] const KernelModule& kernels() const { return *kernels_; }

  /// The first error that broke this rank. Any thread may ask.
  [[nodiscard]] std::optional<Error> failure() const;
  /// Ends running and future calls without the peers. Any thread may call it.
  void abort();
  /// Has abort() set this word to kStopped, unless it is set already.
  void stop_on_abort(const std::shared_ptr<std::uint64_t>& word);
  static constexpr std::uint64_t kStopped = 1;

 private:
  void connect(std::optional<int> card, const Settings& settings);
  void log_route(const Ring& ring) const;

  hip::MemberScope scope_;
  std::optional<int> card_;
  double timeout_seconds_;
  std::mutex stop_words_mutex_;
  std::vector<std::weak_ptr<std::uint64_t>> stop_words_;
  std::unique_ptr<Bootstrap> bootstrap_;
  std::unique_ptr<Census> census_;
  std::unique_ptr<KernelModule> kernels_;
  std::unique_ptr<Repertoire> repertoire_;
  std::unique_ptr<Fabric> fabric_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<HostExecutor> host_;
  std::unique_ptr<DeviceExecutor> device_;
};

/// Where the NCCL entry points put a new rank: on the current card, or else on the host.
std::optional<int> default_card(const Settings& settings);

}  // namespace riser
