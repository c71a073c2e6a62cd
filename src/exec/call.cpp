#include "exec/call.hpp"

#include "base/format.hpp"
#include "base/names.hpp"
#include "base/shared_words.hpp"
#include "plan/shape.hpp"

namespace riser {
namespace {

constexpr const char* kOrderAdvice =
    "Order each graph's replay with the communicator's other calls, alike on all ranks, or set "
    "NCCL_GRAPH_MIXING_SUPPORT=1";

std::string describe_number(const Signature& call) {
  if (call.capture == 0) return formatted("call {}", call.number);
  return formatted("call {} (a replay of captured call {})", call.number, call.capture);
}

}  // namespace

std::uint64_t last_finished(ChannelLog& log) {
  std::uint64_t least = observe(log.finished_lanes[0]);
  for (std::uint64_t& word : log.finished_lanes) {
    const std::uint64_t lane = observe(word);
    if (ccnuma::reached(least, lane)) least = lane;
  }
  const std::uint64_t whole = observe(log.finished);
  return whole != 0 ? whole : least;
}

std::string describe(const ccnuma::Tag& tag, Channel channel) {
  const Signature call = Signature::unpack(tag);
  const Shape shape = shape_of(call.collective);
  std::string details(name_of(call.type));
  if (call.collective != Collective::all_to_all_v)
    details = formatted("count {}, {}", call.count, details);
  if (!channel.is_collective()) {
    return formatted("{}({}) {} rank {}, {}", channel.sends() ? "send" : "recv", details,
                     channel.sends() ? "to" : "from", channel.peer(), describe_number(call));
  }
  if (shape.reduces)
    details += formatted(", {}", call.op == kPreMulSum ? "premulsum" : name_of(call.op));
  if (shape.has_root()) details += formatted(", root {}", call.root);
  return formatted("{}({}){}, {}", name_of(call.collective), details,
                   call.count == 0 ? "" : formatted(" by {}", name_of(call.algorithm)),
                   describe_number(call));
}

Error mismatch_error(int rank, const Finding& finding) {
  const Signature mine = Signature::unpack(finding.mine);
  const Signature theirs = Signature::unpack(finding.theirs);
  const bool out_of_order =
      mine.capture != theirs.capture || (mine.capture != 0 && mine.number != theirs.number);
  return {ErrorCode::invalid_usage,
          formatted("the ranks disagree: rank {} is in {}, but rank {} is in {}{}", rank,
                    describe(finding.mine, finding.channel), finding.peer,
                    describe(finding.theirs, finding.channel.counterpart(rank)),
                    out_of_order ? formatted(". {}", kOrderAdvice) : "")};
}

Error overlap_error(int rank) {
  return {ErrorCode::invalid_usage,
          formatted("two calls of one communicator ran at once on the card of rank {}. {}", rank,
                    kOrderAdvice)};
}

Error timeout_error(int rank, const Finding& finding, double seconds) {
  return {ErrorCode::remote,
          formatted("rank {} waited {} s (RISER_TIMEOUT) for rank {} in {}", rank, seconds,
                    finding.peer, describe(finding.mine, finding.channel))};
}

Error hung_up_error(int rank, const Finding& finding) {
  return {ErrorCode::remote,
          formatted("rank {} has closed its connection, so rank {} cannot complete {}",
                    finding.peer, rank, describe(finding.mine, finding.channel))};
}

Error aborted_error(int rank) {
  return {ErrorCode::invalid_usage, formatted("the communicator of rank {} was aborted", rank)};
}

}  // namespace riser
