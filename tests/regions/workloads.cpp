#include "tests/regions/workloads.hpp"

#include "base/vocabulary.hpp"
#include "exec/element.hpp"

namespace riser::test {
namespace {

template <class T>
Bytes numbers_as(const std::vector<int>& numbers) {
  std::vector<T> values;
  values.reserve(numbers.size());
  for (const int number : numbers)
    values.push_back(Element<T>::narrow(static_cast<Element<T>::Wide>(number)));
  return as_bytes_of(values);
}

Bytes numbers_as(DataType type, const std::vector<int>& numbers) {
  if (type == DataType::float16) return numbers_as<Float16>(numbers);
  if (type == DataType::bfloat16) return numbers_as<BFloat16>(numbers);
  if (type == DataType::float32) return numbers_as<float>(numbers);
  if (type == DataType::float64) return numbers_as<double>(numbers);
  if (element_bytes(type) == 8) return numbers_as<std::int64_t>(numbers);
  if (element_bytes(type) == 4) return numbers_as<std::int32_t>(numbers);
  return numbers_as<std::int8_t>(numbers);
}

}  // namespace

void check_sums(RegionRank rank, DataType type, std::size_t row_elements, int rounds) {
  constexpr std::size_t kRows = 5;
  constexpr std::size_t kCount = 7;
  const TestRank& self = rank.self;
  const Table table{row_elements * element_bytes(type), element_bytes(type)};
  Region region(rank.comm, {.bytes = table.offset + kRows * table.row_bytes,
                            .page_bytes = 256,
                            .homes = Homes::interleaved});
  std::vector<int> totals(kRows * row_elements);
  std::mt19937 random(static_cast<unsigned>(row_elements));
  for (int round = 0; round < rounds; ++round) {
    std::vector<std::int32_t> own_rows;
    std::vector<int> own_amounts;
    for (std::size_t i = 0; i < kCount * self.size; ++i) {
      const bool is_own = i % self.size == self.rank;
      const auto row = static_cast<std::int32_t>(random() % kRows);
      if (is_own) own_rows.push_back(row);
      for (std::size_t element = 0; element < row_elements; ++element) {
        const int amount = static_cast<int>(random() % 7) - 3;
        totals[row * row_elements + element] += amount;
        if (is_own) own_amounts.push_back(amount);
      }
    }
    const Indices indices(self, own_rows);
    const Buffer amounts(self, numbers_as(type, own_amounts));
    const Buffer seen(self, Bytes(kRows * table.row_bytes));
    region.enqueue_barrier(self.stream);
    region.scatter_add(table, indices, {amounts.data(), own_amounts.size(), type}, self.stream);
    region.enqueue_barrier(self.stream);
    region.get(table.offset, {seen.data(), totals.size(), type}, self.stream);
    finish_calls(self, region);
    EXPECT_TRUE(same_bytes(seen.read(), numbers_as(type, totals))) << static_cast<int>(type);
  }
}

void check_contended_sums(RegionRank rank) {
  constexpr int kSums = 12;
  constexpr std::size_t kElements = 320;
  constexpr std::size_t kBytes = kElements * sizeof(int);
  const TestRank& self = rank.self;
  Region region(rank.comm, {.bytes = kBytes});
  const Indices<std::int32_t> first(self, {0});
  const Buffer ones(self, as_bytes_of(std::vector(kElements, 1)));
  const Buffer seen(self, Bytes(kBytes));
  region.enqueue_barrier(self.stream);
  for (int sum = 0; sum < kSums; ++sum)
    region.scatter_add({kBytes}, first, {ones.data(), kElements, DataType::int32}, self.stream);
  region.enqueue_barrier(self.stream);
  region.get(0, {seen.data(), kElements, DataType::int32}, self.stream);
  finish_calls(self, region);
  EXPECT_TRUE(same_bytes(seen.read(), as_bytes_of(std::vector(kElements, kSums * self.size))));
}

}  // namespace riser::test
