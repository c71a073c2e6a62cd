// One-sided calls as kernel code, for one workgroup. Host ranks run the same code on the CPU.
//
// A registered buffer is cached VRAM, in which a card would not see a peer's writes. So a put goes
// to a mailbox, and a kernel of the receiver *delivers* it from there. Every call delivers from its
// own peers while it waits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "one_sided/format.hpp"
#include "riser/device/bus.hpp"

namespace riser {

class OneSidedKernel {
 public:
  RISER_DEVICE explicit OneSidedKernel(const OneSidedCall& call) : call_(call) {}

  /// A call that fails ends only once the rank knows, so that its caller finds the error.
  RISER_DEVICE void run() const {
    if (work() || call_.delivers || device::thread_index() != 0) return;
    for (std::uint32_t polls = 0; !is_stopped(); device::detail::back_off(++polls)) device::nap();
  }

 private:
  using Peer = OneSidedCall::Peer;

  static constexpr std::uint64_t kBusy = 1;
  /// In place of a rank, for a wait behind another kernel on this card.
  static constexpr std::uint32_t kOwnCard = kMaxRanks;
  // Besides the index of a peer that has mail.
  static constexpr std::uint32_t kDone = OneSidedCall::kMostPeers;
  static constexpr std::uint32_t kStopped = kDone + 1;

  template <class Work>
  static RISER_DEVICE auto by_one_thread(Work work) -> decltype(work()) {
    return device::detail::by_one_thread(work);
  }

  [[nodiscard]] RISER_DEVICE bool is_stopped() const {
    return device::load_system(&call_.control->stop) != 0;
  }

  [[nodiscard]] RISER_DEVICE bool work() const {
    // An earlier call that failed may have left the source unfilled.
    if (call_.puts && by_one_thread([&] { return is_stopped(); })) return false;
    if (call_.puts && !put(call_.peers[0])) return false;
    for (std::uint32_t i = 0; i < call_.peer_count; ++i) {
      const Peer peer = call_.peers[i];
      if (call_.awaits_delivery && !await_delivery(peer)) return false;
      if (peer.signals != 0 && !await_signals(peer)) return false;
      if (call_.delivers && by_one_thread([&] { return claim_mail(peer); }) && !deliver(peer))
        return false;
    }
    return true;
  }

  [[nodiscard]] RISER_DEVICE OneSidedPeerState& state_of(const Peer& peer) const {
    return call_.states[peer.rank];
  }

  static RISER_DEVICE std::uint64_t count_in(const std::uint64_t& word) {
    return device::detail::load_card(&word) / 2;
  }

  static RISER_DEVICE bool try_lock(std::uint64_t& word, std::uint64_t count) {
    return device::compare_exchange(&word, 2 * count, 2 * count + kBusy) == 2 * count;
  }

  static RISER_DEVICE void unlock(std::uint64_t& word, std::uint64_t added) {
    device::detail::drain();
    device::detail::fetch_card<device::detail::CardOp::add>(&word, 2 * added - kBusy);
  }

  /// Chunks start on a multiple of 16 bytes, and only their last pack may be partial.
  static RISER_DEVICE void copy(std::byte* target, const std::byte* source, std::uint32_t bytes) {
    if (device::detail::is_host_rank()) {
      __builtin_memcpy(target, source, bytes);
      return;
    }
    constexpr std::uint32_t kInFlight = 4;
    constexpr std::uint32_t kPack = sizeof(device::Pack);
    constexpr std::uint32_t kStride = OneSidedCall::kThreads * kPack;
    std::uint32_t at = device::thread_index() * kPack;
    for (; at + (kInFlight - 1) * kStride + kPack <= bytes; at += kInFlight * kStride) {
      device::Pack packs[kInFlight];
      for (std::uint32_t i = 0; i < kInFlight; ++i)
        packs[i] = device::load<device::Pack>(source + (at + i * kStride));
      for (std::uint32_t i = 0; i < kInFlight; ++i)
        device::store(target + (at + i * kStride), packs[i]);
    }
    for (; at + kPack <= bytes; at += kStride)
      device::store(target + at, device::load<device::Pack>(source + at));
    at = bytes - bytes % kPack + device::thread_index();
    if (at < bytes) device::store(target + at, device::load<std::byte>(source + at));
  }

  /// Sets a counter once all threads' accesses are done.
  static RISER_DEVICE void post(std::uint64_t& counter, std::uint64_t value) {
    device::barrier();
    if (device::thread_index() != 0) return;
    device::release();
    device::store_system(&counter, value);
  }

  RISER_DEVICE bool put(Peer peer) const {
    Mailbox& box = *peer.outgoing;
    std::uint64_t& sending = state_of(peer).sending;
    if (!await(kOwnCard, [&] { return try_lock(sending, count_in(sending)); })) return false;
    const std::uint64_t first = by_one_thread([&] { return count_in(sending); });
    std::uint64_t position = first;
    for (std::uint64_t done = 0; done < call_.bytes; done += Mailbox::kChunkBytes) {
      if (!await(peer.rank, [&] { return has_room(box, position); })) return false;
      const auto bytes = static_cast<std::uint32_t>(
          call_.bytes - done < Mailbox::kChunkBytes ? call_.bytes - done : Mailbox::kChunkBytes);
      copy(box.chunks[position % Mailbox::kSlots], call_.source + done, bytes);
      if (device::thread_index() == 0) {
        Mailbox::Header& header = box.headers[position % Mailbox::kSlots];
        device::store(&header.number, call_.number);
        device::store(&header.offset, call_.offset + done);
        device::store(&header.target, call_.target);
        device::store(&header.bytes, bytes);
      }
      post(box.sent, ++position);
    }
    if (device::thread_index() != 0) return true;
    std::uint64_t* signals = &state_of(peer).sent_signals;
    const std::uint64_t count = device::detail::fetch_card<device::detail::CardOp::add>(signals, 1);
    device::detail::drain();
    device::store_system(&box.signals, count + 1);
    unlock(sending, position - first);
    return true;
  }

