// A CPU's end of a queue. Nothing here blocks.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "transports/ccnuma/net_buffer_format.hpp"
#include "transports/ccnuma/spare_buffers.hpp"

namespace riser::ccnuma {

class HostQueue {
 public:
  /// Their buffers' names share the credit's cache line, and so cost the writer no further miss.
  static constexpr std::uint32_t kMaxTradingSlots = 8;
  static constexpr std::uint32_t kHeaderBytes = kInlineOffset + kInlineBytes;
  static constexpr std::uint32_t kMostHeaders = kLineBytes / kHeaderBytes;

  /// Both ends have `spares`, or neither. With them, a queue that has one reader trades buffers.
  ///
  /// If CPUs are at both ends, they may agree on `kMostHeaders`. Each slot's first line then holds
  /// so many headers, and that many more inline messages can be on their way. A stream of them
  /// would otherwise spend most of its time waiting for credits.
  HostQueue(const Endpoint& end, const Geometry& geometry, SpareBuffers* spares = nullptr,
            std::uint32_t headers = 1)
      : end_(end),
        geometry_(geometry),
        inline_slots_(headers * geometry.slots),
        first_flag_(headers == 1 ? 1 : 1 - 2 * kFirstMessage),
        spares_(end.readers == 1 ? spares : nullptr) {
    if (end.slots != nullptr) find_headers();
    for (std::uint32_t slot = 0; spares_ != nullptr && slot < geometry.slots; ++slot)
      buffers_.at(slot) = spares_->name_of(end.slots + geometry.slot_offset(slot) + kLineBytes);
  }

  /// Before using a queue that may have been granted its network buffer since the last time.
  void bind() {
    if (header_ != nullptr) return;
    const NetBufferChannel channel(granted_net_buffer(*end_.grant), geometry_, 0);
    end_.credits = channel.credit;
    end_.slots = channel.slots;
    find_headers();
  }

  /// For the reader: the current message, which has this size.
  [[nodiscard]] const std::byte* payload(std::uint32_t bytes) const {
    if (!is_traded(bytes)) return untraded_payload(bytes);
    return spares_->address_of(size_word().buffer);
  }

  /// For the writer: where the next message goes. Call it once, when there is room.
  [[nodiscard]] std::byte* reserve(std::uint32_t bytes) {
    if (!is_traded(bytes)) return untraded_payload(bytes);
    BufferName& buffer = buffers_[index_of(end_.position)];
    buffer = spares_->warmest_for(buffer);
    traded_slots_ |= 1U << index_of(end_.position);
    return spares_->address_of(buffer);
  }

  [[nodiscard]] bool has_message() const {
    return flag().load(std::memory_order_acquire) == end_.position + first_flag_;
  }

  [[nodiscard]] Tag tag() const {
    Tag tag{};
    std::memcpy(&tag, header_ + kTagOffset, sizeof tag);
    return tag;
  }

  /// For the reader: the size of the current message.
  [[nodiscard]] std::uint32_t bytes() const { return size_word().bytes; }

  void pop() {
    if (spares_ != nullptr) {
      const auto [bytes, buffer] = size_word();
      if (is_traded(bytes))
        returned_buffer(end_.position)
            .store(spares_->coldest_for(buffer), std::memory_order_relaxed);
    }
    std::atomic_ref(*end_.credits).store(advance(), std::memory_order_release);
  }

  /// For a reader that sends no answer. In a stream of small messages, each flag's line is a cache
  /// miss, and this lets them overlap.
  void fetch_later_flag() const { __builtin_prefetch(header_of(end_.position + 1)); }

  /// For the same reader, after a message that was not inline. The next one's flag names its
  /// buffer, so that miss would otherwise start only when the message is wanted.
  void fetch_next_payload() const {
    __builtin_prefetch(header_of(end_.position + 2));
    if (!has_message() || !is_traded(bytes())) return;
    const std::byte* first = payload(bytes());
    const std::uint32_t fetched = std::min(bytes(), kLineBytes);
    for (std::uint32_t at = 0; at < fetched; at += kHostLineBytes) __builtin_prefetch(first + at);
  }

  void fetch_next_flag() const { __builtin_prefetch(header_); }

  /// For a message of this size.
  [[nodiscard]] bool has_room(std::uint32_t bytes) {
    const std::uint64_t needed =
        end_.position + 1 - (bytes <= kInlineBytes ? inline_slots_ : geometry_.slots);
    if (!reached(end_.credit, needed)) take_credit();
    return reached(end_.credit, needed);
  }

  void push(const Tag& tag, std::uint32_t bytes) {
    const SizeWord size_word{bytes, spares_ != nullptr ? buffers_[index_of(end_.position)] : 0};
    const std::atomic_ref written = flag();
    std::byte* header = header_;
    const std::uint64_t flag = advance() - 1 + first_flag_;
    std::memcpy(header + kSizeOffset, &size_word, sizeof size_word);
    // By words, as it was just written. A wider load would wait for those to leave the core.
    std::memcpy(header + kTagOffset, &tag.first, sizeof tag.first);
    std::memcpy(header + kTagOffset + sizeof tag.first, &tag.second, sizeof tag.second);
    written.store(flag, std::memory_order_release);
  }

  /// For a writer that awaits no answer. It takes a later flag's line from the readers' caches
  /// now, so that the pushes' misses overlap.
  void claim_later_flag() const {
    if (reached(end_.credit, end_.position + 2 - inline_slots_))
      claim(header_of(end_.position + 1));
  }

