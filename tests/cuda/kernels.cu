// Riser's kernels, unchanged, and the two with which the bridge copies and fills.
#include "riser/device.hpp"

// Under __HIP__ the source marks functions and loops for a device, in words that nvcc mostly
// shares. AMD's own instructions stay out, as they are under __HIP_DEVICE_COMPILE__.
#define __HIP__ 1
#define _Float16 __half
#define __builtin_popcount(bits) __popc(bits)
#define __builtin_popcountll(bits) __popcll(bits)
#define __builtin_ctz(bits) (__ffs(bits) - 1)
#define __builtin_ctzll(bits) (__ffsll(bits) - 1)

#include "kernels/kernels.cpp"

namespace {

using namespace riser::device;

RISER_DEVICE std::size_t grid_index() { return group_index() * group_size() + thread_index(); }
RISER_DEVICE std::size_t grid_size() { return group_count() * group_size(); }

}  // namespace

RISER_KERNEL(bridge_copy, 256, std::byte* target, const std::byte* source, std::size_t bytes) {
  const std::size_t packs_end = bytes - bytes % sizeof(Pack);
  for (auto at = grid_index() * sizeof(Pack); at < packs_end; at += grid_size() * sizeof(Pack))
    store(target + at, load<Pack>(source + at));
  if (const auto at = packs_end + grid_index(); at < bytes)
    store(target + at, load<std::byte>(source + at));
}

RISER_KERNEL(bridge_fill, 256, std::byte* target, std::byte value, std::size_t bytes) {
  for (auto at = grid_index(); at < bytes; at += grid_size()) store(target + at, value);
}
