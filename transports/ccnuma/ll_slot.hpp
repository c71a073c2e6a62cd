// Slots whose every 8-byte word holds 4 bytes of data and the message's flag. Such a word cannot
// tear, so the writer needs no fence and no HDP flush, and the reader polls the data itself.
// Turns and credits are those of any queue.
#pragma once

#include <cstddef>
#include <cstdint>

#include "transports/ccnuma/device_queue.hpp"

namespace riser::ccnuma {

class LLSlot {
 public:
  struct Words {
    std::uint64_t low, high;
  };

  /// Never zero, as a word that nobody has written is.
  static RISER_DEVICE std::uint32_t flag_of(const Turn& turn) {
    return static_cast<std::uint32_t>(turn.value - 1) | 0x8000'0000;
  }

  LLSlot() = default;
  RISER_DEVICE LLSlot(const std::byte* slot, std::uint32_t flag)
      : words_(reinterpret_cast<std::uint64_t*>(const_cast<std::byte*>(slot))), flag_(flag) {}

  /// Flags repeat after 2^31 messages. Twice in that time, one lap writes every word of its slots,
  /// so that no old word can pass for a new one.
  [[nodiscard]] RISER_DEVICE bool must_be_filled(const Geometry& geometry) const {
    return unhoisted(flag_ << 2) < geometry.slots << 2;
  }

  RISER_DEVICE void put_unit(std::uint32_t unit, std::uint64_t data) const {
    put(unit_at(unit), kRowWords, data);
  }
  [[nodiscard]] RISER_DEVICE Words load_unit(std::uint32_t unit) const {
    return load(unit_at(unit), kRowWords);
  }

  /// The bits in which their flags differ from the message's.
  [[nodiscard]] RISER_DEVICE std::uint32_t flag_diff(Words words) const {
    return (static_cast<std::uint32_t>(words.low >> 32) ^ flag_) |
           (static_cast<std::uint32_t>(words.high >> 32) ^ flag_);
  }
  [[nodiscard]] RISER_DEVICE bool has_arrived(Words words) const { return flag_diff(words) == 0; }
  /// The same for the slot's first word.
  [[nodiscard]] RISER_DEVICE std::uint32_t first_flag_diff() const {
    return static_cast<std::uint32_t>(device::load_system(unit_at(0)) >> 32) ^ flag_;
  }
  static RISER_DEVICE std::uint64_t data_of(Words words) {
    return (words.low & 0xffff'ffff) | words.high << 32;
  }

  RISER_DEVICE void put_tag(Tag tag) const {
    put(words_, 1, tag.first);
    put(words_ + 2, 1, tag.second);
  }

  /// Returns the flag_diff() of its words.
  RISER_DEVICE std::uint32_t load_tag(Tag& tag) const {
    const Words first = load(words_, 1);
    const Words second = load(words_ + 2, 1);
    tag = {data_of(first), data_of(second)};
    return device::guard(true) ? flag_diff(first) | flag_diff(second) : 0;
  }

 private:
  /// A wave's low words fill one line and its high words the next, so that each access coalesces.
  static constexpr std::uint32_t kRowWords = kLineBytes / sizeof(std::uint64_t);

  [[nodiscard]] RISER_DEVICE std::uint64_t* unit_at(std::uint32_t unit) const {
    const std::uint32_t offset = (unit + unit / kRowWords * kRowWords) * sizeof(std::uint64_t);
    return reinterpret_cast<std::uint64_t*>(reinterpret_cast<std::byte*>(words_) + offset) +
           kRowWords;
  }

  RISER_DEVICE void put(std::uint64_t* low, std::uint32_t stride, std::uint64_t data) const {
    const std::uint64_t flag = std::uint64_t{flag_} << 32;
    device::store_system(low, flag | (data & 0xffff'ffff));
    device::store_system(low + stride, flag | data >> 32);
  }

  static RISER_DEVICE Words load(const std::uint64_t* low, std::uint32_t stride) {
    return {device::load_system(low), device::load_system(low + stride)};
  }

  std::uint64_t* words_;
  std::uint32_t flag_;
  [[maybe_unused]] std::uint32_t unused_ =
      0;  ///< In place of padding, which a wave could not pass round.
};

}  // namespace riser::ccnuma
