// Which memory an MPI call reads and writes on this rank.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "api/mpi/datatypes.hpp"
#include "api/mpi/functions.hpp"
#include "api/mpi/library.hpp"
#include "api/mpi/operation.hpp"
#include "comm/spans.hpp"

namespace riser::mpi {

/// An array of the program's, with one number for each rank.
class Numbers {
 public:
  Numbers() = default;
  template <class Number>
  explicit Numbers(const Number* values)
      : values_(values), is_wide_(sizeof(Number) != sizeof(int)) {
    static_assert(sizeof(Number) == sizeof(int) || sizeof(Number) == sizeof(MPI_Count));
  }

  [[nodiscard]] bool is_null() const { return values_ == nullptr; }
  MPI_Count operator[](int index) const;

 private:
  const void* values_ = nullptr;
  bool is_wide_ = false;
};

/// How the program describes blocks that differ.
struct Lists {
  Numbers counts;
  std::optional<Numbers> offsets{};  ///< In elements, or with `types` in bytes.
  std::optional<const MPI_Datatype*> types{};

  /// Whether all that describes the blocks' places is there.
  [[nodiscard]] bool is_whole() const {
    return !counts.is_null() && offsets && !offsets->is_null() && (!types || *types != nullptr);
  }
};

/// As the program gave them. One that this rank ignores may hold anything.
struct Buffer {
  const void* address = nullptr;
  MPI_Count count = 0;  ///< Elements in a block, unless there are lists.
  MPI_Datatype type = MPI_DATATYPE_NULL;
  const Lists* lists = nullptr;
};

/// A broadcast's one buffer is `receive`, and so are a reduction's count and type.
struct Arguments {
  Function function;
  Form form;
  Buffer send;
  Buffer receive;
  MPI_Op op;
  int root;
  MPI_Comm comm;
  MPI_Request* request;
};

/// With MPI_BOTTOM, the address is null and the offset is the real one.
inline std::byte* displaced(const void* address, MPI_Count offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::intptr_t>(address) + offset);
}

/// Elements of one type, one after another.
struct Elements {
  std::byte* address;
  MPI_Count count;
  MPI_Datatype type;
  Layout layout;
  Side side = Side::neither;

  [[nodiscard]] MPI_Count bytes() const { return count * layout.size; }
  [[nodiscard]] Elements part(MPI_Count first, MPI_Count length) const {
    return {displaced(address, first * layout.extent), length, type, layout, side};
  }
  /// In memory of the shim's own.
  [[nodiscard]] Elements moved_by(MPI_Count offset) const {
    return {displaced(address, offset), count, type, layout};
  }
  /// From the lowest byte to the highest, if there is any. An extent may be negative.
  [[nodiscard]] Span hull() const {
    const MPI_Count last = (count - 1) * layout.extent;
    return Span::of(displaced(address, layout.first + std::min<MPI_Count>(last, 0)),
                    layout.reach + std::abs(last));
  }
};

struct Operand {
  Operand(const Buffer& buffer, Side side)
      : first{displaced(buffer.address, 0), buffer.count, buffer.type, {}, side} {}

  /// The first block, if all are alike. Otherwise only its address counts.
  Elements first;
  std::vector<Elements> uneven;
  int blocks_read = 0;
  int blocks_written = 0;
  bool may_stay = false;  ///< The call may leave some of those unwritten.
  std::optional<int> card;

  [[nodiscard]] int blocks() const { return std::max(blocks_read, blocks_written); }
  [[nodiscard]] Elements block(int index) const {
    return uneven.empty() ? first.part(index * first.count, first.count) : uneven[index];
  }
  /// If all are alike.
  [[nodiscard]] Elements leading(int count) const { return first.part(0, count * first.count); }
  /// So many blocks in as few runs of elements as possible, and none of those empty.
  [[nodiscard]] std::vector<Elements> runs(int count) const;
  /// Of all blocks. It is empty if they are.
  [[nodiscard]] Span hull() const;
};

/// It refers to none of the program's arrays.
struct Exchange {
  explicit Exchange(const Arguments& arguments)
      : traits(&traits_of(arguments.function)),
        send(arguments.send, Side::send),
        receive(arguments.receive, Side::receive),
        op(arguments.op),
        root(arguments.root) {}

  /// Fills in the rest, and says whether MPI would accept the arguments.
  bool describe(const Arguments& arguments, const Membership& membership);
  /// Finds the operands' cards. False if the blocks of one lie in different places.
  bool locate();

  [[nodiscard]] bool is_in_place() const { return receive.blocks_read != 0; }
  [[nodiscard]] bool is_on_card() const { return send.card || receive.card; }
  [[nodiscard]] const Operand& source() const { return is_in_place() ? receive : send; }

  const Traits* traits;
  Operand send;
  Operand receive;
  MPI_Op op;
  int root;
  int rank = 0;
  int ranks = 0;
  bool is_surely_on_host = true;  ///< Without asking HIP.
  /// What each rank gets of an uneven reduce-scatter, whose operands are one block each.
  std::vector<MPI_Count> shares;

 private:
  bool describe_shares(const Numbers& counts);
};

}  // namespace riser::mpi
