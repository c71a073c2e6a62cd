#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "tests/support/ranks.hpp"

namespace riser::test {

/// A rank's buffer of elements.
template <class T>
class Tensor {
 public:
  Tensor(const TestRank& owner, const std::vector<T>& values)
      : owner_(owner), count_(values.size()), buffer_(owner, bytes_of(values)) {}
  Tensor(const TestRank& owner, std::size_t count, T value)
      : Tensor(owner, std::vector<T>(count, value)) {}

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(buffer_.data()); }
  [[nodiscard]] std::size_t size() const { return count_; }

  /// In the order of the owner's stream.
  void fill(T value) const {
    const std::vector<T> values(count_, value);
    if (owner_.on_card) {
      EXPECT_HIP(hipMemcpyAsync(data(), values.data(), count_ * sizeof(T),
                                hip::Copy::host_to_device, owner_.stream));
    } else {
      std::ranges::copy(values, data());
    }
  }

  /// After the work on the owner's stream.
  [[nodiscard]] std::vector<T> read() const {
    if (owner_.on_card) {
      EXPECT_HIP(hipStreamSynchronize(owner_.stream));
    }
    std::vector<T> values(count_);
    std::ranges::copy(buffer_.read(), reinterpret_cast<std::byte*>(values.data()));
    return values;
  }

 private:
  static Bytes bytes_of(const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return {bytes.begin(), bytes.end()};
  }

  TestRank owner_;
  std::size_t count_;
  Buffer buffer_;
};

/// Host ranks, and cards over each home and each ABI, with four hardware queues and with one.
inline std::vector<Cluster> client_clusters(Spread spread) {
  return {{kHostRanks, 3, spread},
          {"p2p", 3, spread, {{"RISER_VGPU_ABI", "7"}}},
          {"p2p", 3, spread, {{"RISER_VGPU_ABI", "5"}, {"GPU_MAX_HW_QUEUES", "1"}}},
          {"no-p2p", 3, spread, {{"RISER_VGPU_ABI", "6"}, {"GPU_MAX_HW_QUEUES", "1"}}}};
}

}  // namespace riser::test
