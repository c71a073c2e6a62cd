#pragma once

#include <cstdint>
#include <optional>

#include "collectives/op_sequence.hpp"
#include "collectives/signature.hpp"

namespace riser {

/// What a premultiplied sum multiplies this rank's input by.
struct Factor {
  std::uint64_t bits = 0;
  const void* address = nullptr;  ///< If not null, the element there when the call runs.
};

struct Call {
  Collective collective;
  const void* input;
  void* output;
  std::uint64_t count;  ///< Elements in a block.
  DataType type;
  ReduceOp op = ReduceOp::sum;
  int root = 0;                    ///< For Send and Recv, the peer.
  std::optional<Factor> factor{};  ///< For a sum.
  const void* bias = nullptr;      ///< Combined with an allreduce's result, on this rank alone.
  Intent intent{};                 ///< Only on the host.

  [[nodiscard]] std::uint64_t block_bytes() const { return count * element_bytes(type); }
  [[nodiscard]] OpSequence sequence() const {
    if (collective == Collective::send) return OpSequence::send_to(root);
    return collective == Collective::recv ? OpSequence::receive_from(root)
                                          : OpSequence::collectives();
  }
};

}  // namespace riser
