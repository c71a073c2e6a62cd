// Reads the blocks of an uneven call from its arguments, at a fraction of an Exchange's cost.
#pragma once

#include "api/mpi/exchange.hpp"
#include "api/mpi/host_addresses.hpp"
#include "api/mpi/packing.hpp"
#include "api/mpi/type_signature.hpp"

namespace riser::mpi {

struct Block {
  std::byte* address = nullptr;
  std::uint64_t bytes = 0;
  Content content = Content::any;
  /// Unless it is dense. They last until the reader finds another block.
  const Elements* gapped = nullptr;

  [[nodiscard]] Elements elements() const {
    return gapped != nullptr ? *gapped : plain_bytes(address, static_cast<MPI_Count>(bytes));
  }
};

/// For a count and for an element's size, so that their product cannot overflow.
inline constexpr MPI_Count kMostReadCount = INT32_MAX;

/// The datatype that a buffer's blocks last had.
struct BlockType {
  /// Says whether it is valid.
  bool take(MPI_Datatype type) { return (type == dense.type && !other) || take_new(type); }

  DenseElement dense{MPI_BYTE, 1, Content::any};
  std::optional<Elements> other;  ///< In its place, with the last block's address and count.

 private:
  [[gnu::noinline]] bool take_new(MPI_Datatype type) {
    other.reset();
    if (const std::optional<DenseElement> found = find_dense(type)) {
      dense = *found;
      return true;
    }
    Layout& layout = other.emplace(Elements{nullptr, 0, type, {}}).layout;
    return find_layout(type, layout) && layout.size <= kMostReadCount;
  }
};

/// Of one buffer, which has a block for each rank if `Split`, and a type for each if `HasTypes`.
/// Where it refuses something, an Exchange finds out whether MPI would too.
template <bool Split, bool HasTypes>
class BlockReader {
 public:
  BlockReader(const Buffer& buffer, BlockType& type) : buffer_(buffer), type_(type) {}

  /// For a buffer that this rank does not ignore. Says whether its blocks may be asked for.
  [[nodiscard]] bool open() const {
    if (buffer_.address == MPI_IN_PLACE || (Split && !buffer_.lists->is_whole())) return false;
    return HasTypes || type_.take(buffer_.type);
  }

  /// Says whether the block for this rank is valid.
  bool find(int rank, Block& block) {
    const Lists* lists = buffer_.lists;
    const MPI_Count count = Split ? lists->counts[rank] : buffer_.count;
    block = {};
    if (count == 0) return true;
    if (count < 0 || count > kMostReadCount || buffer_.address == nullptr) return false;
    // NOLINTBEGIN(bugprone-unchecked-optional-access): open() has seen to the lists.
    if (HasTypes && !type_.take((*lists->types)[rank])) return false;
    const MPI_Count offset = Split ? (*lists->offsets)[rank] : 0;
    // NOLINTEND(bugprone-unchecked-optional-access)
    if (!type_.other) [[likely]] {
      const DenseElement& element = type_.dense;
      block = {displaced(buffer_.address, offset * (HasTypes ? 1 : element.size)),
               static_cast<std::uint64_t>(count * element.size), element.content};
      include(Span::of(block.address, block.bytes));
    } else if (Elements& elements = *type_.other; elements.layout.size != 0) {
      elements.address =
          displaced(buffer_.address, offset * (HasTypes ? 1 : elements.layout.extent));
      elements.count = count;
      block = {elements.address, static_cast<std::uint64_t>(elements.bytes()),
               content_of(elements.type, count), elements.layout.dense ? nullptr : &elements};
      include(elements.hull());
    }
    return true;
  }

  /// Of the blocks that were found.
  [[nodiscard]] bool are_surely_on_host() const {
    return hull_.empty() || is_surely_on_host(hull_);
  }

 private:
  void include(const Span& span) {
    hull_ = {std::min(hull_.begin, span.begin), std::max(hull_.end, span.end)};
  }

  const Buffer& buffer_;
  BlockType& type_;
  Span hull_{UINTPTR_MAX, 0};
};

}  // namespace riser::mpi
