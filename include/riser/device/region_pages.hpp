// Where the parts of a region lie, and how a kernel reports a fault. Not part of the API.
#pragma once

#include <cstddef>
#include <cstdint>

#include "riser/device/bus.hpp"
#include "riser/region_view.hpp"

namespace riser::detail {

/// A byte of a region.
struct RegionPlace {
  std::byte* address;  ///< At its home.
  std::uint32_t home;
  std::uint32_t page;
  std::uint32_t in_page;
};

RISER_DEVICE RegionHome home_of(const RegionTables& region, std::uint32_t rank) {
  return device::load<RegionHome>(region.homes + rank);
}

RISER_DEVICE RegionPlace locate(const RegionTables& region, std::uint64_t offset) {
  const auto page = static_cast<std::uint32_t>(offset >> region.page_shift);
  const auto in_page = static_cast<std::uint32_t>(offset) & ((1U << region.page_shift) - 1);
  const auto entry = device::load<std::uint32_t>(region.pages + page);
  const std::uint32_t home = entry % (1U << kPageHomeBits);
  const std::uint64_t position = entry >> kPageHomeBits;
  return {
      home_of(region, home).base + region.pages_offset + (position << region.page_shift) + in_page,
      home, page, in_page};
}

/// Each rank has words of its own in every rank's inbox. It pushes to those, and polls only its own
/// inbox, so nothing needs an atomic across the bus.
RISER_DEVICE std::uint64_t* inbox_word(const RegionTables& region, std::uint32_t owner,
                                       std::uint32_t writer, std::uint32_t word) {
  return reinterpret_cast<std::uint64_t*>(home_of(region, owner).base +
                                          std::uint64_t{writer} * region.inbox_bytes) +
         word;
}

RISER_DEVICE void tell_all(const RegionTables& region, std::uint32_t word, std::uint64_t value) {
  for (std::uint32_t rank = 0; rank < region.ranks; ++rank)
    device::store_system(inbox_word(region, rank, region.rank, word), value);
}

/// Returns once every released write has landed at these homes. Their round trips overlap.
RISER_DEVICE void read_back_from(const RegionTables& region, std::uint32_t first,
                                 std::uint32_t end) {
  for (std::uint32_t rank = first; rank < end; ++rank)
    device::detail::flush_hdp(home_of(region, rank).hdp_flush);
  for (std::uint32_t rank = first; device::guard(rank < end); ++rank)
    device::load_system(inbox_word(region, rank, region.rank, kBarrierWord));
  device::detail::acquire_card();  // Waits for the loads.
}

/// Keeps the first fault for the host, and so stops every wait on this rank.
RISER_DEVICE void record_fault(const RegionTables& region, RegionFault fault, std::uint32_t rank,
                               std::uint64_t number) {
  if (device::load_system(&region.control->status) == 0)
    device::store_system(&region.control->status, RegionStatus::of(fault, rank, number).word);
}

struct FaultDetails {
  std::uint64_t first;
  std::uint64_t second;
};

/// The same for one thread, with the control's details.
RISER_DEVICE void record_fault(const RegionTables& region, RegionFault fault, std::uint64_t number,
                               FaultDetails details) {
  if (device::load_system(&region.control->status) != 0) return;
  device::store_system(&region.control->details[0], details.first);
  device::store_system(&region.control->details[1], details.second);
  device::detail::drain();
  record_fault(region, fault, 0, number);
}

}  // namespace riser::detail