  /// The same for the next flag. A reader that already polls it would only take it back.
  void claim_next_flag() const { claim(header_); }

  /// For a reader that will soon write a message of this size. It takes the current one's lines
  /// from their writer, if it is to keep that buffer. Before the tags are compared, the message
  /// may have any size.
  void claim_payload(std::uint32_t bytes) const {
    if (!is_traded(bytes) || this->bytes() != bytes) return;
    const std::byte* buffer = payload(bytes);
    for (std::uint32_t at = 0; at < bytes; at += kHostLineBytes) claim(buffer + at);
  }

  /// A message whose payload stays at this offset in the writer's heap.
  void push_loan(const Tag& tag, std::uint64_t offset) {
    std::memcpy(header_ + kInlineOffset, &offset, sizeof offset);
    push(tag, kLoan);
  }

  /// For the reader: that offset, if the current message is one.
  [[nodiscard]] std::optional<std::uint64_t> loan() const {
    if (size_word().bytes != kLoan) return std::nullopt;
    std::uint64_t offset = 0;
    std::memcpy(&offset, header_ + kInlineOffset, sizeof offset);
    return offset;
  }

  /// For the writer: whether every reader has finished with every message.
  [[nodiscard]] bool is_drained() {
    take_credit();
    return end_.credit == end_.position;
  }

  struct SlowestReader {
    std::size_t reader;
    std::uint64_t credit;
  };

  /// For the writer: the reader that is furthest behind.
  [[nodiscard]] SlowestReader slowest() const {
    SlowestReader last{0, end_.position};
    for (std::size_t reader = 0; reader < end_.readers; ++reader) {
      const std::uint64_t credit =
          std::atomic_ref(*credit_word(end_.credits, reader)).load(std::memory_order_acquire);
      if (!reached(credit, last.credit)) last = {reader, credit};
    }
    return last;
  }

 private:
  /// In place of a size.
  static constexpr std::uint32_t kLoan = UINT32_MAX;

  /// At kSizeOffset. A network queue trades no buffers, so a proxy reads it as the size alone.
  struct SizeWord {
    std::uint32_t bytes;
    BufferName buffer;
  };

  [[nodiscard]] SizeWord size_word() const {
    SizeWord size_word{};
    std::memcpy(&size_word, header_ + kSizeOffset, sizeof size_word);
    return size_word;
  }

  static void claim(const std::byte* line) {
#if defined(__x86_64__)
    asm volatile("prefetchw %0" ::"m"(*line));  // Without -mprfchw, the builtin would only read.
#else
    __builtin_prefetch(line, 1);
#endif
  }

  void find_headers() {
    for (std::uint32_t message = 0; message < inline_slots_; ++message) {
      headers_.push_back(end_.slots + geometry_.slot_offset(message) +
                         std::size_t{message} / geometry_.slots * kHeaderBytes);
    }
    header_ = header_of(end_.position);
  }

  [[nodiscard]] std::byte* header_of(std::uint64_t message) const {
    return headers_[message & (inline_slots_ - 1)];
  }

  [[nodiscard]] std::byte* untraded_payload(std::uint32_t bytes) const {
    if (bytes <= kInlineBytes) return header_ + kInlineOffset;
    return end_.slots + geometry_.slot_offset(end_.position) + payload_offset(bytes);
  }

  [[nodiscard]] bool is_traded(std::uint32_t bytes) const {
    return spares_ != nullptr && bytes > kInlineBytes && bytes != kLoan;
  }

  [[nodiscard]] std::uint32_t index_of(std::uint64_t message) const {
    return message & (geometry_.slots - 1);
  }

  /// The buffer that the reader left in this message's slot. It is valid with the credit.
  [[nodiscard]] std::atomic_ref<BufferName> returned_buffer(std::uint64_t message) const {
    return std::atomic_ref(reinterpret_cast<BufferName*>(end_.credits + 1)[index_of(message)]);
  }

  void take_credit() {
    const std::uint64_t credit = slowest().credit;
    for (std::uint64_t freed = end_.credit; traded_slots_ != 0 && freed != credit; ++freed) {
      const std::uint32_t bit = 1U << index_of(freed);
      if ((traded_slots_ & bit) == 0) continue;
      buffers_[index_of(freed)] = returned_buffer(freed).load(std::memory_order_relaxed);
      traded_slots_ ^= bit;
    }
    end_.credit = credit;
  }

  [[nodiscard]] std::atomic_ref<std::uint64_t> flag() const {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(header_ + kFlagOffset));
  }

  std::uint64_t advance() {
    header_ = header_of(++end_.position);
    return end_.position;
  }

  Endpoint end_;
  Geometry geometry_;
  std::uint32_t inline_slots_;
  /// The flag of message 0. With several headers, one that is still unused must not pass for the
  /// last message before the wrap.
  std::uint64_t first_flag_;
  std::vector<std::byte*> headers_;  ///< Of each of the inline slots.
  std::byte* header_ = nullptr;
  SpareBuffers* spares_;
  std::array<BufferName, kMaxTradingSlots> buffers_{};  ///< The writer's, by slot.
  std::uint32_t traded_slots_ = 0;  ///< A bit for each whose reader has a buffer to return.
};

}  // namespace riser::ccnuma
