#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "transports/ccnuma/doorbell.hpp"
#include "transports/ccnuma/placement.hpp"

namespace riser::ccnuma {

/// What a host rank tells its peers at the start of its window. All of it starts as zeros, and
/// changes so seldom that they read it from their caches.
class WindowHeader {
 public:
  using Word = std::atomic_ref<std::uint64_t>;

  explicit WindowHeader(const Windows& windows) : start_(windows.base[TransportKind::host]) {}

  [[nodiscard]] Doorbell doorbell() const { return Doorbell(start_); }
  /// Not zero once the rank has revoked its loans.
  [[nodiscard]] std::uint64_t& revocation() const { return word(1, 0); }
  /// One more than the number of the CPU on which it last waited.
  [[nodiscard]] Word cpu() const { return Word(word(2, 0)); }
  /// Not zero once it has failed to read a peer's own memory.
  [[nodiscard]] Word cannot_read() const { return Word(word(3, 0)); }
  /// The last call in which it would not, as a number that is not zero.
  [[nodiscard]] Word declined_call() const { return Word(word(3, 1)); }
  /// A bit for each power of two of a block's size at which it would rather do so.
  [[nodiscard]] Word favoured_size_classes(Collective collective) const {
    return Word(word(4, static_cast<std::size_t>(collective)));
  }

 private:
  [[nodiscard]] std::uint64_t& word(std::size_t line, std::size_t index) const {
    return reinterpret_cast<std::uint64_t*>(start_ + line * kLineBytes)[index];
  }

  std::byte* start_;
};

}  // namespace riser::ccnuma
