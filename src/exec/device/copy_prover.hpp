#pragma once

#include "exec/device/copy_schedule.hpp"
#include "transports/transport.hpp"

namespace riser {

/// Tests the copy engines by allreduces that take the very schedule of real ones. Dropping it waits
/// for copies that have stalled.
class CopyProver {
 public:
  /// `journal` is that of the rank's tests, as the host sees it.
  CopyProver(const CopySchedule& schedule, Journal& journal, hip::OwnedStream stream)
      : schedule_(schedule), journal_(journal), stream_(std::move(stream)) {}

  /// Collective. Fails on all ranks with the flaw that any has found.
  void prove(const Setup& setup, double timeout_seconds);

 private:
  void run_round(const Setup& setup, std::uint64_t round, double timeout_seconds);

  const CopySchedule& schedule_;
  Journal& journal_;
  hip::OwnedStream stream_;
  hip::OwnedEvent fence_ = hip::create_event();  ///< In case the runtime copies by a kernel.
  std::vector<hip::DeviceMemory> memory_;
  hip::PinnedMemory result_;
};

}  // namespace riser
