#include "api/mpi/packing.hpp"

#include <array>
#include <climits>
#include <cstring>
#include <memory>
#include <mutex>

#include "base/error.hpp"

namespace riser::mpi {
namespace {

void check_packing(int result, const Elements& elements) {
  if (result != MPI_SUCCESS)
    fail(ErrorCode::internal, "MPI cannot pack or unpack {} bytes of a datatype", elements.bytes());
}

/// MPI_Pack counts bytes in an int, but a message to oneself does not.
void convert_huge_element(bool packs, const Elements& element, std::byte* bytes) {
  constexpr int kPiece = 1 << 30;
  const auto pieces = static_cast<int>(element.bytes() / kPiece);
  const std::array lengths{pieces, static_cast<int>(element.bytes() % kPiece)};
  const std::array<MPI_Aint, 2> offsets{0, MPI_Aint{pieces} * kPiece};
  std::array<MPI_Datatype, 2> parts{MPI_DATATYPE_NULL, MPI_PACKED};
  MPI_Datatype packed = MPI_DATATYPE_NULL;
  check(PMPI_Type_contiguous(kPiece, MPI_PACKED, parts.data()));
  check(PMPI_Type_create_struct(2, lengths.data(), offsets.data(), parts.data(), &packed));
  check(PMPI_Type_commit(&packed));
  const PrivateTag tag;
  const int result =
      PMPI_Sendrecv(packs ? element.address : bytes, 1, packs ? element.type : packed, 0, tag.get(),
                    packs ? bytes : element.address, 1, packs ? packed : element.type, 0, tag.get(),
                    quiet_communicator(), MPI_STATUS_IGNORE);
  for (MPI_Datatype* type : {parts.data(), &packed}) RISER_MPI_LIBRARY(MPI_Type_free)(type);
  check_packing(result, element);
}

[[gnu::noinline]] void convert_by_mpi(bool packs, const Elements& elements, std::byte* bytes) {
  const MPI_Count most = std::max<MPI_Count>(INT_MAX / elements.layout.size, 1);
  for (MPI_Count first = 0; first < elements.count; first += most) {
    const Elements part = elements.part(first, std::min(most, elements.count - first));
    std::byte* packed = bytes + first * elements.layout.size;
    if (part.bytes() > INT_MAX) {
      convert_huge_element(packs, part, packed);
      continue;
    }
    const auto size = static_cast<int>(part.bytes());
    const auto count = static_cast<int>(part.count);
    MPI_Comm comm = quiet_communicator();
    int position = 0;
    check_packing(packs
                      ? PMPI_Pack(part.address, count, part.type, packed, size, &position, comm)
                      : PMPI_Unpack(packed, size, &position, part.address, count, part.type, comm),
                  part);
    if (position != size)
      fail(ErrorCode::internal, "MPI packs {} bytes of data into {}", size, position);
  }
}

/// MPI_Pack would take several times as long as the rest of a reduction.
[[gnu::noinline]] void copy_pairs(const std::byte* source, MPI_Count source_stride,
                                  std::byte* target, MPI_Count target_stride, MPI_Count count) {
  for (MPI_Count index = 0; index < count; ++index)
    std::memcpy(target + index * target_stride, source + index * source_stride, kPairBytes);
}

void convert(bool packs, const Elements& elements, std::byte* bytes) {
  const auto& [address, count, type, layout, side] = elements;
  if (elements.bytes() == 0) return;
  if (layout.dense)
    return void(std::memcpy(packs ? bytes : address, packs ? address : bytes, elements.bytes()));
  if (!layout.is_padded_pair) return convert_by_mpi(packs, elements, bytes);
  if (packs) return copy_pairs(address, layout.extent, bytes, kPairBytes, count);
  copy_pairs(bytes, kPairBytes, address, layout.extent, count);
}

/// Open MPI's gather from oneself takes one pass if the types are equal, and makes no progress.
bool copy_in_one_pass([[maybe_unused]] const Elements& source,
                      [[maybe_unused]] const Elements& target) {
#if defined(OPEN_MPI)
  // A communicator takes one collective at a time.
  static std::mutex mutex;
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock || source.type != target.type || source.count > INT_MAX ||
      source.address == target.address)
    return false;
  const auto count = static_cast<int>(source.count);
  check_packing(RISER_MPI_LIBRARY(MPI_Gather)(source.address, count, source.type, target.address,
                                              count, target.type, 0, quiet_communicator()),
                source);
  return true;
#else
  return false;
#endif
}

[[gnu::noinline]] void copy_gapped(const Elements& source, const Elements& target) {
  if (copy_in_one_pass(source, target)) return;
  const auto bytes = std::make_unique_for_overwrite<std::byte[]>(source.bytes());
  pack(source, bytes.get());
  unpack(bytes.get(), target);
}

}  // namespace

void pack(const Elements& elements, std::byte* bytes) { convert(true, elements, bytes); }

void unpack(const std::byte* bytes, const Elements& elements) {
  convert(false, elements, const_cast<std::byte*>(bytes));
}

void copy(const Elements& source, const Elements& target) {
  if (target.layout.dense) return pack(source, target.address);
  if (source.layout.dense) return unpack(source.address, target);
  if (!source.layout.is_padded_pair || !target.layout.is_padded_pair)
    return copy_gapped(source, target);
  copy_pairs(source.address, source.layout.extent, target.address, target.layout.extent,
             source.count);
}

}  // namespace riser::mpi
