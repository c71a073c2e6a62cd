#pragma once

#include <optional>
#include <set>

#include "collectives/selector.hpp"
#include "collectives/shape.hpp"
#include "comm/channel_layout.hpp"
#include "comm/compression.hpp"
#include "comm/transports.hpp"
#include "comm/validation.hpp"
#include "exec/program.hpp"

namespace riser {

/// How a call would run, if it were eager and alone.
struct Route {
  Algorithm algorithm;
  Protocol protocol;
  int channels;
  std::set<TransportKind> transports;
  double modelled_seconds;
  Codec codec;
  std::uint64_t plain_bytes_sent;  ///< By this rank, if there were no codec.
};

/// Turns one rank's calls into jobs: it checks each, picks its plan, and cuts it into chunks.
class Planner {
 public:
  /// The transports outlive it.
  Planner(int rank, const TopoGraph& topo, AlgorithmSelector selector, ChannelLayout layout,
          Compression compression, const Transports& transports, Connections connections);

  [[nodiscard]] const AlgorithmSelector& selector() const { return selector_; }
  [[nodiscard]] const ChannelLayout& layout() const { return layout_; }
  [[nodiscard]] const Program& program() const { return program_; }

  /// All ranks must do so between the same two calls.
  void prefer(const Preferences& preferences);

  /// The job lasts until the next one is asked for.
  [[nodiscard]] const Job& prepare(const Call& call) {
    // Programs repeat a call, often with other buffers, and planning is much of a small call's
    // time.
    Planned* last = last_planned_.data();
    if (is_message(call.collective))
      last += call.sequence().index < op_sequences_ ? call.sequence().index : 0;
    const bool is_same = !on_card_ && last->serves(call) && call.input == last->job.input &&
                         call.output == last->job.output;
    return is_same ? last->job : prepare(call, *last);
  }
  /// The route over the queues, and the job that would take it.
  [[nodiscard]] std::pair<Route, Job> route_of(const Call& call) const;

 private:
  struct Planned {
    std::optional<Call> call;
    Extents extents{};
    Job job{};

    [[nodiscard]] bool serves(const Call& next) const {
      return call && next.collective == call->collective && next.count == call->count &&
             next.type == call->type && next.op == call->op && next.root == call->root &&
             next.bias == call->bias && !next.factor && !call->factor &&
             next.intent == call->intent;
    }
  };

  [[nodiscard]] Program::Method method_for(const Call& call,
                                           const Compression::Choice& choice) const;
  [[nodiscard]] Transport& transport_of(const ccnuma::QueueEnd& end) const;
  const Job& prepare(const Call& call, Planned& last);
  void plan(const Call& call, Planned& planned);
  void open_queues_of(std::size_t plan);

  int rank_;
  bool on_card_;
  bool all_through_host_;
  AlgorithmSelector selector_;
  ChannelLayout layout_;
  Compression compression_;
  const Transports& transports_;
  std::vector<QueueId> queues_;
  Program program_;
  std::set<std::size_t> opened_plans_;
  std::uint32_t op_sequences_;
  std::vector<Planned> last_planned_;  ///< By op sequence.
};

}  // namespace riser
