#pragma once

#include <memory>

#include "tests/support/ranks.hpp"

namespace riser::test {

enum class Kind : std::uint8_t { all_reduce, broadcast, gather };

struct Case {
  Kind kind;
  std::size_t count;
  ncclDataType_t type = ncclInt32;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  bool in_place = false;
  bool misaligned = false;
  std::uint64_t seed = 0;
};

/// One rank's part in a collective, with its buffers and the result that it must give.
class CheckedCall {
 public:
  CheckedCall(const TestRank& self, const Case& spec);

  [[nodiscard]] ncclResult_t start() const { return start(self_.stream); }
  [[nodiscard]] ncclResult_t start(hipStream_t stream) const;
  /// Also checks that the input is unchanged.
  void verify() const;

 private:
  TestRank self_;
  Case spec_;
  Bytes input_;
  Bytes expected_;
  std::unique_ptr<Buffer> send_;
  std::unique_ptr<Buffer> receive_;
  const void* sendbuff_ = nullptr;
};

void check(const TestRank& self, const Case& spec);

/// Starts all the calls before it waits for any, which keeps the queues full.
void check_together(const TestRank& self, const std::vector<Case>& cases, bool grouped);

/// A seeded mix of every collective, type and operation.
std::vector<Case> random_cases(std::uint64_t seed, int cases, int ranks, std::size_t max_count);

}  // namespace riser::test
