// A call, its signature, and the words for what can go wrong with it.
#pragma once

#include <cstdint>
#include <string>

#include "base/vocabulary.hpp"
#include "riser/error.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser {

struct Call {
  Collective collective;
  const void* input;
  void* output;
  std::uint64_t count;  ///< Elements in each rank's input.
  DataType type;
  ReduceOp op = ReduceOp::sum;
  int root = 0;

  [[nodiscard]] std::uint64_t block_bytes() const { return count * element_bytes(type); }
};

/// Everything that ranks must agree on, exactly and not hashed, so that it can be spelled out.
inline ccnuma::Tag signature_of(const Call& call, Algorithm algorithm) {
  const auto field = [](auto value, int shift) {
    return static_cast<std::uint64_t>(value) << shift;
  };
  return {call.count, field(call.collective, 0) | field(algorithm, 4) | field(call.type, 8) |
                          field(call.op, 12) | field(call.root, 16)};
}

/// As in "allreduce(count 8, float, sum) by ring, call 3".
std::string describe(const ccnuma::Tag& tag);

Error mismatch_error(int rank, const ccnuma::Tag& mine, int peer, const ccnuma::Tag& theirs);
Error timeout_error(int rank, const ccnuma::Tag& mine, int peer, double seconds);
Error aborted_error(int rank);

}  // namespace riser
