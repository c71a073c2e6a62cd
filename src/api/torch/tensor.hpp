// A CPU tensor, described without PyTorch's headers, which take long to compile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/vocabulary.hpp"
#include "comm/spans.hpp"

namespace riser::pytorch {

struct ElementType {
  /// `bytes` and `integer16` have no DataType, so they travel as bytes.
  enum class Kind : std::uint8_t { floating, integer, boolean, complex, integer16, bytes };

  std::string_view name;
  Kind kind;
  DataType part;
  std::uint32_t parts;
  Content content = Content::plain;

  [[nodiscard]] std::size_t bytes() const { return parts * element_bytes(part); }
};

inline constexpr ElementType kByte{"Byte", ElementType::Kind::integer, DataType::uint8, 1};

struct Tensor {
  struct Axis {
    std::int64_t size;
    std::int64_t stride_bytes;
  };

  std::byte* data;
  ElementType element;
  std::uint64_t count;
  std::vector<Axis> axes = {};  ///< None if it is contiguous.

  [[nodiscard]] bool is_contiguous() const { return axes.empty(); }
  [[nodiscard]] std::uint64_t bytes() const { return count * element.bytes(); }
};

/// From its first byte to its last, with the gaps between.
Span span_of(const Tensor& tensor);

/// Whether a byte belongs to one of the first and one of the second. Tensors that only interleave,
/// such as two columns, do not overlap.
bool overlap(std::span<const Tensor> some, std::span<const Tensor> others);
/// Whether a byte belongs to two of the elements, in one tensor or in two.
bool overlap_among(std::span<const Tensor> tensors);

/// These go in the order of the indices, since ranks may lay one shape out differently.
void pack(const Tensor& tensor, std::byte* packed);
void unpack(const std::byte* packed, const Tensor& tensor);

}  // namespace riser::pytorch
