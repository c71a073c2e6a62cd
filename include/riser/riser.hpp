// Riser's C++ API. Every failure is a riser::Error. docs/api.md has the rules.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

#include "riser/error.hpp"
#include "riser/types.hpp"

struct ihipStream_t;

namespace riser {

/// A hipStream_t. Host ranks ignore it.
using Stream = ihipStream_t*;

/// One caller makes an id and hands its bytes to every rank.
struct UniqueId {
  std::array<std::byte, 128> bytes;

  RISER_EXPORT static UniqueId create();
};

/// Where a rank runs, and so where its buffers lie.
class Device {
 public:
  static constexpr Device host() { return Device(std::nullopt); }
  /// By HIP device number.
  static constexpr Device card(int index) { return Device(index); }

  [[nodiscard]] constexpr std::optional<int> card_index() const { return card_; }

 private:
  constexpr explicit Device(std::optional<int> card) : card_(card) {}

  std::optional<int> card_;
};

template <class T>
consteval DataType data_type_of() {
  if constexpr (std::is_same_v<T, Float16>) {
    return DataType::float16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DataType::bfloat16;
  } else if constexpr (std::is_same_v<T, Float8E4M3>) {
    return DataType::float8_e4m3;
  } else if constexpr (std::is_same_v<T, Float8E5M2>) {
    return DataType::float8_e5m2;
  } else if constexpr (std::is_same_v<T, float>) {
    return DataType::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DataType::float64;
  } else {
    static_assert(std::is_integral_v<T> && !std::is_same_v<T, bool> &&
                      (sizeof(T) == 1 || sizeof(T) == 4 || sizeof(T) == 8),
                  "Riser has no such element type");
    constexpr bool is_signed = std::is_signed_v<T>;
    if (sizeof(T) == 1) return is_signed ? DataType::int8 : DataType::uint8;
    if (sizeof(T) == 4) return is_signed ? DataType::int32 : DataType::uint32;
    return is_signed ? DataType::int64 : DataType::uint64;
  }
}

/// A span that knows its element type at run time. Any span, vector or array converts to one.
template <class Void>
struct Elements {
  Void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::uint8;

  /// For a buffer that this rank ignores.
  Elements() = default;
  Elements(Void* first, std::size_t elements, DataType element_type)
      : data(first), count(elements), type(element_type) {}

  template <std::ranges::contiguous_range Range>
    requires std::is_convertible_v<decltype(std::ranges::data(std::declval<Range&>())), Void*>
  Elements(Range&& range)  // NOLINT(google-explicit-constructor)
      : Elements(std::ranges::data(range), std::ranges::size(range),
                 data_type_of<std::ranges::range_value_t<Range>>()) {}
};

using Input = Elements<const void>;
using Output = Elements<void>;

class Comm;
class Region;

/// One rank of a communicator. Calls on a card are ordered on their stream; calls on the host are
/// complete on return. In place, the smaller buffer is the rank's own block of the larger.
class RISER_EXPORT Communicator {
 public:
  /// Returns when all ranks have joined.
  Communicator(const UniqueId& id, int rank, int size, Device device);
  /// With a codec in place of RISER_COMPRESS. All ranks must give the same.
  Communicator(const UniqueId& id, int rank, int size, Device device, Codec codec);
  /// Every rank of a communicator, in this process.
  static std::vector<Communicator> create_all(std::span<const Device> devices);
  static std::vector<Communicator> create_all(std::span<const Device> devices, Codec codec);

  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&&) noexcept = default;
  /// Waits for this rank's calls, unless a region or a graph still holds the rank.
  ~Communicator() = default;

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;

  void all_reduce(Input input, Output output, ReduceOp op = ReduceOp::sum, Stream stream = nullptr);
  /// Only the root writes `output`.
  void reduce(Input input, Output output, int root, ReduceOp op = ReduceOp::sum,
              Stream stream = nullptr);
  /// `input` has a block for each rank, and `output` gets the reduction of this rank's.
  void reduce_scatter(Input input, Output output, ReduceOp op = ReduceOp::sum,
                      Stream stream = nullptr);
  /// Only the root reads `input`.
  void broadcast(Input input, Output output, int root, Stream stream = nullptr);
  /// Only the root writes `output`, with every rank's input in rank order.
  void gather(Input input, Output output, int root, Stream stream = nullptr);
  void all_gather(Input input, Output output, Stream stream = nullptr);
  /// Only the root reads `input`, which has a block for each rank.
  void scatter(Input input, Output output, int root, Stream stream = nullptr);
  /// Block r of `input` goes to rank r, and block r of `output` comes from it.
  void all_to_all(Input input, Output output, Stream stream = nullptr);

  /// These may wait for the peer, so calls that depend on each other belong in one group.
  void send(Input input, int peer, Stream stream = nullptr);
  void recv(Output output, int peer, Stream stream = nullptr);

  /// Throws the error that broke this rank, if one has. This is how a kernel's errors arrive.
  void check() const;
  /// Ends this rank's running and future calls without its peers. Any thread may call it.
  void abort();

 private:
  friend class Region;

  explicit Communicator(std::shared_ptr<Comm> comm) : comm_(std::move(comm)) {}
  static std::vector<Communicator> wrap(std::vector<std::shared_ptr<Comm>> comms);
  [[nodiscard]] const std::shared_ptr<Comm>& self() const;

  std::shared_ptr<Comm> comm_;
};

/// Starts together the calls that `calls` makes, so that one thread can drive several ranks.
/// If `calls` throws, none of them runs.
RISER_EXPORT void group(const std::function<void()>& calls);

}  // namespace riser
