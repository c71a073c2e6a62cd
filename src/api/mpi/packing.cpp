#include "api/mpi/packing.hpp"

#include <array>
#include <climits>
#include <cstring>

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

void convert(bool packs, const Elements& elements, std::byte* bytes) {
  if (elements.bytes() == 0) return;
  if (!elements.layout.dense) return convert_by_mpi(packs, elements, bytes);
  std::memcpy(packs ? bytes : elements.address, packs ? elements.address : bytes, elements.bytes());
}

}  // namespace

void pack(const Elements& elements, std::byte* bytes) { convert(true, elements, bytes); }

void unpack(const std::byte* bytes, const Elements& elements) {
  convert(false, elements, const_cast<std::byte*>(bytes));
}

void copy(const Elements& source, const Elements& target) {
  if (source.address == target.address && source.type == target.type) return;
  if (target.layout.dense) return pack(source, target.address);
  Packer packer;
  unpack(packer.bytes_of(source), target);
}

[[gnu::noinline]] std::byte* Packer::allocate(const Elements& elements) {
  return memory_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(elements.bytes())).get();
}

const std::byte* Packer::bytes_of(const Elements& elements, bool apart) {
  if ((elements.layout.dense && !apart) || elements.bytes() == 0) return elements.address;
  std::byte* bytes = allocate(elements);
  pack(elements, bytes);
  return bytes;
}

std::byte* Packer::room_for(const Elements& elements, bool apart) {
  if ((elements.layout.dense && !apart) || elements.bytes() == 0) return elements.address;
  std::byte* bytes = allocate(elements);
  to_unpack_.emplace_back(bytes, elements);
  return bytes;
}

void Packer::finish() {
  if (memory_.empty()) return;
  for (const auto& [bytes, elements] : to_unpack_) unpack(bytes, elements);
  to_unpack_.clear();
  memory_.clear();
}

}  // namespace riser::mpi
