#include "status/finding.hpp"

#include "base/format.hpp"
#include "base/names.hpp"
#include "base/shared_words.hpp"
#include "collectives/shape.hpp"

namespace riser {
namespace {

static_assert(kValueCount<Algorithm> <= 8, "a signature has three bits for the algorithm");

constexpr const char* kOrderAdvice =
    "Order each graph's replay with the communicator's other calls, alike on all ranks, or set "
    "NCCL_GRAPH_MIXING_SUPPORT=1";

std::string describe_number(const Signature& call) {
  if (call.capture == 0) return formatted("call {}", call.number);
  return formatted("call {} (a replay of captured call {})", call.number, call.capture);
}

/// As in " for a barrier".
std::string describe_purpose(const Intent& intent) {
  constexpr auto kPurposes = std::to_array<std::string_view>(
      {"", " for a barrier", " for BAND", " for BOR", " for BXOR", " for an uneven all_gather",
       " for an uneven reduce_scatter", " for a sparse all_reduce", " for the vote on card buffers",
       " for a call that is passed on to MPI"});
  const auto index = static_cast<std::size_t>(intent.purpose);
  return formatted("{}{}", index < kPurposes.size() ? kPurposes[index] : " for something unknown",
                   intent.continues ? " with more parts to come" : "");
}

}  // namespace

std::uint64_t last_finished(SequenceLog& log) {
  std::uint64_t least = observe(log.finished_channels[0]);
  for (std::uint64_t& word : log.finished_channels) {
    const std::uint64_t channel = observe(word);
    if (ccnuma::reached(least, channel)) least = channel;
  }
  const std::uint64_t whole = observe(log.finished);
  return whole != 0 ? whole : least;
}

std::string describe(Content content) {
  constexpr auto kContents = std::to_array<std::string_view>(
      {"plain elements", "untyped bytes", "bool", "complex numbers", "int16", "uint16",
       "16-bit integers", "32-bit integers", "64-bit integers", "float", "double", "fp8_e4m3fnuz",
       "fp8_e5m2fnuz"});
  const auto index = static_cast<std::size_t>(content);
  return index < kContents.size() ? std::string(kContents[index]) : formatted("type #{}", index);
}

std::string describe(const ccnuma::Tag& tag, OpSequence sequence) {
  const Signature call = Signature::unpack(tag);
  const Shape shape = shape_of(call.collective);
  std::string details(name_of(call.type));
  if (call.intent.content != Content::plain) details += " holding " + describe(call.intent.content);
  if (call.collective != Collective::all_to_all_v)
    details = formatted("count {}, {}", call.count, details);
  if (!sequence.is_collective()) {
    return formatted("{}({}) {} rank {}{}, {}", sequence.sends() ? "send" : "recv", details,
                     sequence.sends() ? "to" : "from", sequence.peer(),
                     describe_purpose(call.intent), describe_number(call));
  }
  if (shape.reduces)
    details += formatted(", {}", call.op == kPreMulSum ? "premulsum" : name_of(call.op));
  if (shape.has_root()) details += formatted(", root {}", call.root);
  return formatted("{}({}){}{}, {}", name_of(call.collective), details,
                   call.count == 0 ? "" : formatted(" by {}", name_of(call.algorithm)),
                   describe_purpose(call.intent), describe_number(call));
}

Error mismatch_error(int rank, const Finding& finding) {
  const Signature mine = Signature::unpack(finding.mine);
  const Signature theirs = Signature::unpack(finding.theirs);
  const bool out_of_order =
      mine.capture != theirs.capture || (mine.capture != 0 && mine.number != theirs.number);
  return {ErrorCode::invalid_usage,
          formatted("the ranks disagree: rank {} is in {}, but rank {} is in {}{}", rank,
                    describe(finding.mine, finding.sequence), finding.peer,
                    describe(finding.theirs, finding.sequence.counterpart(rank)),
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
                    finding.peer, describe(finding.mine, finding.sequence))};
}

Error hung_up_error(int rank, const Finding& finding) {
  return {ErrorCode::remote,
          formatted("rank {} has closed its connection, so rank {} cannot complete {}",
                    finding.peer, rank, describe(finding.mine, finding.sequence))};
}

Error aborted_error(int rank) {
  return {ErrorCode::invalid_usage, formatted("the communicator of rank {} was aborted", rank)};
}

}  // namespace riser
