// What the tests of calls on a stream share with the mutation tests.
#pragma once

#include <cstring>
#include <random>

#include "tests/regions/script.hpp"

namespace riser::test {

template <class T>
Bytes as_bytes_of(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

/// Indices in a rank's memory.
template <class T>
class Indices {
 public:
  Indices(const TestRank& self, const std::vector<T>& values)
      : buffer_(self, as_bytes_of(values)), count_(values.size()) {}

  operator Input() const {  // NOLINT(google-explicit-constructor)
    return {buffer_.data(), count_, data_type_of<T>()};
  }

 private:
  Buffer buffer_;
  std::size_t count_;
};

inline void finish_calls(const TestRank& self, const Region& region) {
  if (self.on_card) {
    EXPECT_HIP(hipStreamSynchronize(self.stream));
  }
  region.check();
}

/// All ranks add small whole numbers to a few rows at once, some of them many times.
void check_sums(RegionRank rank, DataType type, std::size_t row_elements, int rounds = 2);

/// All ranks add to one row over and over, so its lock passes straight from one to the next.
void check_contended_sums(RegionRank rank);

}  // namespace riser::test
