// A plan is one rank's part in a collective. It names no transport, device or message size.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace riser {

/// The reader of a queue that every other rank of its writer's node reads.
inline constexpr int kEveryone = -1;

/// Send and Recv are not ordered with collectives, so the two never share a queue or a counter.
enum class Traffic : std::uint8_t { collective, point_to_point };

struct QueueId {
  int writer;
  int reader;
  Traffic traffic = Traffic::collective;

  friend auto operator<=>(const QueueId&, const QueueId&) = default;
};

/// A step has at most this many sources, and a queue for everyone exists only in a node of so many.
inline constexpr int kMaxDirectRanks = 8;

/// How many chunks a rank can keep from one step for the next ones.
inline constexpr int kScratchChunks = kMaxDirectRanks / 2;

/// A queue, a chunk of scratch memory, or else the caller's buffer: its input as a source, and its
/// output as a target. It is true for a queue.
class Operand {
 public:
  constexpr Operand() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): plans list queues as operands.
  constexpr Operand(const QueueId& queue) : queue_(queue) {}
  static constexpr Operand scratch(int index) {
    Operand operand;
    operand.scratch_ = index;
    return operand;
  }

  constexpr explicit operator bool() const { return queue_.has_value(); }
  constexpr const QueueId& operator*() const { return queue_.value(); }
  constexpr const QueueId* operator->() const { return &queue_.value(); }
  [[nodiscard]] constexpr std::optional<int> scratch_index() const { return scratch_; }

  friend bool operator==(const Operand&, const Operand&) = default;

 private:
  std::optional<QueueId> queue_;
  std::optional<int> scratch_;
};
inline constexpr Operand kBuffer;

/// Takes one chunk from every source, reduces them in order, and gives the result to every target.
struct Step {
  std::vector<Operand> sources;
  std::vector<Operand> targets;
  int part = 0;           ///< Which of a round's chunks.
  int lag = 0;            ///< Iterations by which this step trails, which is what pipelines a plan.
  int input_block = 0;    ///< Which `count` elements of the input,
  int output_block = 0;   ///< and of the output.
  bool finishes = false;  ///< The result now holds every contribution, so an average divides here.
  /// It may be run together with the step before: both then wait until both can go.
  bool joins_previous = false;
  /// A bit for each queue among several sources that brings another rank's input unchanged.
  unsigned peer_inputs = 0;
  /// A bit for each operand that a lossy codec may code. A step that has such targets gives its
  /// others what those will see, and one that only passes such a source on does not code it again.
  unsigned lossy_sources = 0;
  unsigned lossy_targets = 0;
};

/// A message is cut into rounds of `parts` chunks. Iteration i runs each step on round i - lag.
struct Plan {
  int parts = 1;
  std::vector<Step> steps;
  bool takes_bias = false;  ///< A call may combine its output with one more local buffer.
  /// Its steps give their `peer_inputs`, so an average can scale each input on its first use.
  bool marks_inputs = false;
  /// Its steps mark lossy operands, so that all ranks get the same bits, and no value is coded more
  /// than twice in a node.
  bool may_be_lossy = false;

  [[nodiscard]] int max_lag() const;
};

/// Every plan is free of deadlock on queues with at least this many slots.
inline constexpr int kMinQueueSlots = 4;

/// The link above a socket, a switch or a card, which all that leaves it has to cross.
struct Uplink {
  int part;        ///< A number that is equal where ranks share the link.
  double gbs = 0;  ///< Or 0 if that is unknown.
  bool is_pcie = true;
};

/// A rank's place in the topology.
struct Site {
  std::vector<Uplink> uplinks;  ///< From the top down.
  /// The parts above it, from the top down, as numbers that are equal where ranks share a part.
  std::vector<int> branch;
  /// Ranks of one node share memory, and the network joins the nodes, which are numbered from 0 in
  /// the order of their lowest ranks. Parts compare only within a node.
  int node = 0;
};

/// The ranks in the order that keeps neighbours close.
class Ring {
 public:
  /// `sites` is by rank. Without any, the topology is flat.
  explicit Ring(std::vector<int> order, std::vector<Site> sites = {});

  [[nodiscard]] int size() const { return static_cast<int>(order_.size()); }
  [[nodiscard]] int position_of(int rank) const { return positions_.at(rank); }
  /// The rank at a position, which wraps round in both directions.
  [[nodiscard]] int at(int position) const { return order_[(position % size() + size()) % size()]; }
  [[nodiscard]] int next(int rank) const { return at(position_of(rank) + 1); }
  [[nodiscard]] int previous(int rank) const { return at(position_of(rank) - 1); }

  [[nodiscard]] const Site& site_of(int rank) const { return sites_.at(rank); }
  /// The ranks of each node, in the ring's order, in which they are side by side.
  [[nodiscard]] const std::vector<std::vector<int>>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<int>& node_of(int rank) const {
    return nodes_[site_of(rank).node];
  }
  /// In ranks.
  [[nodiscard]] int smallest_node() const { return smallest_node_; }
  [[nodiscard]] int largest_node() const { return largest_node_; }

 private:
  std::vector<int> order_;
  std::vector<int> positions_;
  std::vector<Site> sites_;
  std::vector<std::vector<int>> nodes_;
  int smallest_node_ = size();
  int largest_node_ = 0;
};

/// Every queue that a plan may use inside this rank's node, in one order.
std::vector<QueueId> node_queues(const Ring& ring, int rank);

std::vector<int> readers_of(const QueueId& queue, const Ring& ring);

/// Whether the network carries it. Such a queue has one reader.
bool crosses_nodes(const QueueId& queue, const Ring& ring);

/// The ranks, by the part of the machine that each hangs from. One without a part is alone.
std::vector<std::vector<int>> split_by_part(std::span<const int> ranks,
                                            const std::function<std::optional<int>(int)>& part_of);

}  // namespace riser
