// A call, and the words for what can go wrong with it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "exec/journal.hpp"
#include "exec/signature.hpp"
#include "riser/error.hpp"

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

/// Any thread may ask.
std::uint64_t last_finished(SequenceLog& log);

/// As in "bool" or "32-bit integers".
std::string describe(Content content);

/// As in "allreduce(count 8, float, sum) by ring, call 3" or "recv(count 8, half) from rank 1, call
/// 2". Any bits give some text.
std::string describe(const ccnuma::Tag& tag, OpSequence sequence);

/// A fault that an executor recorded, in terms of ranks.
struct Finding {
  FaultKind kind;
  OpSequence sequence;
  int peer;  ///< Who sent the differing message, or was waited for.
  ccnuma::Tag mine;
  ccnuma::Tag theirs;
};

Error mismatch_error(int rank, const Finding& finding);
Error overlap_error(int rank);
Error timeout_error(int rank, const Finding& finding, double seconds);
Error hung_up_error(int rank, const Finding& finding);
Error aborted_error(int rank);

}  // namespace riser
