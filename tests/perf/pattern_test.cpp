#include "cli/perf/pattern.hpp"

#include <gtest/gtest.h>

#include "base/names.hpp"

namespace riser::perf {
namespace {

TEST(Pattern, CountsEveryWrongElement) {
  for (const DataType type : all_values<DataType>()) {
    const std::size_t size = element_bytes(type);
    std::vector<std::byte> buffer(20'000 * size);
    const Pattern sum = Pattern::reduced(type, ReduceOp::sum, 4);
    sum.fill(buffer);
    EXPECT_EQ(sum.count_wrong(buffer), 0);
    buffer.front() ^= std::byte{1};
    buffer.back() ^= std::byte{1};
    EXPECT_EQ(sum.count_wrong(buffer), 2);
    EXPECT_GT(sum.count_wrong(std::span(buffer).subspan(256)), 15'000)
        << "a shifted result must not pass";
    EXPECT_GT(Pattern::reduced(type, ReduceOp::sum, 3).count_wrong(buffer), 15'000);
  }
}

}  // namespace
}  // namespace riser::perf
