// Sums in which only a group's sum leaves the group, so that the link above a switch or a socket
// carries each piece of the data about once. Each piece has a tree of its own, of its leaders.
//
// A message takes one tick. In a tick, a queue carries at most one message up a tree and one down,
// and both of its ends handle them in that order. So four slots suffice, and ranks are otherwise
// free to order a tick's steps.
//
// The last hop up may be lossy, which crosses the highest links, and so may the whole way down.
#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include "collectives/algorithm.hpp"
#include "collectives/leaders.hpp"
#include "collectives/steps.hpp"

namespace riser {
namespace {

/// Of one piece.
struct Way {
  explicit Way(std::vector<int> its_parents) : parents(std::move(its_parents)) {
    for (int rank = 0; rank < std::ssize(parents); ++rank) {
      int& depth = depths.emplace_back();
      for (int above = parents[rank]; above != kNoParent; above = parents[above]) ++depth;
    }
    height = std::ranges::max(depths);
  }

  [[nodiscard]] int up_time(int rank) const { return start + height - depths[rank]; }
  [[nodiscard]] int down_time(int rank) const { return start + height + depths[rank]; }

  std::vector<int> parents;  ///< By rank.
  std::vector<int> depths;
  int height = 0;
  int start = 0;
};

/// Gives each way the first start, from that of the way before, at which its queues are free.
bool fits_in(int period, std::vector<Way>& ways) {
  const auto ranks = static_cast<int>(ways.front().parents.size());
  std::vector<bool> taken(std::size_t{2} * period * ranks * ranks);
  const auto is_taken = [&](int turn) -> bool { return taken[turn]; };
  const auto turns_of = [&](const Way& way, int rank) {
    const int edge = 2 * period * (rank * ranks + way.parents[rank]);
    return std::array{edge + way.up_time(rank) % period,
                      edge + period + way.down_time(rank) % period};
  };
  const auto is_free = [&](const Way& way) {
    for (int rank = 0; rank < ranks; ++rank) {
      if (way.depths[rank] > 0 && std::ranges::any_of(turns_of(way, rank), is_taken)) return false;
    }
    return true;
  };
  int start = 0;
  for (Way& way : ways) {
    way.start = start;
    for (int tries = 1; !is_free(way); ++tries, way.start = (way.start + 1) % period) {
      if (tries == period) return false;
    }
    start = way.start;
    for (int rank = 0; rank < ranks; ++rank) {
      if (way.depths[rank] == 0) continue;
      for (const int turn : turns_of(way, rank)) taken[turn] = true;
    }
  }
  return true;
}

/// Sets the starts, and gives the ticks of a round.
int schedule(std::vector<Way>& ways) {
  const std::size_t ranks = ways.front().parents.size();
  std::vector<int> uses(ranks * ranks);
  int period = 1;
  for (const Way& way : ways) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      if (way.depths[rank] > 0) period = std::max(period, ++uses[rank * ranks + way.parents[rank]]);
    }
  }
  while (!fits_in(period, ways)) period += 1 + period / 4;
  return period;
}

/// In the order in which they run within a tick.
enum class Role : std::uint8_t { sends_input, sends_sum, finishes, forwards, receives };

/// Steps that run one after another on one piece.
struct Task {
  Role role;
  int time;
  int distance;  ///< To the parent. Ranks that go by it do not write to one rank at once.
  int piece;
  std::vector<Step> steps;
};

/// Gives the last step these targets, of which only the last is the output. What a step cannot hold
/// goes by way of scratch memory, where sums and a bias use another chunk.
void set_targets(std::vector<Step>& steps, std::span<const Operand> targets) {
  constexpr Operand kKept = Operand::scratch(1);
  for (; targets.size() > kMaxDirectRanks; targets = targets.subspan(kMaxDirectRanks - 1)) {
    steps.back().targets.assign(targets.begin(), targets.begin() + kMaxDirectRanks - 1);
    steps.back().targets.push_back(kKept);
    steps.back().lossy_targets = (1U << kMaxDirectRanks) - 1;
    steps.push_back({.sources = {kKept}, .targets = {}, .lossy_sources = 1});
  }
  steps.back().targets.assign(targets.begin(), targets.end());
  steps.back().lossy_targets = queues_among(targets);
}

class Builder {
 public:
  Builder(const SumGroup& all, Leaders leaders, int rank)
      : all_(all), leaders_(std::move(leaders)), rank_(rank) {
    for (std::vector<int>& parents : leaders_.parents()) ways_.emplace_back(std::move(parents));
  }

  /// With `comes_down`, the pieces are the parts of an allreduce, and else blocks.
  Plan plan(bool comes_down) && {
    const int period = schedule(ways_);
    for (int piece = 0; piece < leaders_.pieces(); ++piece) add_tasks(piece, comes_down);
    std::ranges::sort(tasks_, {}, [](const Task& task) {
      return std::tie(task.role, task.time, task.distance, task.piece);
    });
    PlanBuilder builder(period);
    std::set<std::pair<Role, int>> begun;
    for (Task& task : tasks_) {
      const bool may_join = task.role == Role::sends_input || task.role == Role::receives;
      for (Step& step : task.steps) {
        step.joins_previous = !begun.emplace(task.role, task.time).second && may_join;
        step.input_block = comes_down ? 0 : task.piece;
        builder.add(task.time, comes_down ? task.piece : 0, std::move(step));
      }
    }
    Plan plan = std::move(builder).plan(comes_down ? leaders_.pieces() : 1);
    plan.marks_inputs = plan.may_be_lossy = true;
    return plan;
  }

