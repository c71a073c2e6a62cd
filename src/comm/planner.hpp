#pragma once

#include <optional>
#include <set>

#include "collectives/selector.hpp"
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
  [[nodiscard]] const Job& prepare(const Call& call);
  /// The route over the queues, and the job that would take it.
  [[nodiscard]] std::pair<Route, Job> route_of(const Call& call) const;

 private:
  [[nodiscard]] Program::Method method_for(const Call& call,
                                           const Compression::Choice& choice) const;
  [[nodiscard]] Transport& transport_of(const ccnuma::QueueEnd& end) const;
  void plan(const Call& call);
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
  std::optional<Call> last_call_;
  Extents last_extents_{};
  Job last_job_{};
};

}  // namespace riser
