#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "riser/region.hpp"

namespace riser {

/// Where a region's pages lie. A pure function of the options, which it checks.
class RegionLayout {
 public:
  RegionLayout(const RegionOptions& options, int ranks);

  /// The fields that follow from the layout, for a rank with this budget.
  [[nodiscard]] detail::RegionTables shape(std::size_t cache_bytes) const;

  [[nodiscard]] const std::vector<std::uint32_t>& page_table() const { return page_table_; }
  [[nodiscard]] std::size_t page_bytes() const { return std::size_t{1} << shape_.page_shift; }
  [[nodiscard]] std::size_t home_bytes(int rank) const {
    return shape_.pages_offset + pages_by_rank_.at(rank) * page_bytes();
  }
  [[nodiscard]] int home_of(std::size_t offset) const;

  /// Equal on two ranks when their layouts are.
  [[nodiscard]] std::string describe() const;

  /// These fail unless the bytes lie inside the region.
  void require_range(std::size_t offset, std::size_t bytes) const;
  [[nodiscard]] std::size_t rows_of(const Table& table) const;

 private:
  detail::RegionTables shape_{};
  std::vector<std::uint32_t> page_table_;
  std::vector<std::size_t> pages_by_rank_;
};

/// The VRAM of one cached page: its data, its masks, its tag and its pins.
constexpr std::size_t frame_cost(std::size_t page_bytes) {
  return page_bytes + (page_bytes / 4 / detail::kWordsPerMask + 2) * sizeof(std::uint64_t);
}

}  // namespace riser
