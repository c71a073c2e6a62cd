// A region's host calls, as kernel code. Host ranks run the same code on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "riser/region_access.hpp"

namespace riser {

inline constexpr std::uint32_t kRegionCallThreads = 256;

struct RegionCall {
  enum class Kind : std::uint8_t { read, write, barrier };

  RegionView view;
  std::byte* buffer;
  std::uint64_t offset;
  std::uint64_t bytes;
  Kind kind;
};

template <class T>
RISER_DEVICE void copy_words(const RegionAccess& region, const RegionCall& call,
                             std::uint64_t begin, std::uint64_t end) {
  const std::uint64_t thread =
      device::group_index() * device::group_size() + device::thread_index();
  const std::uint64_t stride = sizeof(T) * device::group_count() * device::group_size();
  for (std::uint64_t at = begin + thread * sizeof(T); at < end; at += stride) {
    if (call.kind == RegionCall::Kind::read) {
      device::store(call.buffer + at, region.read<T>(call.offset + at));
    } else {
      region.write(call.offset + at, device::load<T>(call.buffer + at));
    }
  }
}

/// A failure shows in the region's status.
RISER_DEVICE bool run_region_call(const RegionCall& call) {
  const RegionAccess region(call.view);
  if (call.kind == RegionCall::Kind::barrier) return region.barrier();

  device::acquire();  // RDNA4 may still cache the buffer as the last call left it.
  constexpr std::uint64_t kWide = sizeof(device::Pack);
  const std::uint64_t wide_bytes = call.offset % kWide == 0 ? call.bytes - call.bytes % kWide : 0;
  copy_words<device::Pack>(region, call, 0, wide_bytes);
  copy_words<std::uint32_t>(region, call, wide_bytes, call.bytes);
  if (call.kind == RegionCall::Kind::write) return region.release();
  device::release();
  return true;
}

}  // namespace riser
