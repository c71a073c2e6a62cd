#pragma once

#include <map>

#include "comm/comm.hpp"
#include "ras/watchdog.hpp"
#include "riser/region_view.hpp"
#include "transports/host/host_window.hpp"

namespace riser {

Error bad_index_error(int rank, std::uint64_t position, std::int64_t index, std::uint64_t rows);

/// Ends the waits in a region that need a rank which takes no more part, warns of long ones, and
/// says why the region is broken.
class RegionWatch {
 public:
  /// Collective. The Comm outlives it.
  explicit RegionWatch(const Comm& comm);
  RegionWatch(const RegionWatch&) = delete;
  RegionWatch& operator=(const RegionWatch&) = delete;
  /// For after the rank's last kernel on the region.
  ~RegionWatch();

  /// This rank's, as its kernels see it.
  [[nodiscard]] detail::RegionControl* control() const;
  /// Throws what has broken the region on this rank.
  void check(const detail::RegionTables& region) const;

 private:
  [[nodiscard]] detail::RegionControl& control_of(int rank) const;
  [[nodiscard]] detail::RegionStatus status_of(int rank) const;
  /// Unless it has a status already.
  void set_status(int rank, detail::RegionFault fault) const;
  void tick();
  void warn_of_waits();
  [[nodiscard]] Error explain(int rank, const detail::RegionTables& region) const;

  const Comm& comm_;
  Watchdog& watchdog_;
  std::map<int, HostWindow> windows_;  ///< Only rank 0 has one.
  double warned_seconds_ = 0;          ///< Of the wait that goes on.
  Watchdog::StopWord stop_;
  Watchdog::Subscription ticks_;
};

}  // namespace riser
