// The enumerations that every layer shares. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "riser/types.hpp"

namespace riser {

enum class Collective : std::uint8_t {
  all_reduce,
  broadcast,
  gather,
  reduce,
  all_gather,
  reduce_scatter,
  scatter,
  all_to_all,
  all_to_all_v,  ///< Only keeps its place among the collectives. Its data goes by send and recv.
  send,
  recv,
};
enum class Algorithm : std::uint8_t { ring, tree, oneshot, twoshot, hierarchical };
enum class TransportKind : std::uint8_t { p2p, host, verbs, tcp };

constexpr bool is_network(TransportKind transport) { return transport >= TransportKind::verbs; }

/// How a reader learns that data has come: by a flag behind it, or by one in each 8-byte word.
enum class Protocol : std::uint8_t { simple, ll };

constexpr bool is_lossy(Codec codec) { return codec > Codec::lossless; }

/// A sum of inputs that each rank has multiplied by a factor of its own. Callers never pass it.
inline constexpr auto kPreMulSum = static_cast<ReduceOp>(5);

/// The most ranks in one communicator.
inline constexpr int kMaxRanks = 256;

constexpr std::size_t element_bytes(DataType type) {
  switch (type) {
    case DataType::int8:
    case DataType::uint8:
    case DataType::float8_e4m3:
    case DataType::float8_e5m2:
      return 1;
    case DataType::float16:
    case DataType::bfloat16:
      return 2;
    case DataType::int32:
    case DataType::uint32:
    case DataType::float32:
      return 4;
    case DataType::int64:
    case DataType::uint64:
    case DataType::float64:
      return 8;
  }
  return 0;
}

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace riser