 private:
  [[nodiscard]] int distance(int from, int to) const {
    const auto ranks = static_cast<int>(all_.ranks.size());
    return (all_.place_of(to) - all_.place_of(from) + ranks) % ranks;
  }

  [[nodiscard]] const SumGroup& highest_led(int piece) const {
    const auto holds_rank = [&](const SumGroup& member) {
      return std::ranges::count(member.ranks, rank_) != 0;
    };
    const SumGroup* group = &all_;
    while (leaders_.of(*group, piece) != rank_)
      group = &*std::ranges::find_if(group->members, holds_rank);
    return *group;
  }

  [[nodiscard]] std::vector<Operand> children_and_output(const Way& way) const {
    std::vector<Operand> targets;
    const auto place = static_cast<std::size_t>(all_.place_of(rank_));
    for (std::size_t offset = 1; offset < all_.ranks.size(); ++offset) {
      const int other = all_.ranks[(place + offset) % all_.ranks.size()];
      if (way.parents[other] == rank_) targets.emplace_back(QueueId{rank_, other});
    }
    targets.push_back(kBuffer);
    return targets;
  }

  void add_tasks(int piece, bool comes_down) {
    const Way& way = ways_[piece];
    const SumGroup& led = highest_led(piece);
    std::vector<Step> up = sum_steps(led, [&](const SumGroup& member) -> std::optional<Operand> {
      const int leader = leaders_.of(member, piece);
      if (leader != rank_) return QueueId{leader, rank_};
      return member.is_rank() ? std::optional(kBuffer) : std::nullopt;
    });
    const int parent = way.parents[rank_];
    if (parent == kNoParent) {
      up.back().finishes = true;
      for (Step& step : up) step.lossy_sources = queues_among(step.sources);
      if (comes_down) set_targets(up, children_and_output(way));
      tasks_.push_back({Role::finishes, way.up_time(rank_), 0, piece, std::move(up)});
      return;
    }
    up.back().targets.front() = QueueId{rank_, parent};
    up.back().lossy_targets = way.depths[rank_] == 1 ? 1 : 0;
    tasks_.push_back({led.is_rank() ? Role::sends_input : Role::sends_sum, way.up_time(rank_),
                      distance(rank_, parent), piece, std::move(up)});
    if (!comes_down) return;
    std::vector<Step> down{
        {.sources = {QueueId{parent, rank_}}, .targets = {}, .lossy_sources = 1}};
    set_targets(down, children_and_output(way));
    tasks_.push_back({led.is_rank() ? Role::receives : Role::forwards, way.down_time(rank_),
                      distance(parent, rank_), piece, std::move(down)});
  }

  const SumGroup& all_;
  Leaders leaders_;
  int rank_;
  std::vector<Way> ways_;
  std::vector<Task> tasks_;
};

Plan all_reduce(const TopoGraph& topo, int rank, int /*root*/) {
  return Builder(topo.sum_order, Leaders::of_parts(topo.sum_order), rank).plan(true);
}

Plan reduce_scatter(const TopoGraph& topo, int rank, int /*root*/) {
  return Builder(topo.sum_order, Leaders::of_blocks(topo.sum_order), rank).plan(false);
}

/// Of the way up, with a step for each member on every level.
double hops_in(const SumGroup& group) {
  if (group.is_rank()) return 0;
  double below = 0;
  for (const SumGroup& member : group.members) below = std::max(below, hops_in(member));
  return below + 1 + static_cast<double>(group.members.size()) / 8;
}

/// `blocks_over` tells what the link above a group carries in its busier direction.
Cost cost_of(const TopoGraph& topo, int trips,
             const std::function<double(const SumGroup&)>& blocks_over) {
  return {trips * hops_in(topo.sum_order), topo.most_load(blocks_over) * topo.contention()};
}

/// The way down crosses each link as the way up does, in the other direction.
Cost up_and_down(const TopoGraph& topo) {
  const Leaders leaders = Leaders::of_parts(topo.sum_order);
  return cost_of(topo, 2, [&](const SumGroup& group) {
    return leaders.crossings(group) * topo.host_traffic_factor();
  });
}

/// A group sends its sum of each block that ends outside it. All other crossings come in.
Cost only_up(const TopoGraph& topo) {
  const Leaders leaders = Leaders::of_blocks(topo.sum_order);
  return cost_of(topo, 1, [&](const SumGroup& group) {
    const double sent = topo.ranks() - static_cast<double>(group.ranks.size());
    return std::max(sent, leaders.crossings(group) * topo.ranks() - sent);
  });
}

constexpr std::array kAlgorithms{
    AlgorithmEntry{Collective::all_reduce, Algorithm::hierarchical, kMaxRanks, all_reduce,
                   up_and_down},
    AlgorithmEntry{Collective::reduce_scatter, Algorithm::hierarchical, kMaxRanks, reduce_scatter,
                   only_up},
};

}  // namespace

std::span<const AlgorithmEntry> hierarchical_algorithms() { return kAlgorithms; }

}  // namespace riser
