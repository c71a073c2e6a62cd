#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "base/names.hpp"
#include "base/preferences.hpp"
#include "base/settings.hpp"
#include "collectives/algorithm.hpp"

namespace riser {

/// The largest block for which LL words are chosen, unless the settings leave nothing else.
inline constexpr std::uint64_t kMaxLLBytes = 512 << 10;

/// Every algorithm of every collective in one node.
std::vector<AlgorithmEntry> all_algorithms();

/// Those that these ranks can run, in one node or across several.
std::vector<AlgorithmEntry> algorithms_for(const Ring& ring);

/// Those among which a collective chooses: what the settings name, if it has any of that. Within
/// one node, allreduce and reduce-scatter then keep to the ones that follow the sum order.
std::vector<AlgorithmEntry> algorithms_for(Collective collective, const Ring& ring,
                                           const Settings& settings);

/// With only one tree, if the settings pin allreduce to `tree` and one channel.
TopoGraph shaped_by(TopoGraph topo, const Settings& settings);

/// All the plans that one rank may run, and the choice among them. The choice depends only on
/// values that all ranks share, since a disagreement would be a hang.
class AlgorithmSelector {
 public:
  struct Choice {
    Algorithm algorithm;
    Protocol protocol;
    std::size_t plan;  ///< An index into plans().
    double modelled_seconds;
    std::uint32_t most_channels;  ///< Or 0.
  };

  AlgorithmSelector(const TopoGraph& given, int rank, const Settings& settings);

  /// Lets measurements overrule the model, wherever the settings allow what they prefer.
  void prefer(const Preferences& preferences);

  [[nodiscard]] const std::vector<Plan>& plans() const { return plans_; }
  /// The network queues that the plans read or write, in order, but for those that only all-to-all,
  /// Send and Recv use. Their number does not grow with the job.
  [[nodiscard]] std::vector<QueueId> eager_queues() const {
    return {eager_queues_.begin(), eager_queues_.end()};
  }
  /// For Send and Recv, `root` is the peer.
  [[nodiscard]] Choice choose(Collective collective, std::uint64_t block_bytes, int root) const;
  /// The same among the plans that may be lossy, under `Simple`. The settings may have left none.
  [[nodiscard]] std::optional<Choice> choose_lossy(Collective collective, std::uint64_t block_bytes,
                                                   int root) const;

  /// Every algorithm and protocol that the model could choose at this size.
  [[nodiscard]] std::vector<Preference> options(Collective collective,
                                                std::uint64_t block_bytes) const;

  /// For each collective that has algorithms to choose from.
  [[nodiscard]] Preferences choices_by_size() const;

 private:
  struct Candidate {
    Algorithm algorithm;
    Protocol protocol;
    double fixed_seconds;
    double seconds_per_byte;
    std::uint64_t max_bytes;
    std::size_t first_plan;  ///< A rooted collective has one plan per root.

    [[nodiscard]] double seconds(std::uint64_t bytes) const {
      return fixed_seconds + seconds_per_byte * static_cast<double>(bytes);
    }
  };

  [[nodiscard]] std::pair<const Candidate*, std::uint32_t> preferred(
      Collective collective, std::uint64_t block_bytes) const;
  template <class Allows>
  [[nodiscard]] std::optional<Choice> choose_among(Collective collective, std::uint64_t block_bytes,
                                                   int root, Allows allows) const;
  void add(const AlgorithmEntry& entry, const TopoGraph& topo, Selection<Protocol> protocols);

  std::vector<Plan> plans_;
  std::set<QueueId> eager_queues_;
  std::array<std::vector<Candidate>, kValueCount<Collective>> candidates_;
  std::array<std::vector<Preference>, kValueCount<Collective>> preferences_;
};

}  // namespace riser
