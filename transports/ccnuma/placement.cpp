#include "transports/ccnuma/placement.hpp"

#include <algorithm>
#include <utility>

namespace riser::ccnuma {

Placement::Placement(std::span<const QueueSpec> queues, int ranks, const TransportOf& transport_of)
    : sizes_(ranks) {
  for (auto& size : sizes_) size[TransportKind::host] = kWindowHeaderBytes;
  for (std::size_t queue = 0; queue < queues.size(); ++queue) {
    const int writer = queues[queue].writer;
    std::vector<int> through_host;
    for (const int reader : queues[queue].readers) {
      if (transport_of(writer, reader) == TransportKind::host) {
        through_host.push_back(reader);
      } else {
        // Peer access is one-way, so credits take whatever leads back.
        add_copy(queue, queues[queue], {reader}, TransportKind::p2p, transport_of(reader, writer));
      }
    }
    if (!through_host.empty()) {
      add_copy(queue, queues[queue], std::move(through_host), TransportKind::host,
               TransportKind::host);
    }
  }
  credits_end_ = sizes_;
  for (Copy& copy : copies_) {
    std::size_t bytes = 0;
    for (const Geometry& geometry : copy.geometries)
      bytes += geometry.channels * geometry.channel_bytes();
    copy.slots = reserve(copy.slots.rank, copy.slots.home, bytes);
  }
}

std::vector<std::uint64_t> Placement::initial_words(int rank, TransportKind home) const {
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  std::vector<std::uint64_t> words(home == TransportKind::host ? kWindowHeaderBytes / kWord : 0);
  words.resize(credits_end_.at(rank)[home] / kWord, kFirstMessage);
  return words;
}

Placement::Location Placement::reserve(int rank, TransportKind home, std::size_t bytes) {
  std::size_t& size = sizes_.at(rank)[home];
  return {rank, home, std::exchange(size, size + bytes)};
}

void Placement::add_copy(std::size_t queue, const QueueSpec& spec, std::vector<int> readers,
                         TransportKind slot_home, TransportKind credit_home) {
  const int holder = readers.size() == 1 ? readers[0] : spec.writer;
  const std::vector<Geometry>& geometries = spec.geometries[slot_home];
  std::size_t channels = 0;
  for (const Geometry& geometry : geometries) channels += geometry.channels;
  const Location credits =
      reserve(spec.writer, credit_home, channels * readers.size() * kLineBytes);
  copies_.push_back(
      {queue, spec.writer, std::move(readers), {holder, slot_home, 0}, credits, geometries});
}

bool Placement::Copy::involves(int rank) const {
  return writer == rank || std::ranges::find(readers, rank) != readers.end();
}

std::set<int> Placement::windows_used_by(int rank, TransportKind home) const {
  std::set<int> owners;
  for (const Copy& copy : copies_) {
    if (!copy.involves(rank)) continue;
    if (copy.slots.home == home) owners.insert(copy.slots.rank);
    if (copy.credits.home == home) owners.insert(copy.credits.rank);
    // A writer rings the doorbell of every reader, wherever the slots lie.
    if (copy.slots.home == TransportKind::host && home == TransportKind::host &&
        copy.writer == rank) {
      owners.insert(copy.readers.begin(), copy.readers.end());
    }
  }
  return owners;
}

std::vector<QueueEnd> Placement::ends_of(int rank, std::span<const Windows> windows) const {
  const auto address = [&](const Location& at) {
    return windows[at.rank].base[at.home] + at.offset;
  };
  std::vector<QueueEnd> ends;
  for (const Copy& copy : copies_) {
    if (!copy.involves(rank)) continue;
    const bool writes = copy.writer == rank;
    const bool flushes = writes && copy.slots.home == TransportKind::p2p;
    const std::size_t readers = copy.readers.size();
    const std::size_t reader =
        writes ? 0 : std::ranges::find(copy.readers, rank) - copy.readers.begin();
    auto* credits = reinterpret_cast<std::uint64_t*>(address(copy.credits));

    QueueEnd& end = ends.emplace_back(QueueEnd{
        copy.queue, writes, copy.slots.home, writes ? copy.readers : std::vector{copy.writer}, {}});
    std::byte* slots = address(copy.slots);
    for (const Geometry& geometry : copy.geometries) {
      for (std::uint32_t i = 0; i < geometry.channels; ++i, slots += geometry.channel_bytes()) {
        end.channels.push_back(
            {.slots = slots,
             .credits = credit_word(credits, end.channels.size() * readers + reader),
             .hdp_flush = flushes ? windows[copy.slots.rank].hdp_flush : nullptr,
             .readers = static_cast<std::uint32_t>(readers),
             .slot_bytes = geometry.slot_bytes,
             .position = kFirstMessage,
             .credit = kFirstMessage});
      }
    }
  }
  return ends;
}

}  // namespace riser::ccnuma
