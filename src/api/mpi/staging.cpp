#include "api/mpi/staging.hpp"

#include <climits>
#include <vector>

#include "api/mpi/cards.hpp"
#include "base/error.hpp"

namespace riser::mpi {
namespace {

/// Bytes from `begin` to `end`, as offsets from an address.
struct Run {
  MPI_Count begin;
  MPI_Count end;
};

/// From the lowest byte of these blocks to the highest. An extent may be negative.
Run hull_of(const Operand& operand, int blocks) {
  const Layout& layout = operand.layout;
  const MPI_Count last = (blocks * operand.count - 1) * layout.extent;
  return {layout.first + std::min<MPI_Count>(last, 0),
          layout.first + layout.reach + std::max<MPI_Count>(last, 0)};
}

/// Where one element has data, found by unpacking ones over zeros.
std::vector<Run> runs_of_element(const Operand& operand, MPI_Comm comm) {
  const Layout& layout = operand.layout;
  if (layout.size == layout.reach) return {{layout.first, layout.first + layout.reach}};
  if (layout.size > INT_MAX) {
    fail(ErrorCode::invalid_argument,
         "a datatype with gaps has {} bytes, but on a card it can have at most {}", layout.size,
         INT_MAX);
  }
  const std::vector<char> ones(layout.size, 1);
  std::vector<char> mask(layout.reach, 0);
  int position = 0;
  check(PMPI_Unpack(ones.data(), static_cast<int>(layout.size), &position,
                    displaced(mask.data(), -layout.first), 1, operand.type, comm));
  std::vector<Run> runs;
  for (auto end = mask.begin(); end != mask.end();) {
    const auto begin = std::find(end, mask.end(), 1);
    end = std::find(begin, mask.end(), 0);
    if (begin != end)
      runs.push_back({layout.first + (begin - mask.begin()), layout.first + (end - mask.begin())});
  }
  return runs;
}

}  // namespace

void HostStaging::fetch() {
  const Run hull = hull_of(operand_, operand_.blocks());
  const std::byte* lowest = displaced(operand_.address, hull.begin);
  const std::size_t misalignment =
      reinterpret_cast<std::uintptr_t>(lowest) % alignof(std::max_align_t);
  memory_ = std::make_unique_for_overwrite<std::byte[]>(misalignment + hull.end - hull.begin);
  if (operand_.blocks_read != 0) {
    const CardWork work(*operand_.card);
    work.start_copy(&memory_[misalignment], lowest, hull.end - hull.begin);
    work.finish();
  }
  original_ = operand_.address;
  operand_.address = displaced(&memory_[misalignment], -hull.begin);
}

void HostStaging::store(MPI_Comm comm) const {
  if (operand_.blocks_written == 0) return;
  const Layout& layout = operand_.layout;
  const bool gapless = layout.size == layout.reach && layout.size == layout.extent;
  const std::vector<Run> runs = gapless ? std::vector{hull_of(operand_, operand_.blocks_written)}
                                        : runs_of_element(operand_, comm);
  const MPI_Count elements = gapless ? 1 : operand_.blocks_written * operand_.count;

  const CardWork work(*operand_.card);
  for (MPI_Count element = 0; element < elements; ++element) {
    for (const Run& run : runs) {
      const MPI_Count offset = element * layout.extent + run.begin;
      work.start_copy(displaced(original_, offset), displaced(operand_.address, offset),
                      run.end - run.begin);
    }
  }
  work.finish();
}

void PackedBlocks::convert(bool packs, MPI_Comm comm) const {
  const auto bytes = static_cast<int>(operand_.block_bytes());
  const auto count = static_cast<int>(operand_.count);
  for (int index = 0; index < count_; ++index) {
    std::byte* packed = &memory_[index * operand_.block_bytes()];
    std::byte* spread = operand_.block(first_ + index);
    int position = 0;
    check(packs ? PMPI_Pack(spread, count, operand_.type, packed, bytes, &position, comm)
                : PMPI_Unpack(packed, bytes, &position, spread, count, operand_.type, comm));
    if (position != bytes)
      fail(ErrorCode::internal, "MPI packs {} bytes of data into {}", bytes, position);
  }
}

}  // namespace riser::mpi
