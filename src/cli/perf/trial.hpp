// Checks and times one call at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/names.hpp"
#include "cli/perf/estimate.hpp"
#include "collectives/shape.hpp"
#include "comm/comm.hpp"

namespace riser::perf {

/// Whether it is timed as a group of Sends and Recvs. `send` stands for sendrecv, in which each
/// rank sends to the next.
constexpr bool is_exchange(Collective collective) {
  return collective == Collective::send || collective == Collective::all_to_all_v;
}

constexpr std::string_view timed_name(Collective collective) {
  return collective == Collective::send ? "sendrecv" : name_of(collective);
}

/// The uneven all-to-all has that of the even one on average.
constexpr Shape timed_shape(Collective collective) {
  if (collective == Collective::send) return {Shape::Blocks::one, Shape::Blocks::one};
  return shape_of(is_exchange(collective) ? Collective::all_to_all : collective);
}

struct TrialOptions {
  int iterations;
  int warmup_iterations;
  bool check;
  bool is_realistic = false;  ///< For half, bfloat16 and float, in sums, averages and moves.
};

struct Measurement {
  double time_us = 0;       ///< For one call, averaged over the ranks that take part.
  std::uint64_t wrong = 0;  ///< Elements, summed over the ranks.
  double error = 0;         ///< The largest relative RMS error of any rank.
  /// What all ranks wrote to queues in one call, and what they would have without a codec.
  std::uint64_t link_bytes = 0;
  std::uint64_t plain_link_bytes = 0;

  static auto fields(auto& self) {
    return std::tie(self.time_us, self.wrong, self.error, self.link_bytes, self.plain_link_bytes);
  }
};

/// A rank's buffer, with a copy on the host for filling and checking when it is on a card.
class Buffer {
 public:
  Buffer(std::size_t bytes, hip::Stream stream);

  [[nodiscard]] std::byte* address() const { return card_ ? card_.get() : host_.data(); }
  [[nodiscard]] std::span<std::byte> host() const { return {host_.data(), host_.size()}; }
  void upload() const;
  void download() const;

 private:
  Mapping host_;
  hip::DeviceMemory card_;
  hip::Stream stream_;
};

/// One rank's part. Its measurements are collective, and its card must be current.
class Trial {
 public:
  using Enqueue = std::function<void(std::span<const Call>, hip::Stream)>;

  /// `foreign` makes another library's calls on the current card. `comm` then only keeps the ranks
  /// in step.
  Trial(std::shared_ptr<Comm> comm, const TrialOptions& options, Enqueue foreign = {});

  /// It brings its own buffers. It checks a first call, and also the last timed one, except in
  /// place, where calls feed on each other.
  [[nodiscard]] Measurement measure(Call call, bool in_place) const;
  /// The same for an exchange, whose messages have `call.count` elements on average.
  [[nodiscard]] Measurement measure_exchange(const Call& call) const;
  /// Send and Recv of `count` floats, while the other ranks rest.
  [[nodiscard]] Measurement measure_path(int writer, int reader, std::uint64_t count) const;

 private:
  void synchronise() const;
  /// Several calls make a group.
  void repeat(std::span<const Call> calls, int times) const;
  /// This rank's part alone. `check` runs after the first call and, with `recheck`, the last.
  [[nodiscard]] Measurement time(std::span<const Call> calls, bool recheck,
                                 const std::function<Deviation()>& check) const;
  [[nodiscard]] double seconds_of(std::span<const Call> calls) const;
  [[nodiscard]] bool is_realistic(const Call& call) const;
  [[nodiscard]] Pattern input_of(const Call& call, int rank) const;
  [[nodiscard]] Deviation deviation_of(const Call& call, const Buffer& output) const;
  [[nodiscard]] Measurement over_all_ranks(const Measurement& mine, int taking_part) const;

  std::shared_ptr<Comm> comm_;
  TrialOptions options_;
  Enqueue foreign_;
  hip::OwnedStream stream_;
  Buffer token_{1, stream_.get()};
};

}  // namespace riser::perf
