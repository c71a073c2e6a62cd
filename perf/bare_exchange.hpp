// What two cores can do at best: an exchange through shared memory with no arguments to check, no
// plan, no signature and no way to fail.
#pragma once

#include <algorithm>
#include <cstring>

#include "base/vocabulary.hpp"
#include "perf/placement.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace riser::perf {

#if defined(__x86_64__)

class BareExchange {
 public:
  static bool serves(Collective collective) {
    return __builtin_cpu_supports("avx2") &&
           (collective == Collective::all_reduce || collective == Collective::all_gather ||
            collective == Collective::all_to_all || collective == Collective::broadcast);
  }

  explicit BareExchange(int rank) : rank_(rank) {}

  /// `count` floats make a block.
  void run(Collective collective, const float* input, float* output, std::size_t count) {
    if (collective == Collective::broadcast) return broadcast(output, count);
    const bool sums = collective == Collective::all_reduce;
    const bool is_split = collective == Collective::all_to_all;
    const bool streams = count * sizeof(float) >= (is_split ? 4 << 20 : 8 << 20);
    const float* sent = input + (is_split ? (1 - rank_) * count : 0);
    const float* own = input + (is_split ? rank_ * count : 0);
    send(next_, sent, std::min(count, kChunk));
    for (std::size_t at = 0; at < count; at += kChunk, ++next_) {
      const std::size_t length = std::min(kChunk, count - at);
      if (at + length < count)
        send(next_ + 1, sent + at + length, std::min(kChunk, count - at - length));
      if (!sums) write(output + rank_ * count + at, own + at, nullptr, length, streams);
      await(next_);
      write(output + (sums ? 0 : (1 - rank_) * count) + at, payload_of(next_, 1 - rank_, length),
            sums ? own + at : nullptr, length, streams);
    }
    if (streams) _mm_sfence();
  }

 private:
  static constexpr std::size_t kChunk = 8 << 10;
  static constexpr std::size_t kInline = 8;
  static constexpr std::size_t kFlags = 8;
  static constexpr std::size_t kLine = 256;
  static constexpr std::size_t kStride = kChunk * sizeof(float) + kLine;

  static constexpr std::size_t kCredit = 2 * kFlags * kLine + kFlags * kStride;

  /// From rank 0, through a plain ring of slots.
  void broadcast(float* values, std::size_t count) {
    const bool streams = count * sizeof(float) >= 8 << 20;
    for (std::size_t at = 0; at < count; at += kChunk, ++next_) {
      const std::size_t length = std::min(kChunk, count - at);
      float* slot = length <= kInline ? payload_of(next_, 0, length) : buffer(next_ % kFlags);
      if (rank_ == 0) {
        while (next_ > credit_ + kFlags)
          credit_ = memory_.word(kCredit).load(std::memory_order_acquire);
        write(slot, values + at, nullptr, length, false);
        memory_.word(flag_of(next_, 0)).store(next_, std::memory_order_release);
      } else {
        await(next_);
        write(values + at, slot, nullptr, length, streams);
        memory_.word(kCredit).store(next_, std::memory_order_release);
      }
    }
    if (streams) _mm_sfence();
  }

  void await(std::uint64_t message) const {
    while (memory_.word(flag_of(message, 1 - rank_)).load(std::memory_order_acquire) != message)
      _mm_pause();
  }

  [[nodiscard]] float* buffer(std::size_t index) const {
    return reinterpret_cast<float*>(memory_.at(2 * kFlags * kLine + index * kStride));
  }

  static std::size_t flag_of(std::uint64_t message, int writer) {
    return (writer * kFlags + message % kFlags) * kLine;
  }

  /// A rank writes where it has read three messages before.
  [[nodiscard]] float* payload_of(std::uint64_t message, int writer, std::size_t length) const {
    if (length > kInline) return buffer((message / 3 + writer) % 2 * 3 + message % 3);
    return reinterpret_cast<float*>(memory_.at(flag_of(message, writer) + 32));
  }

  void send(std::uint64_t message, const float* values, std::size_t length) const {
    std::memcpy(payload_of(message, rank_, length), values, length * sizeof(float));
    memory_.word(flag_of(message, rank_)).store(message, std::memory_order_release);
  }

  [[gnu::target("avx2")]] static void write(float* to, const float* from, const float* added,
                                            std::size_t length, bool streams) {
    if (added == nullptr && !streams) return void(std::memcpy(to, from, length * sizeof(float)));
    std::size_t at = 0;
    const auto write_one = [&] { to[at] = added != nullptr ? from[at] + added[at] : from[at]; };
    for (; at < length && reinterpret_cast<std::uintptr_t>(to + at) % 32 != 0; ++at) write_one();
    for (; at + 8 <= length; at += 8) {
      __m256 values = _mm256_loadu_ps(from + at);
      if (added != nullptr) values += _mm256_loadu_ps(added + at);
      streams ? _mm256_stream_ps(to + at, values) : _mm256_store_ps(to + at, values);
    }
    for (; at < length; ++at) write_one();
  }

  int rank_;
  SharedBytes memory_{kCredit + kLine};
  std::uint64_t next_ = 1;
  std::uint64_t credit_ = 0;
};

#else

struct BareExchange {
  static bool serves(Collective) { return false; }
  explicit BareExchange(int) {}
  void run(Collective, const float*, float*, std::size_t) { std::abort(); }
};

#endif

}  // namespace riser::perf
