#pragma once

#include <cstdint>

namespace riser::vgpu {

/// The source of every choice that the model makes (SplitMix64).
class RandomSource {
 public:
  explicit RandomSource(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t value = state_ += 0x9e37'79b9'7f4a'7c15;
    value = (value ^ value >> 30) * 0xbf58'476d'1ce4'e5b9;
    value = (value ^ value >> 27) * 0x94d0'49bb'1331'11eb;
    return value ^ value >> 31;
  }

  std::uint32_t below(std::uint64_t bound) {
    return static_cast<std::uint32_t>((next() >> 32) * bound >> 32);
  }
  bool one_in(std::uint32_t times) { return below(times) == 0; }

 private:
  std::uint64_t state_;
};

/// Holds something up now and then, for stretches of very different lengths.
class Stall {
 public:
  /// Call once a tick. A stall begins in about one of `rarity` free ticks.
  bool holds(RandomSource& random, std::uint32_t rarity) {
    if (ticks_left_ == 0 && random.one_in(rarity))
      ticks_left_ = 1 + random.below(std::uint64_t{1} << random.below(7));
    if (ticks_left_ == 0) return false;
    --ticks_left_;
    return true;
  }

 private:
  std::uint32_t ticks_left_ = 0;
};

}  // namespace riser::vgpu
