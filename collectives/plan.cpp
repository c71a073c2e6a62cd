#include "collectives/plan.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace riser {

int Plan::max_lag() const {
  int lag = 0;
  for (const Step& step : steps) lag = std::max(lag, step.lag);
  return lag;
}

Ring::Ring(std::vector<int> order, std::vector<Site> sites)
    : order_(std::move(order)), positions_(order_.size()), sites_(std::move(sites)) {
  sites_.resize(order_.size());
  for (int position = 0; position < size(); ++position) {
    const int rank = order_[position];
    positions_.at(rank) = position;
    const auto node = static_cast<std::size_t>(sites_[rank].node);
    nodes_.resize(std::max(nodes_.size(), node + 1));
    nodes_[node].push_back(rank);
  }
  for (const std::vector<int>& node : nodes_) {
    smallest_node_ = std::min(smallest_node_, static_cast<int>(node.size()));
    largest_node_ = std::max(largest_node_, static_cast<int>(node.size()));
  }
}

std::vector<QueueId> node_queues(const Ring& ring, int rank) {
  std::vector<int> node = ring.node_of(rank);
  std::ranges::sort(node);
  std::vector<QueueId> queues;
  for (const int writer : node) {
    if (node.size() > 1 && node.size() <= kMaxDirectRanks) queues.push_back({writer, kEveryone});
    for (const int reader : node) {
      if (reader == writer) continue;
      queues.push_back({writer, reader, Traffic::collective});
      queues.push_back({writer, reader, Traffic::point_to_point});
    }
  }
  return queues;
}

std::vector<int> readers_of(const QueueId& queue, const Ring& ring) {
  if (queue.reader != kEveryone) return {queue.reader};
  // Starting after the writer staggers the ranks, so that they do not all write to one card first.
  std::vector<int> readers = ring.node_of(queue.writer);
  std::ranges::sort(readers);
  std::ranges::rotate(readers, std::ranges::upper_bound(readers, queue.writer));
  readers.pop_back();
  return readers;
}

bool crosses_nodes(const QueueId& queue, const Ring& ring) {
  return queue.reader != kEveryone &&
         ring.site_of(queue.writer).node != ring.site_of(queue.reader).node;
}

std::vector<std::vector<int>> split_by_part(std::span<const int> ranks,
                                            const std::function<std::optional<int>(int)>& part_of) {
  std::vector<std::vector<int>> sets;
  std::map<int, std::size_t> set_of_part;
  for (const int rank : ranks) {
    const std::optional<int> part = part_of(rank);
    const std::size_t set =
        part ? set_of_part.try_emplace(*part, sets.size()).first->second : sets.size();
    sets.resize(std::max(sets.size(), set + 1));
    sets[set].push_back(rank);
  }
  return sets;
}

}  // namespace riser
