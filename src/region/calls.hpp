// A region's host calls, as kernel code. Host ranks run the same code on the CPU.
#pragma once

#include <cstdint>

#include "region/scatter_add.hpp"

namespace riser {

struct RegionCall {
  enum class Kind : std::uint8_t { get, put, add, release, acquire, barrier };

  detail::RegionTables region;
  Kind kind;
  detail::RegionRows rows = {};
  std::uint64_t table_rows = 0;  ///< Every index must be less.
  DataType type = DataType::uint8;
  std::uint8_t element_bytes = 1;
  /// The host uses the buffer between calls.
  bool is_staged = false;

  [[nodiscard]] RISER_DEVICE bool has_bad_index(std::uint64_t position) const {
    return static_cast<std::uint64_t>(rows.index(position)) >= table_rows;
  }
};

/// Each workgroup checks every index, so that none writes if one is bad. That costs little beside
/// the rows, and saves a launch.
RISER_DEVICE bool admit_indices(const RegionCall& call) {
  struct Culprit {
    std::uint64_t position;
  };
  auto& culprit = device::shared<Culprit>();
  device::detail::by_one_thread([&] { return culprit.position = call.rows.count; });
  for (std::uint64_t position = device::thread_index(); position < call.rows.count;
       position += device::group_size()) {
    if (call.has_bad_index(position)) culprit.position = position;
  }
  device::barrier();
  if (culprit.position == call.rows.count) return true;
  if (device::group_index() == 0 && device::thread_index() == 0) {
    detail::record_fault(
        call.region, detail::RegionFault::bad_index, culprit.position,
        {static_cast<std::uint64_t>(call.rows.index(culprit.position)), call.table_rows});
  }
  return false;
}

/// A failure shows in the region's status.
RISER_DEVICE bool run_region_call(const RegionCall& call) {
  using Kind = RegionCall::Kind;
  const detail::RegionSync sync(call.region);
  if (call.kind == Kind::barrier) return sync.barrier();
  if (call.kind == Kind::acquire) {
    sync.acquire();
    return true;
  }
  if (call.kind == Kind::release) return sync.release();

  // A host rank has checked before the call.
  if (call.rows.indices != nullptr && !device::detail::is_host_rank() && !admit_indices(call))
    return false;
  if (call.kind == Kind::add) {
    return ScatterAdd(call.region, call.type, call.element_bytes)
        .run(detail::RegionPieces(call.region, call.rows));
  }

  using Direction = detail::RegionCopy::Direction;
  if (call.is_staged) device::acquire();  // RDNA4 may still cache the buffer as it was.
  detail::RegionCopy(call.region, call.kind == Kind::put ? Direction::put : Direction::get)
      .run(call.rows, device::group_index(), device::group_count());
  if (call.is_staged) device::release();
  return true;
}

}  // namespace riser
