#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/settings.hpp"
#include "collectives/algorithm.hpp"
#include "exec/device/copy_schedule.hpp"
#include "transports/host/host_window.hpp"
#include "transports/transport.hpp"

namespace riser {

/// The least allreduce that goes by copy engines among so many cards in one node: the setting's, or
/// else the one that `riser tune` measured, unless other settings rule that out.
std::optional<std::uint64_t> copy_engine_threshold(const TopoGraph& topo, const Settings& settings,
                                                   std::optional<std::uint64_t> tuned);

/// The algorithm that they follow.
Algorithm copy_engine_algorithm(int cards);

/// The memory through which a communicator's copy engines run large allreduces, and their schedule.
class CopyStaging {
 public:
  /// Collective, with the rank's card current. If memory is refused or the engines fail their test
  /// on any rank, all get null, and rank 0 warns.
  static std::shared_ptr<CopyStaging> start(const Setup& setup, std::uint64_t from_bytes,
                                            const Program& program, hip::OwnedStream stream);

  [[nodiscard]] const CopySchedule& schedule() const { return *schedule_; }

 private:
  void allocate(const Setup& setup, std::uint64_t from_bytes, const Program& program);

  std::map<int, HostWindow> windows_;
  std::vector<hip::Registration> peer_journals_;
  std::unique_ptr<CopySchedule> schedule_;
};

}  // namespace riser
