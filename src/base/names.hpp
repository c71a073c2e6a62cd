// How users spell the shared enumerations.
#pragma once

#include <array>
#include <string_view>

#include "base/vocabulary.hpp"

namespace riser {

/// Every value's name, in the enumeration's order.
template <class Enum>
struct Names;

template <>
struct Names<Collective> {
  static constexpr auto all = std::to_array<std::string_view>(
      {"allreduce", "broadcast", "gather", "reduce", "allgather", "reducescatter", "scatter",
       "alltoall", "alltoallv", "send", "recv"});
};

template <>
struct Names<Algorithm> {
  static constexpr auto all =
      std::to_array<std::string_view>({"ring", "tree", "oneshot", "twoshot", "hierarchical"});
};

template <>
struct Names<Protocol> {
  static constexpr auto all = std::to_array<std::string_view>({"Simple", "LL"});
};

template <>
struct Names<TransportKind> {
  static constexpr auto all = std::to_array<std::string_view>({"p2p", "host", "verbs", "tcp"});
};

template <>
struct Names<Codec> {
  static constexpr auto all =
      std::to_array<std::string_view>({"none", "lossless", "bf16", "int8", "int6"});
};

template <>
struct Names<ReduceOp> {
  static constexpr auto all = std::to_array<std::string_view>({"sum", "prod", "max", "min", "avg"});
};

template <>
struct Names<DataType> {
  static constexpr auto all = std::to_array<std::string_view>(
      {"int8", "uint8", "int32", "uint32", "int64", "uint64", "half", "float", "double", "bfloat16",
       "fp8_e4m3", "fp8_e5m2"});
};

template <class Enum>
inline constexpr std::size_t kValueCount = Names<Enum>::all.size();

template <class Enum>
constexpr std::array<Enum, kValueCount<Enum>> all_values() {
  std::array<Enum, kValueCount<Enum>> values{};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Enum>(i);
  return values;
}

template <class Enum>
constexpr std::string_view name_of(Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < kValueCount<Enum> ? Names<Enum>::all[index] : "unknown";
}

}  // namespace riser
