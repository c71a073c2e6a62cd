// Everything that `riser topo` shows, as a plain value, and its three renderings.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "collectives/sum_order.hpp"
#include "topology/machine.hpp"
#include "topology/profile.hpp"
#include "topology/route.hpp"

namespace riser::cli {

/// The route of a communicator with a rank on each card, in the order of their addresses.
struct TopoView {
  Machine machine;
  /// By part, those drawn under it. Groups of cores, and a lone socket, are passed through.
  std::vector<std::vector<int>> children;
  /// By rank: an index into the machine's parts, and the card's place.
  std::vector<int> cards;
  std::vector<Place> places;
  std::vector<int> ring;
  /// For each tree, every rank's parent, or kUnknown for its root.
  std::vector<std::vector<int>> trees;
  /// By writer, then reader.
  std::vector<std::vector<Link>> links;
  Preferences algorithms;
  std::optional<std::uint64_t> copy_engine_from_bytes;
  bool tuned = false;
  std::vector<std::string> timings;
  std::optional<SumGroup> sum_order;  ///< Nothing if the cards are put on the network.

  [[nodiscard]] int ranks() const { return static_cast<int>(cards.size()); }
  [[nodiscard]] const Part& card(int rank) const { return machine.parts[cards.at(rank)]; }
  /// kUnknown for a part that is no card.
  [[nodiscard]] int rank_of(int part) const;
  /// How many GPUs the driver makes of a card.
  [[nodiscard]] int partitions(const Part& card) const;
};

/// With `here`, this machine's tuning profile applies.
TopoView view_of(const Machine& machine, const Settings& settings, bool here);

/// What a part is, and what the link above it carries, in a few words each.
std::string title_of(const TopoView& view, int part);
std::string describe(const PcieLink& link);

std::string as_text(const TopoView& view);
std::string as_json(const TopoView& view);
std::string as_dot(const TopoView& view);

/// A line for each collective, as in "allreduce  oneshot (LL), from 14 KiB twoshot", and one
/// for the copy engines if they are on.
std::string preferences_text(const Preferences& preferences,
                             std::optional<std::uint64_t> copy_engine_from_bytes);

}  // namespace riser::cli
