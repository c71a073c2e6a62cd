// Heat diffusion on a grid whose rows are dealt out to the ranks in bands.
//
// No code copies a halo: a rank just reads the row next to its band, wherever that lies. It only
// has to know that its two neighbours have finished the last step, which is what the signals say.
#pragma once

#include <cstdint>
#include <riser/region_access.hpp>

struct Stencil {
  static constexpr std::uint32_t kColumns = 256;
  static constexpr std::uint32_t kRowsPerRank = 16;
  static constexpr std::uint32_t kThreads = 256;

  riser::RegionView grid;
  std::uint32_t steps;

  /// Each row lies twice, for even and odd steps, so that blocked homes give each rank its band.
  static constexpr std::uint64_t offset(std::uint32_t step, std::uint32_t row,
                                        std::uint32_t column) {
    return ((std::uint64_t{row} * 2 + step % 2) * kColumns + column) * sizeof(float);
  }
};

RISER_KERNEL(diffuse, Stencil::kThreads, Stencil stencil) {
  namespace device = riser::device;
  const riser::RegionAccess grid(stencil.grid);
  const std::uint32_t rows = grid.ranks() * Stencil::kRowsPerRank;
  const std::uint32_t above = (grid.rank() + grid.ranks() - 1) % grid.ranks();
  const std::uint32_t below = (grid.rank() + 1) % grid.ranks();

  for (std::uint32_t step = 0; step < stencil.steps; ++step) {
    const auto at = [&](std::uint32_t row, std::uint32_t column) {
      return grid.read<float>(Stencil::offset(step, row % rows, column % Stencil::kColumns));
    };
    for (std::uint32_t cell = device::thread_index();
         cell < Stencil::kRowsPerRank * Stencil::kColumns; cell += device::group_size()) {
      const std::uint32_t row = grid.rank() * Stencil::kRowsPerRank + cell / Stencil::kColumns;
      const std::uint32_t column = cell % Stencil::kColumns;
      const float sum = at(row + rows - 1, column) + at(row + 1, column) +
                        at(row, column + Stencil::kColumns - 1) + at(row, column + 1);
      grid.write(Stencil::offset(step + 1, row, column), sum / 4);
    }
    if (!grid.signal(above, 0, step + 1) || !grid.signal(below, 1, step + 1) ||
        !grid.wait(below, 0, step + 1) || !grid.wait(above, 1, step + 1)) {
      return;
    }
  }
}
