#pragma once

#include <memory>
#include <optional>
#include <set>

#include "base/settings.hpp"
#include "bootstrap/bootstrap.hpp"
#include "collectives/repertoire.hpp"
#include "comm/fabric.hpp"
#include "exec/device/device_executor.hpp"
#include "exec/host/host_executor.hpp"

namespace riser {

/// The part of a rank that moves data: its plans, queues and executor.
class Dispatcher {
 public:
  /// How a call would run.
  struct Route {
    Algorithm algorithm;
    std::set<Transport> transports;
  };

  /// Collective. For a rank on a card, that card is current while this is made and destroyed.
  Dispatcher(Bootstrap& bootstrap, const Census& census, const Settings& settings);

  /// Exactly one of these is not null.
  [[nodiscard]] HostExecutor* host_executor() const { return host_.get(); }
  [[nodiscard]] DeviceExecutor* device_executor() const { return device_.get(); }

  [[nodiscard]] const Fabric& fabric() const { return *fabric_; }
  [[nodiscard]] const KernelModule& kernels() const { return *kernels_; }

  /// Checks a call and picks its plan. An empty call needs no job.
  [[nodiscard]] std::optional<Job> prepare(const Call& call) const;
  [[nodiscard]] Route route_of(const Call& call) const;

 private:
  void log_route(const Ring& ring) const;

  int rank_;
  int ranks_;
  std::unique_ptr<KernelModule> kernels_;
  std::unique_ptr<Repertoire> repertoire_;
  std::unique_ptr<Fabric> fabric_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<HostExecutor> host_;
  std::unique_ptr<DeviceExecutor> device_;
};

}  // namespace riser
