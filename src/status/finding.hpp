// What an executor can find wrong with a call, and the words for it.
#pragma once

#include <cstdint>
#include <string>

#include "collectives/call.hpp"
#include "riser/error.hpp"
#include "status/journal.hpp"

namespace riser {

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
