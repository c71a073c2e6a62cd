#include "api/torch/tensor.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

namespace riser::pytorch {
namespace {

using Axes = std::span<const Tensor::Axis>;

/// Runs of bytes, repeated along axes whose strides descend.
struct Grid {
  std::int64_t begin;
  std::int64_t run_bytes;
  Axes axes;

  [[nodiscard]] std::int64_t end() const {
    std::int64_t end = begin + run_bytes;
    for (const auto& [size, stride] : axes) end += (size - 1) * stride;
    return end;
  }
  [[nodiscard]] std::int64_t outer_stride() const {
    return axes.empty() ? 0 : axes.front().stride_bytes;
  }
  /// The first of the slices that lie so far apart, and their number.
  [[nodiscard]] std::pair<Grid, std::int64_t> slices(std::int64_t stride) const {
    if (outer_stride() != stride) return {*this, 1};
    return {{begin, run_bytes, axes.subspan(1)}, axes.front().size};
  }
  [[nodiscard]] Grid shifted(std::int64_t bytes) const { return {begin + bytes, run_bytes, axes}; }
};

/// It keeps its axes in `axes`. PyTorch has no negative strides.
Grid grid_of(const Tensor& tensor, std::vector<Tensor::Axis>& axes) {
  axes = tensor.axes;
  std::erase_if(axes, [](const Tensor::Axis& axis) { return axis.size == 1; });
  std::ranges::sort(axes, std::greater(), &Tensor::Axis::stride_bytes);
  const std::uint64_t run = tensor.is_contiguous() ? tensor.bytes() : tensor.element.bytes();
  return {reinterpret_cast<std::intptr_t>(tensor.data), static_cast<std::int64_t>(run), axes};
}

/// Two slices meet or not by the difference of their indices alone, so few pairs need a look.
bool meet(const Grid& one, const Grid& other) {
  if (one.begin >= other.end() || other.begin >= one.end()) return false;
  const std::int64_t stride = std::max(one.outer_stride(), other.outer_stride());
  if (stride == 0) return true;
  const auto [mine, my_count] = one.slices(stride);
  const auto [theirs, their_count] = other.slices(stride);
  const std::int64_t last = std::min(their_count - 1, (mine.end() - theirs.begin) / stride);
  for (std::int64_t lead = std::max(1 - my_count, (mine.begin - theirs.end()) / stride);
       lead <= last; ++lead) {
    if (meet(mine, theirs.shifted(lead * stride))) return true;
  }
  return false;
}

bool meets_itself(const Grid& grid) {
  if (grid.axes.empty()) return false;
  const std::int64_t stride = grid.outer_stride();
  const auto [slice, count] = grid.slices(stride);
  for (std::int64_t lead = 1; lead < count && slice.begin + lead * stride < slice.end(); ++lead) {
    if (meet(slice, slice.shifted(lead * stride))) return true;
  }
  return meets_itself(slice);
}

template <class Visit>
void walk(std::byte* first, Axes axes, const Visit& visit) {
  const auto [size, stride] = axes.front();
  if (axes.size() == 1) {
    for (std::int64_t index = 0; index < size; ++index) visit(first + index * stride);
    return;
  }
  for (std::int64_t index = 0; index < size; ++index)
    walk(first + index * stride, axes.subspan(1), visit);
}

/// Calls `visit(address, bytes)` for each run of adjacent elements, in order.
template <class Visit>
void for_each_run(const Tensor& tensor, const Visit& visit) {
  if (tensor.count == 0) return;
  if (tensor.is_contiguous()) return visit(tensor.data, tensor.bytes());
  Axes axes = tensor.axes;
  auto bytes = static_cast<std::int64_t>(tensor.element.bytes());
  for (; axes.size() > 1 && axes.back().stride_bytes == bytes; axes = axes.first(axes.size() - 1))
    bytes *= axes.back().size;
  // With a constant size, the copy of a float is one move.
  if (bytes == 4) return walk(tensor.data, axes, [&](std::byte* run) { visit(run, 4); });
  walk(tensor.data, axes, [&](std::byte* run) { visit(run, bytes); });
}

}  // namespace

Span span_of(const Tensor& tensor) {
  if (tensor.count == 0) return {};
  std::uint64_t extent = tensor.is_contiguous() ? tensor.bytes() : tensor.element.bytes();
  for (const auto& [size, stride] : tensor.axes) extent += (size - 1) * stride;
  return Span::of(tensor.data, extent);
}

bool overlap(std::span<const Tensor> some, std::span<const Tensor> others) {
  std::vector<Tensor::Axis> my_axes;
  std::vector<Tensor::Axis> their_axes;
  for (const Tensor& one : some) {
    for (const Tensor& other : others) {
      if (span_of(one).overlaps(span_of(other)) &&
          meet(grid_of(one, my_axes), grid_of(other, their_axes)))
        return true;
    }
  }
  return false;
}

bool overlap_among(std::span<const Tensor> tensors) {
  std::vector<Tensor::Axis> axes;
  for (; !tensors.empty(); tensors = tensors.subspan(1)) {
    if (tensors.front().count != 0 && meets_itself(grid_of(tensors.front(), axes))) return true;
    if (overlap(tensors.first(1), tensors.subspan(1))) return true;
  }
  return false;
}

void pack(const Tensor& tensor, std::byte* packed) {
  for_each_run(tensor, [&](const std::byte* run, std::size_t bytes) {
    std::memcpy(packed, run, bytes);
    packed += bytes;
  });
}

void unpack(const std::byte* packed, const Tensor& tensor) {
  for_each_run(tensor, [&](std::byte* run, std::size_t bytes) {
    std::memcpy(run, packed, bytes);
    packed += bytes;
  });
}

}  // namespace riser::pytorch
