#pragma once

#include <future>
#include <memory>

#include "tests/support/ranks.hpp"

namespace riser::test {

enum class Kind : std::uint8_t {
  all_reduce,
  broadcast,
  gather,
  reduce,
  all_gather,
  reduce_scatter,
  scatter,
  all_to_all,
  all_reduce_with_bias,
  /// Every rank sends to the one `root` places on, and receives from the one as far back.
  shift,
};
inline constexpr int kKindCount = 10;

/// For a sum: where each rank's factor lies.
enum class Scalar : std::uint8_t { none, host, device };

struct Case {
  Kind kind;
  std::size_t count;
  ncclDataType_t type = ncclInt32;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  bool in_place = false;
  bool misaligned = false;
  std::uint64_t seed = 0;
  Scalar scalar = Scalar::none;
  bool registered = false;  ///< The input, as a window that lasts as long as the communicator.
};

/// One rank's part in a collective, with its buffers and the result that it must give.
class CheckedCall {
 public:
  CheckedCall(const TestRank& self, const Case& spec);

  [[nodiscard]] ncclResult_t start() const { return start(self_.stream); }
  [[nodiscard]] ncclResult_t start(hipStream_t stream) const;
  /// Puts back what the output held at first, in the stream's order.
  void reset() const;
  /// Also checks that the input is unchanged.
  void verify() const;
  /// After a failure: each byte of the output is right, or spoiled, or as it was.
  [[nodiscard]] testing::AssertionResult has_nothing_wrong() const;

 private:
  void make_buffers(const Bytes& bias);
  [[nodiscard]] ncclResult_t call(ncclRedOp_t op, hipStream_t stream) const;

  TestRank self_;
  Case spec_;
  Bytes input_;
  Bytes initial_;
  Bytes expected_;
  std::unique_ptr<Buffer> send_;
  std::unique_ptr<Buffer> receive_;
  std::unique_ptr<Buffer> bias_;
  std::unique_ptr<Buffer> factor_;
  std::uint64_t factor_bits_ = 0;
  const void* sendbuff_ = nullptr;
  void* recvbuff_ = nullptr;
  const void* biasbuff_ = nullptr;
};

/// Holds a stream until it is opened.
class Gate {
 public:
  explicit Gate(hipStream_t stream);
  void open() { promise_.set_value(); }

 private:
  std::promise<void> promise_;
};

void check(const TestRank& self, const Case& spec);

/// Runs the cases on every rank, from this one thread, in one group. They take turns on the
/// communicators.
void check_from_one_thread(const std::vector<std::vector<TestRank>>& communicators,
                           const std::vector<Case>& cases);
void select(const TestRank& rank);

/// Starts all the calls before it waits for any, which keeps the queues full.
void check_together(const TestRank& self, const std::vector<Case>& cases, bool grouped);

/// A seeded mix of every collective, type and operation.
std::vector<Case> random_cases(std::uint64_t seed, int cases, int ranks, std::size_t max_count);

}  // namespace riser::test
