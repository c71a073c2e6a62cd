// Which addresses a call reads and changes.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "comm/validation.hpp"

namespace riser {

struct Span {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  static Span of(const void* first, std::uint64_t bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(first);
    return {address, address + bytes};
  }

  [[nodiscard]] bool empty() const { return begin >= end; }
  [[nodiscard]] bool overlaps(const Span& other) const {
    return !empty() && !other.empty() && begin < other.end && other.begin < end;
  }
};

/// A union of spans. Adding and asking take logarithmic time.
class SpanSet {
 public:
  void add(Span span);
  [[nodiscard]] bool overlaps(const Span& span) const;

 private:
  std::map<std::uintptr_t, std::uintptr_t> ends_;  ///< By beginning. No two spans touch.
};

/// A call's output, less the block that it leaves as it is in place, such as a broadcast's at the
/// root. Either part may be empty.
std::array<Span, 2> changed_by(const Call& call, const Extents& extents);

}  // namespace riser
