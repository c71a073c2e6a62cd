#include "comm/lanes.hpp"

#include <algorithm>
#include <bit>

#include "exec/device/work.hpp"
#include "exec/host/host_executor.hpp"
#include "plan/shape.hpp"

namespace riser {
namespace {

static_assert(std::min({kHostGeometry.slots, kNetworkHostGeometry.slots, kCardSlots}) >=
              kMinQueueSlots);

/// A step's fences act on all of an RDNA4 card's L2. Slots are so large that a card pays for one
/// write-back and one invalidation in so many bytes of a large message.
constexpr std::uint32_t kBytesPerFence = 256 << 10;
constexpr std::uint32_t kSmallestSlot = 64 << 10;
constexpr std::uint32_t kSlotAlignment = 4 << 10;
constexpr std::uint32_t kWideLanes = 4;

/// Below this, a message is spread over the lanes, since their number counts for more than fences.
constexpr std::uint64_t kLargeBytes = 1 << 20;
constexpr std::uint32_t kSmallBulkChunk = 4 << 10;
constexpr std::uint32_t kSmallestFlaggedChunk = 512;

ccnuma::Geometry uniform_geometry(const Census& census) {
  if (census.on_cards()) return kNetworkCardGeometry;
  return census.boxes().size() == 1 ? kHostGeometry : kNetworkHostGeometry;
}

ccnuma::Geometry card_geometry(std::uint32_t lanes, std::uint64_t slot_bytes) {
  return {lanes, kCardSlots, static_cast<std::uint32_t>(round_up(slot_bytes, kSlotAlignment))};
}

}  // namespace

Lanes::Lanes(const Census& census, const Settings& settings, const Ring& ring)
    : ring_(ring),
      uniform_(uniform_geometry(census)),
      are_uniform_(!census.on_cards() || census.boxes().size() > 1),
      on_cards_(census.on_cards()),
      // A workgroup for each processor, so that every lane has one to itself.
      flagged_lanes_(std::clamp<std::uint32_t>(census.fewest_processors(), 1, kMaxLanes)),
      most_lanes_(settings.max_lanes.value_or(kMaxLanes)) {}

/// A round of a two-shot allreduce is a chunk for each rank, and takes two fences of each kind.
ccnuma::Geometry Lanes::direct() const {
  return card_geometry(kBulkLanes, std::clamp<std::uint32_t>(2 * kBytesPerFence / ring_.size(),
                                                             kSmallestSlot, kBytesPerFence));
}

/// A round of a ring allreduce is as long, and takes a fence of each kind for every hop. The slot
/// is rounded up, since a message's last round pays in full however short it is.
ccnuma::Geometry Lanes::wide() const {
  const std::uint64_t hops = std::max(2 * (ring_.size() - 1), ring_.size());
  return card_geometry(kWideLanes, std::bit_ceil(divide_up(kBytesPerFence * hops, ring_.size())));
}

/// With many peers, a rank's links are kept busy by all their queues together.
ccnuma::Geometry Lanes::point_to_point() const {
  return card_geometry(std::clamp<std::uint32_t>(2 * kBulkLanes / ring_.size(), 2, kBulkLanes),
                       kBytesPerFence);
}

ccnuma::QueueSpec Lanes::spec_of(const QueueId& queue) const {
  ccnuma::QueueSpec spec{queue.writer, readers_of(queue, ring_), {}};
  for (const Transport home : {Transport::p2p, Transport::host}) {
    std::vector<ccnuma::Geometry>& geometries = spec.geometries[home];
    if (are_uniform_) {
      geometries = {uniform_};
    } else if (queue.traffic == Traffic::point_to_point) {
      // A card's table has a place for every bulk lane.
      geometries = {
          point_to_point(),
          {kBulkLanes - point_to_point().lanes, 0, 0},
          {std::min(flagged_lanes_, kBulkLanes), kCardSlots, kFlaggedGeometry.slot_bytes}};
    } else {
      const bool is_wide = queue.reader == kEveryone ? home == Transport::host
                                                     : queue.reader == ring_.next(queue.writer);
      geometries = {{kWideLanes, kCardSlots, (is_wide ? wide() : direct()).slot_bytes},
                    {kBulkLanes - kWideLanes, kCardSlots, direct().slot_bytes},
                    {flagged_lanes_, kCardSlots, kFlaggedGeometry.slot_bytes}};
    }
  }
  return spec;
}

ChunkLimits Lanes::limits_for(const Use& use) const {
  ChunkLimits limits =
      on_cards_ ? card_limits_for(use) : ChunkLimits{1, uniform_.slot_bytes, uniform_.slot_bytes};
  limits.max_lanes = std::min(limits.max_lanes, most_lanes_);
  return limits;
}

ChunkLimits Lanes::card_limits_for(const Use& use) const {
  const bool message = is_message(use.collective);
  if (are_uniform_) return {uniform_.lanes, uniform_.slot_bytes, uniform_.slot_bytes / 4};
  if (use.protocol == Protocol::flagged) {
    return {message ? std::min(flagged_lanes_, kBulkLanes) : flagged_lanes_, kFlaggedChunkBytes,
            std::max(kSmallestFlaggedChunk, kFlaggedChunkBytes / use.parts)};
  }
  const ccnuma::Geometry narrow = message ? point_to_point() : direct();
  if (use.block_bytes * shape_of(use.collective).most_blocks(ring_.size()) < kLargeBytes)
    return {narrow.lanes, narrow.slot_bytes, kSmallBulkChunk};

  const bool is_wide = !message && (use.algorithm == Algorithm::ring ||
                                    (use.collective == Collective::broadcast &&
                                     use.algorithm == Algorithm::oneshot && use.all_through_host));
  const ccnuma::Geometry geometry = is_wide ? wide() : narrow;
  // A few lanes still hide each other's waits.
  const std::uint64_t quarter = divide_up(use.block_bytes, use.parts * kWideLanes);
  return {geometry.lanes, geometry.slot_bytes,
          static_cast<std::uint32_t>(std::min<std::uint64_t>(geometry.slot_bytes, quarter))};
}

}  // namespace riser
