#include "collectives/selector.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "collectives/shape.hpp"

namespace riser {
namespace {

/// Estimates. In one node only the product decides: a hop costs as much as 120 KB, or 4 KB.
struct LinkModel {
  double hop_seconds;
  double bytes_per_second;
};
constexpr LinkModel kCardLink{6e-6, 20e9};
constexpr LinkModel kHostLink{0.4e-6, 10e9};
constexpr LinkModel kNetworkLink{25e-6, 3e9};

/// LL words spare a hop its fences, its barriers and the round trip between flag and payload,
/// and take twice the bytes.
constexpr double kLLHop = 0.15;
constexpr double kLLPasses = 2;
/// What the LL channels of a Send move in one round. A longer one would wait for its Recv sooner.
constexpr std::uint64_t kMaxLLMessageBytes = 14 << 10;

bool has_plan_per_root(Collective collective) {
  return shape_of(collective).has_root() || is_message(collective);
}

void add_network_queues(std::set<QueueId>& queues, const Plan& plan, const Ring& ring) {
  for (const Step& step : plan.steps) {
    for (const auto* operands : {&step.sources, &step.targets}) {
      for (const Operand& operand : *operands) {
        if (operand && crosses_nodes(*operand, ring)) queues.insert(*operand);
      }
    }
  }
}

std::vector<AlgorithmEntry> joined(
    std::initializer_list<std::span<const AlgorithmEntry>> families) {
  std::vector<AlgorithmEntry> algorithms;
  for (const auto family : families)
    algorithms.insert(algorithms.end(), family.begin(), family.end());
  return algorithms;
}

/// As in NCCL, one channel runs one tree. That is how programs ask for sums in one order.
bool pins_tree(const Settings& settings) {
  return settings.max_channels == 1 && settings.algorithms_for(Collective::all_reduce).bits ==
                                           Selection<Algorithm>::only(Algorithm::tree).bits;
}

/// Keeps the entries that pass, unless none does.
bool keep_if_any(std::vector<AlgorithmEntry>& entries,
                 const std::function<bool(const AlgorithmEntry&)>& passes) {
  if (std::ranges::none_of(entries, passes)) return false;
  std::erase_if(entries, std::not_fn(passes));
  return true;
}

}  // namespace

std::vector<AlgorithmEntry> all_algorithms() {
  return joined(
      {direct_algorithms(), hierarchical_algorithms(), ring_algorithms(), tree_algorithms()});
}

std::vector<AlgorithmEntry> algorithms_for(const Ring& ring) {
  const auto nodes = std::ssize(ring.nodes());
  std::vector<AlgorithmEntry> algorithms =
      nodes == 1 ? all_algorithms()
                 : joined({direct_algorithms_across_nodes(), ring_algorithms_across_nodes(),
                           tree_algorithms_across_nodes()});
  std::erase_if(algorithms, [&](const AlgorithmEntry& entry) {
    return ring.size() > entry.max_ranks || nodes > entry.max_nodes;
  });
  return algorithms;
}

TopoGraph shaped_by(TopoGraph topo, const Settings& settings) {
  if (pins_tree(settings)) topo.trees.pop_back();
  return topo;
}

std::vector<AlgorithmEntry> algorithms_for(Collective collective, const Ring& ring,
                                           const Settings& settings) {
  std::vector<AlgorithmEntry> algorithms = joined({algorithms_for(ring), message_algorithms()});
  std::erase_if(algorithms,
                [&](const AlgorithmEntry& entry) { return entry.collective != collective; });
  const Selection<Algorithm> allowed = settings.algorithms_for(collective);
  keep_if_any(algorithms,
              [&](const AlgorithmEntry& entry) { return allowed.has(entry.algorithm); });
  if (collective != Collective::all_reduce && collective != Collective::reduce_scatter)
    return algorithms;

  const bool is_ordered =
      ring.nodes().size() == 1 && keep_if_any(algorithms, [&](const AlgorithmEntry& entry) {
        // Two values have only one sum.
        return ring.size() <= 2 ||
               (entry.algorithm != Algorithm::ring && entry.algorithm != Algorithm::tree);
      });
  if (!is_ordered && collective == Collective::reduce_scatter && pins_tree(settings) &&
      allowed.has(Algorithm::tree))
    return {tree_reduce_scatter()};
  return algorithms;
}

AlgorithmSelector::AlgorithmSelector(const TopoGraph& given, int rank, const Settings& settings) {
  const TopoGraph topo = shaped_by(given, settings);
  const Ring& ring = topo.ring;
  for (const Collective collective : all_values<Collective>()) {
    for (const AlgorithmEntry& entry : algorithms_for(collective, ring, settings)) {
      add(entry, topo, settings.protocols_for(collective));
      const int roots = has_plan_per_root(collective) ? ring.size() : 1;
      for (int root = 0; root < roots; ++root) {
        plans_.emplace_back(entry.build(topo, rank, root)).takes_bias =
            collective == Collective::all_reduce;
        if (topo.nodes() > 1 && collective != Collective::all_to_all && !is_message(collective))
          add_network_queues(eager_queues_, plans_.back(), ring);
      }
    }
  }
}

void AlgorithmSelector::add(const AlgorithmEntry& entry, const TopoGraph& topo,
                            Selection<Protocol> protocols) {
  const LinkModel link = topo.on_cards ? kCardLink : kHostLink;
  const Cost cost = entry.cost(topo);
  const double fixed = cost.hops * link.hop_seconds + cost.network_hops * kNetworkLink.hop_seconds;
  const double per_byte =
      cost.passes / link.bytes_per_second + cost.network_passes / kNetworkLink.bytes_per_second;
  auto& candidates = candidates_[static_cast<std::size_t>(entry.collective)];

  // A CPU's caches are coherent, so its flag needs no fence, and LL words would gain nothing.
  // The network carries whole slots.
  const bool ll = topo.on_cards && topo.nodes() == 1 && protocols.has(Protocol::ll);
  const bool simple = !ll || protocols.has(Protocol::simple);
  if (simple) {
    candidates.push_back(
        {entry.algorithm, Protocol::simple, fixed, per_byte, UINT64_MAX, plans_.size()});
  }
  if (ll) {
    const std::uint64_t most = is_message(entry.collective) ? kMaxLLMessageBytes : kMaxLLBytes;
    candidates.push_back({entry.algorithm, Protocol::ll, kLLHop * fixed, kLLPasses * per_byte,
                          simple ? most : UINT64_MAX, plans_.size()});
  }
}

void AlgorithmSelector::prefer(const Preferences& preferences) {
  for (const auto& [collective, ranges] : preferences)
    preferences_[static_cast<std::size_t>(collective)] = ranges;
}

std::vector<Preference> AlgorithmSelector::options(Collective collective,
                                                   std::uint64_t block_bytes) const {
  std::vector<Preference> options;
  for (const Candidate& candidate : candidates_[static_cast<std::size_t>(collective)]) {
    if (block_bytes <= candidate.max_bytes)
      options.push_back({0, candidate.algorithm, candidate.protocol});
  }
  return options;
}

/// With its most channels. Null if there is none.
std::pair<const AlgorithmSelector::Candidate*, std::uint32_t> AlgorithmSelector::preferred(
    Collective collective, std::uint64_t block_bytes) const {
  const auto& ranges = preferences_[static_cast<std::size_t>(collective)];
  const auto after = std::ranges::upper_bound(ranges, block_bytes, {}, &Preference::from_bytes);
  if (after == ranges.begin()) return {};
  for (const Candidate& candidate : candidates_[static_cast<std::size_t>(collective)]) {
    if (candidate.algorithm == after[-1].algorithm && candidate.protocol == after[-1].protocol)
      return {&candidate, after[-1].channels};
  }
  return {};
}

template <class Allows>
std::optional<AlgorithmSelector::Choice> AlgorithmSelector::choose_among(Collective collective,
                                                                         std::uint64_t block_bytes,
                                                                         int root,
                                                                         Allows allows) const {
  auto [best, most_channels] = preferred(collective, block_bytes);
  if (best == nullptr || !allows(*best)) {
    best = nullptr;
    most_channels = 0;
    for (const Candidate& candidate : candidates_[static_cast<std::size_t>(collective)]) {
      if (block_bytes > candidate.max_bytes || !allows(candidate)) continue;
      if (best == nullptr || candidate.seconds(block_bytes) < best->seconds(block_bytes))
        best = &candidate;
    }
  }
  if (best == nullptr) return std::nullopt;
  return Choice{best->algorithm, best->protocol,
                best->first_plan + (has_plan_per_root(collective) ? root : 0),
                best->seconds(block_bytes), most_channels};
}

AlgorithmSelector::Choice AlgorithmSelector::choose(Collective collective,
                                                    std::uint64_t block_bytes, int root) const {
  return choose_among(collective, block_bytes, root, [](const Candidate&) { return true; })
      .value_or(Choice{});
}

std::optional<AlgorithmSelector::Choice> AlgorithmSelector::choose_lossy(Collective collective,
                                                                         std::uint64_t block_bytes,
                                                                         int root) const {
  return choose_among(collective, block_bytes, root, [&](const Candidate& candidate) {
    return candidate.protocol == Protocol::simple && plans_[candidate.first_plan].may_be_lossy;
  });
}

Preferences AlgorithmSelector::choices_by_size() const {
  constexpr std::uint64_t kLargest = std::uint64_t{1} << 40;
  Preferences choices;
  for (const Collective collective : all_values<Collective>()) {
    if (is_message(collective) || candidates_[static_cast<std::size_t>(collective)].empty())
      continue;
    const auto at = [&](std::uint64_t bytes) {
      const Choice choice = choose(collective, bytes, 0);
      return Preference{bytes, choice.algorithm, choice.protocol, choice.most_channels};
    };
    // Between two of these the modelled times are straight lines, so a way that loses stays lost.
    std::set<std::uint64_t> ends{kMaxLLBytes, kMaxLLBytes + 1, kLargest};
    for (const Preference& range : preferences_[static_cast<std::size_t>(collective)]) {
      if (range.from_bytes > 0) ends.insert({range.from_bytes - 1, range.from_bytes});
    }
    std::vector<Preference> ranges{at(0)};
    const auto unchanged_at = [&](std::uint64_t bytes) {
      return at(bytes) == Preference{bytes, ranges.back().algorithm, ranges.back().protocol,
                                     ranges.back().channels};
    };
    std::uint64_t known = 0;
    for (const std::uint64_t end : ends) {
      while (!unchanged_at(end)) {
        std::uint64_t changed = end;
        while (changed - known > 1) {
          const std::uint64_t middle = std::midpoint(known, changed);
          (unchanged_at(middle) ? known : changed) = middle;
        }
        ranges.push_back(at(known = changed));
      }
      known = end;
    }
    choices[collective] = ranges;
  }
  return choices;
}

}  // namespace riser