  static RISER_DEVICE bool has_room(const Mailbox& box, std::uint64_t position) {
    return !device::guard(position >= Mailbox::kSlots &&
                          position - device::load_system(&box.delivered) >= Mailbox::kSlots);
  }

  RISER_DEVICE bool await_delivery(Peer peer) const {
    const std::uint64_t sent = by_one_thread([&] { return count_in(state_of(peer).sending); });
    return await(peer.rank, [&] { return device::load_system(&peer.outgoing->delivered) >= sent; });
  }

  RISER_DEVICE bool await_signals(Peer peer) const {
    OneSidedPeerState& state = state_of(peer);
    const std::uint64_t awaited = by_one_thread([&] {
      return peer.signals + device::detail::fetch_card<device::detail::CardOp::add>(
                                &state.awaited_signals, peer.signals);
    });
    if (!await(peer.rank, [&] { return device::load_system(&peer.incoming->signals) >= awaited; }))
      return false;
    const std::uint64_t sent =
        by_one_thread([&] { return device::load_system(&peer.incoming->sent); });
    return await(kOwnCard, [&] { return has_delivered(state, sent); });
  }

  static RISER_DEVICE bool has_delivered(const OneSidedPeerState& state, std::uint64_t chunks) {
    return !device::guard(count_in(state.delivering) < chunks);
  }

  /// Delivers until one thread finds that `holds`.
  template <class Condition>
  RISER_DEVICE bool await(std::uint32_t rank, Condition holds) const {
    device::detail::WaitTimer timer({&call_.control->stop, &call_.control->clock, 0});
    for (;;) {
      const std::uint32_t event = by_one_thread([&] { return poll(rank, holds, timer); });
      if (event >= kDone) return event == kDone;
      if (!deliver(call_.peers[event])) return false;
    }
  }

  template <class Condition>
  [[nodiscard]] RISER_DEVICE std::uint32_t poll(std::uint32_t rank, Condition holds,
                                                device::detail::WaitTimer& timer) const {
    for (std::uint32_t polls = 0; !holds(); device::detail::back_off(++polls)) {
      if (timer.pause() != device::detail::WaitOutcome::arrived) return kStopped;
      // The rank's thread decides whether the peer is late or gone.
      if (timer.has_checked() && rank != kOwnCard)
        device::store_system(&call_.control->waits[rank], timer.waited_ticks() + 1);
      for (std::uint32_t i = 0; i < call_.peer_count; ++i) {
        if (claim_mail(call_.peers[i])) return i;
      }
    }
    return kDone;
  }

  /// Whether there is mail, which this workgroup must then deliver.
  [[nodiscard]] RISER_DEVICE bool claim_mail(const Peer& peer) const {
    std::uint64_t& delivering = state_of(peer).delivering;
    const std::uint64_t position = count_in(delivering);
    return device::load_system(&peer.incoming->sent) > position && try_lock(delivering, position);
  }

  /// Null unless the chunk fits a buffer that is still registered. The peer wrote the header.
  [[nodiscard]] RISER_DEVICE std::byte* destination_of(const Mailbox::Header& header) const {
    if (header.target >= kMostTargets || header.bytes > Mailbox::kChunkBytes) return nullptr;
    const OneSidedControl::Target& target = call_.control->targets[header.target];
    const std::uint64_t number = device::load_system(&target.number);
    const std::uint64_t bytes = device::load_system(&target.bytes);
    const std::uint64_t address = device::load_system(&target.address);
    if (number == 0 || number != header.number || header.offset > bytes ||
        header.bytes > bytes - header.offset)
      return nullptr;
    return reinterpret_cast<std::byte*>(address + header.offset);  // NOLINT(*-no-int-to-ptr)
  }

  /// One chunk.
  RISER_DEVICE bool deliver(Peer peer) const {
    struct Chunk {
      std::byte* destination;
      std::uint64_t position;
      std::uint32_t bytes;
    };
    Mailbox& box = *peer.incoming;
    std::uint64_t& delivering = state_of(peer).delivering;
    std::uint64_t* under_way = &call_.control->deliveries[peer.rank];
    auto& chunk = device::shared<Chunk>();
    if (device::thread_index() == 0) {
      const std::uint64_t position = count_in(delivering);
      // Either this finds the target withdrawn, or the host finds this word and waits.
      device::store_system(under_way, position + 1);
      device::detail::drain();
      device::acquire();
      const Mailbox::Header& slot = box.headers[position % Mailbox::kSlots];
      const Mailbox::Header header{
          device::load<std::uint64_t>(&slot.number), device::load<std::uint64_t>(&slot.offset),
          device::load<std::uint32_t>(&slot.target), device::load<std::uint32_t>(&slot.bytes)};
      chunk = {destination_of(header), position, header.bytes};
      if (chunk.destination == nullptr) {
        device::store_system(&call_.control->refused, std::uint64_t{peer.rank} + 1);
        device::store_system(under_way, std::uint64_t{0});
      }
    }
    device::barrier();
    const Chunk mine = chunk;
    if (mine.destination == nullptr) return false;
    copy(mine.destination, box.chunks[mine.position % Mailbox::kSlots], mine.bytes);
    post(box.delivered, mine.position + 1);
    if (device::thread_index() != 0) return true;
    device::store_system(under_way, std::uint64_t{0});
    unlock(delivering, 1);
    return true;
  }

  const OneSidedCall& call_;
};

}  // namespace riser
