// One coherent range of offsets across all the ranks of a communicator. See docs/regions.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "riser/region_view.hpp"
#include "riser/riser.hpp"

namespace riser {

enum class Homes : std::uint8_t {
  blocked,      ///< Each rank has one run of pages, in rank order.
  interleaved,  ///< Page p is on rank p % size.
  placed,       ///< As RegionOptions::place says.
};

/// All ranks give the same options, except for the budget.
struct RegionOptions {
  std::size_t bytes = 0;
  /// A power of two from 256 to 16 MiB. Zero takes 4096, or more in a region above 4 GiB.
  std::size_t page_bytes = 0;
  Homes homes = Homes::blocked;
  /// The rank for the page that starts at an offset.
  std::function<int(std::size_t offset)> place = nullptr;
  /// The VRAM that this rank's copies of remote pages may take.
  std::size_t cache_bytes = std::size_t{16} << 20;
  std::uint32_t signals = 16;
  std::uint32_t locks = 16;
};

/// Rows of equal size that follow each other in a region.
struct Table {
  std::size_t row_bytes = 0;
  std::size_t offset = 0;
  std::size_t rows = 0;  ///< Zero for as many as fit.
};

class RankRegion;

/// This rank's part in a region, which starts as zeros. Kernels reach it through RegionAccess.
class RISER_EXPORT Region {
 public:
  /// Collective. If it fails on one rank, it fails alike on all.
  Region(Communicator& communicator, const RegionOptions& options);

  Region(Region&& other) noexcept;
  Region& operator=(Region&& other) noexcept;
  /// Waits for this rank's kernels. Its pages stay for as long as other ranks use them.
  ~Region();

  [[nodiscard]] RegionView view() const;
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] std::size_t page_bytes() const;
  [[nodiscard]] int home_of(std::size_t offset) const;

  // On a card these are ordered on `stream`, and can be captured in a graph that the region
  // outlives. Their buffers are those that a collective takes. On a host rank they are complete on
  // return.

  void get(std::size_t offset, Output output, Stream stream = nullptr);
  void put(std::size_t offset, Input input, Stream stream = nullptr);
  /// The buffer has one row for each index. Indices are signed, and have 32 or 64 bits.
  void gather(const Table& table, Input indices, Output output, Stream stream = nullptr);
  /// A row that is named twice gets each byte from either.
  void scatter(const Table& table, Input indices, Input input, Stream stream = nullptr);
  /// Each element's addition is atomic, so rows may be named many times, and by several ranks.
  void scatter_add(const Table& table, Input indices, Input input, Stream stream = nullptr);
  void release(Stream stream = nullptr);
  void acquire(Stream stream = nullptr);
  /// This rank's part in a barrier, which other ranks may meet from the host or in a kernel.
  void enqueue_barrier(Stream stream = nullptr);

  // These follow what `stream` holds, and are complete on return.

  /// Writes from host memory, and releases.
  void write(std::size_t offset, std::span<const std::byte> data, Stream stream = nullptr);
  /// Reads what has been released into host memory.
  void read(std::size_t offset, std::span<std::byte> data, Stream stream = nullptr);
  void barrier(Stream stream = nullptr);

  /// Throws the error that broke the region on this rank, if one has.
  void check() const;

 private:
  [[nodiscard]] RankRegion& self() const;

  std::unique_ptr<RankRegion> region_;
};

}  // namespace riser
