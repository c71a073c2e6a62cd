// An embedding table whose rows are dealt out to the ranks. Every rank looks up any row, and keeps
// the popular ones in its own VRAM without a line of code about it.
#pragma once

#include <cstdint>
#include <riser/region_access.hpp>

struct Batch {
  static constexpr std::uint32_t kRowBytes = 256;
  static constexpr std::uint32_t kThreads = 256;

  struct Quad {
    float values[4];
  };
  static constexpr std::uint32_t kQuadsPerRow = kRowBytes / sizeof(Quad);

  riser::RegionView table;
  const std::uint32_t* rows;
  std::uint32_t count;
  Quad* output;

  /// Calls `visit(index, offset)` for this thread's share of the quads of the listed rows.
  template <class Visit>
  RISER_DEVICE void for_each_quad(Visit visit) const {
    namespace device = riser::device;
    const std::uint32_t threads = device::group_count() * device::group_size();
    for (std::uint32_t index =
             device::group_index() * device::group_size() + device::thread_index();
         index < count * kQuadsPerRow; index += threads) {
      const auto row = device::load<std::uint32_t>(rows + index / kQuadsPerRow);
      visit(index, std::uint64_t{row} * kRowBytes + index % kQuadsPerRow * sizeof(Quad));
    }
  }
};

RISER_KERNEL(look_up, Batch::kThreads, Batch batch) {
  const riser::RegionAccess table(batch.table);
  batch.for_each_quad([&](std::uint32_t index, std::uint64_t offset) {
    riser::device::store(batch.output + index, table.read<Batch::Quad>(offset));
  });
}

/// Adds one to every value of the listed rows, which no other rank lists.
RISER_KERNEL(train, Batch::kThreads, Batch batch) {
  const riser::RegionAccess table(batch.table);
  batch.for_each_quad([&](std::uint32_t /*index*/, std::uint64_t offset) {
    auto quad = table.read<Batch::Quad>(offset);
    for (float& value : quad.values) value += 1;
    table.write(offset, quad);
  });
}
