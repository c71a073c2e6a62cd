// How many channels each queue has and how large its slots are, and so how each call is cut. All
// ranks come to the same answers.
#pragma once

#include "base/settings.hpp"
#include "bootstrap/peer_table.hpp"
#include "collectives/plan.hpp"
#include "collectives/schedule.hpp"
#include "transports/ccnuma/placement.hpp"

namespace riser {

class ChannelLayout {
 public:
  ChannelLayout(const PeerTable& peer_table, const Settings& settings, const Ring& ring);

  /// Of any queue between nodes, and of those along a ring of host ranks.
  [[nodiscard]] ccnuma::Geometry uniform() const { return with_room(uniform_); }
  /// The most of a chunk in the other queues between host ranks.
  [[nodiscard]] std::uint32_t pair_chunk_bytes() const { return pair_.slot_bytes; }

  /// For a queue within a node.
  [[nodiscard]] ccnuma::QueueSpec spec_of(const QueueId& queue) const;

  struct Use {
    Collective collective;
    Algorithm algorithm;
    Protocol protocol;
    std::uint32_t parts;
    std::uint64_t block_bytes;
    bool all_through_host;
  };

  [[nodiscard]] ChunkLimits limits_for(const Use& use) const;

 private:
  /// Calls are cut alike with and without a codec, so that they sum in one order.
  [[nodiscard]] ccnuma::Geometry with_room(const ccnuma::Geometry& geometry) const;
  [[nodiscard]] ChunkLimits card_limits_for(const Use& use) const;
  [[nodiscard]] ccnuma::Geometry direct() const;
  [[nodiscard]] ccnuma::Geometry wide() const;
  [[nodiscard]] ccnuma::Geometry point_to_point() const;

  Ring ring_;
  ccnuma::Geometry uniform_;
  ccnuma::Geometry pair_;
  bool are_uniform_;
  bool on_cards_;
  bool may_code_;
  std::uint32_t ll_channels_;
  std::uint32_t most_channels_;
};

}  // namespace riser
