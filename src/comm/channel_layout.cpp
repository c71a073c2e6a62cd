#include "comm/channel_layout.hpp"

#include <algorithm>
#include <bit>

#include "collectives/shape.hpp"
#include "exec/coded_chunk.hpp"
#include "exec/device/work.hpp"
#include "exec/host/host_executor.hpp"

namespace riser {
namespace {

static_assert(std::min({kHostGeometry.slots, kNetworkHostGeometry.slots, kCardSlots}) >=
              kMinQueueSlots);

/// A step's fences act on all of an RDNA4 card's L2. Slots are so large that a card pays for one
/// write-back and one invalidation in so many bytes of a large message.
constexpr std::uint32_t kBytesPerFence = 256 << 10;
constexpr std::uint32_t kSmallestSlot = 64 << 10;
constexpr std::uint32_t kSlotAlignment = 4 << 10;
constexpr std::uint32_t kWideChannels = 4;

/// Below this, a message is spread over the channels, whose number matters more than fences.
constexpr std::uint64_t kLargeBytes = 1 << 20;
constexpr std::uint32_t kSmallSimpleChunk = 4 << 10;
constexpr std::uint32_t kSmallestLLChunk = 512;

ccnuma::Geometry uniform_geometry(const PeerTable& peer_table) {
  if (peer_table.on_cards()) return kNetworkCardGeometry;
  return peer_table.nodes().size() == 1 ? kHostGeometry : kNetworkHostGeometry;
}

/// A rank reads two queues for each peer. They share so many bytes, which with the ring's queue,
/// the credits and the journal keeps a rank within 4 MiB.
constexpr std::size_t kPairQueueBytes = 3 << 20;

ccnuma::Geometry pair_geometry(const PeerTable& peer_table, int ranks) {
  ccnuma::Geometry geometry = uniform_geometry(peer_table);
  if (peer_table.on_cards() || peer_table.nodes().size() > 1 || ranks <= kMaxDirectRanks)
    return geometry;
  const std::size_t lines =
      kPairQueueBytes / (2 * (ranks - 1)) / geometry.slots / ccnuma::kLineBytes;
  geometry.slot_bytes = (lines - 1) * ccnuma::kLineBytes;
  return geometry;
}

ccnuma::Geometry card_geometry(std::uint32_t channels, std::uint64_t slot_bytes) {
  return {channels, kCardSlots, static_cast<std::uint32_t>(round_up(slot_bytes, kSlotAlignment))};
}

}  // namespace

ChannelLayout::ChannelLayout(const PeerTable& peer_table, const Settings& settings,
                             const Ring& ring)
    : ring_(ring),
      uniform_(uniform_geometry(peer_table)),
      pair_(pair_geometry(peer_table, ring.size())),
      are_uniform_(!peer_table.on_cards() || peer_table.nodes().size() > 1),
      on_cards_(peer_table.on_cards()),
      may_code_(on_cards_ || settings.codec.value_or(Codec::none) != Codec::none),
      // A workgroup for each processor, so that every channel has one to itself.
      ll_channels_(std::clamp<std::uint32_t>(peer_table.fewest_processors(), 1, kMaxChannels)),
      most_channels_(settings.max_channels.value_or(kMaxChannels)) {}

ccnuma::Geometry ChannelLayout::with_room(const ccnuma::Geometry& geometry) const {
  return may_code_ ? with_room_for_codes(geometry) : geometry;
}

/// A round of a two-shot allreduce is a chunk for each rank, and takes two fences of each kind.
ccnuma::Geometry ChannelLayout::direct() const {
  return card_geometry(kSimpleChannels, std::clamp<std::uint32_t>(2 * kBytesPerFence / ring_.size(),
                                                                  kSmallestSlot, kBytesPerFence));
}

/// A round of a ring allreduce is as long, and takes a fence of each kind for every hop. The slot
/// is rounded up, since a message's last round pays in full however short it is.
ccnuma::Geometry ChannelLayout::wide() const {
  const std::uint64_t hops = std::max(2 * (ring_.size() - 1), ring_.size());
  return card_geometry(kWideChannels,
                       std::bit_ceil(divide_up(kBytesPerFence * hops, ring_.size())));
}

/// With many peers, a rank's links are kept busy by all their queues together.
ccnuma::Geometry ChannelLayout::point_to_point() const {
  return card_geometry(
      std::clamp<std::uint32_t>(2 * kSimpleChannels / ring_.size(), 2, kSimpleChannels),
      kBytesPerFence);
}

ccnuma::QueueSpec ChannelLayout::spec_of(const QueueId& queue) const {
  ccnuma::QueueSpec spec{queue.writer, readers_of(queue, ring_), {}};
  for (const TransportKind home : {TransportKind::p2p, TransportKind::host}) {
    std::vector<ccnuma::Geometry>& geometries = spec.geometries[home];
    if (are_uniform_) {
      const bool is_of_ring =
          queue.traffic == Traffic::collective && queue.reader == ring_.next(queue.writer);
      geometries = {with_room(is_of_ring ? uniform_ : pair_)};
    } else if (queue.traffic == Traffic::point_to_point) {
      // A card's table has a place for every Simple channel.
      geometries = {with_room(point_to_point()),
                    {kSimpleChannels - point_to_point().channels, 0, 0},
                    {std::min(ll_channels_, kSimpleChannels), kCardSlots, kLLGeometry.slot_bytes}};
    } else {
      const bool is_wide = queue.reader == kEveryone ? home == TransportKind::host
                                                     : queue.reader == ring_.next(queue.writer);
      geometries = {
          with_room({kWideChannels, kCardSlots, (is_wide ? wide() : direct()).slot_bytes}),
          with_room({kSimpleChannels - kWideChannels, kCardSlots, direct().slot_bytes}),
          {ll_channels_, kCardSlots, kLLGeometry.slot_bytes}};
    }
  }
  return spec;
}

ChunkLimits ChannelLayout::limits_for(const Use& use) const {
  const bool is_of_ring = use.algorithm == Algorithm::ring && !is_message(use.collective);
  const std::uint32_t host_bytes = (is_of_ring ? uniform_ : pair_).slot_bytes;
  ChunkLimits limits = on_cards_ ? card_limits_for(use) : ChunkLimits{1, host_bytes, host_bytes};
  limits.max_channels = std::min(limits.max_channels, most_channels_);
  return limits;
}

ChunkLimits ChannelLayout::card_limits_for(const Use& use) const {
  const bool message = is_message(use.collective);
  if (are_uniform_) return {uniform_.channels, uniform_.slot_bytes, uniform_.slot_bytes / 4};
  if (use.protocol == Protocol::ll) {
    return {message ? std::min(ll_channels_, kSimpleChannels) : ll_channels_, kLLChunkBytes,
            std::max(kSmallestLLChunk, kLLChunkBytes / use.parts)};
  }
  const ccnuma::Geometry narrow = message ? point_to_point() : direct();
  if (use.block_bytes * shape_of(use.collective).most_blocks(ring_.size()) < kLargeBytes)
    return {narrow.channels, narrow.slot_bytes, kSmallSimpleChunk};

  const bool is_wide = !message && (use.algorithm == Algorithm::ring ||
                                    (use.collective == Collective::broadcast &&
                                     use.algorithm == Algorithm::oneshot && use.all_through_host));
  const ccnuma::Geometry geometry = is_wide ? wide() : narrow;
  // A few channels still hide each other's waits.
  const std::uint64_t quarter = divide_up(use.block_bytes, use.parts * kWideChannels);
  return {geometry.channels, geometry.slot_bytes,
          static_cast<std::uint32_t>(std::min<std::uint64_t>(geometry.slot_bytes, quarter))};
}

}  // namespace riser
