#include "exec/call.hpp"

#include "base/format.hpp"
#include "base/names.hpp"

namespace riser {
namespace {

template <class Enum>
Enum field(const ccnuma::Tag& tag, int shift) {
  return static_cast<Enum>(tag.second >> shift & 0xf);
}

}  // namespace

std::string describe(const ccnuma::Tag& tag) {
  const auto collective = field<Collective>(tag, 0);
  const std::string detail = collective == Collective::all_reduce
                                 ? std::string(name_of(field<ReduceOp>(tag, 12)))
                                 : formatted("root {}", tag.second >> 16 & 0xffff);
  return formatted("{}(count {}, {}, {}) by {}, call {}", name_of(collective), tag.first,
                   name_of(field<DataType>(tag, 8)), detail, name_of(field<Algorithm>(tag, 4)),
                   tag.second >> 32);
}

Error mismatch_error(int rank, const ccnuma::Tag& mine, int peer, const ccnuma::Tag& theirs) {
  return {ErrorCode::invalid_usage,
          formatted("the ranks disagree: rank {} is in {}, but rank {} is in {}", rank,
                    describe(mine), peer, describe(theirs))};
}

Error timeout_error(int rank, const ccnuma::Tag& mine, int peer, double seconds) {
  return {ErrorCode::remote, formatted("rank {} waited {} s (RISER_TIMEOUT) for rank {} in {}",
                                       rank, seconds, peer, describe(mine))};
}

Error aborted_error(int rank) {
  return {ErrorCode::invalid_usage, formatted("the communicator of rank {} was aborted", rank)};
}

}  // namespace riser
