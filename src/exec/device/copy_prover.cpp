#include "exec/device/copy_prover.hpp"

#include <thread>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/shared_words.hpp"
#include "ras/watchdog.hpp"

namespace riser {
namespace {

/// The second finds caches that still hold the first's data.
constexpr std::uint64_t kRounds = 2;
/// Each copy is then large enough that no runtime gives it to a kernel.
constexpr std::size_t kWordsPerRank = (128 << 10) / sizeof(std::uint64_t);

std::uint64_t pattern(std::uint64_t round, int rank, std::size_t index) {
  return ((round * kMaxRanks + rank) << 32 | index) * 0x9e37'79b9'7f4a'7c15;
}

}  // namespace

void CopyProver::prove(const Setup& setup, double timeout_seconds) {
  const std::size_t words = kWordsPerRank * setup.bootstrap.size();
  setup.bootstrap.all_succeed(
      [&] { result_ = hip::allocate_pinned((words + 1) * sizeof(std::uint64_t)); });
  for (std::uint64_t round = 1; round <= kRounds; ++round) {
    std::vector<std::uint64_t> input(words + 1, round);
    for (std::size_t i = 0; i < words; ++i) input[i] = pattern(round, setup.bootstrap.rank(), i);
    CopySchedule::TestState state{};
    state.counter.position = round - 1;
    // In a barrier of its own, which takes any earlier work on the card off the clock.
    setup.bootstrap.all_succeed([&] {
      memory_.push_back(hip::upload(std::as_bytes(std::span(&state, 1)), stream_.get()));
      memory_.push_back(hip::upload(std::as_bytes(std::span(input)), stream_.get()));
    });
    setup.bootstrap.all_succeed([&] { run_round(setup, round, timeout_seconds); });
  }
  schedule_.forget_tests();
  stream_.reset();
}

/// The buffer's last word is the round's number, whose arrival shows that all else is done. Waiting
/// for the stream could not be ended.
void CopyProver::run_round(const Setup& setup, std::uint64_t round, double timeout_seconds) {
  const std::size_t words = kWordsPerRank * setup.bootstrap.size();
  const std::size_t bytes = words * sizeof(std::uint64_t);
  Job job{};
  job.input = job.output = memory_.back().get();
  job.schedule = {.block_bytes = bytes, .rounds = 0, .chunk_bytes = 0, .channels = 1, .parts = 0};
  job.reduction = make_reduction(DataType::uint64, ReduceOp::sum, setup.bootstrap.size());
  auto* state = reinterpret_cast<CopySchedule::TestState*>(memory_[memory_.size() - 2].get());
  auto* result = reinterpret_cast<std::uint64_t*>(result_.get());
  try {
    for (PipelineStep pipeline = schedule_.open_test(job, state);
         schedule_.queue(pipeline, stream_.get());)
      continue;
    hip::start_copy(result, job.output, bytes, stream_.get());
    hip::start_copy(result + words, job.output + bytes, sizeof round, stream_.get());
    hip::record(fence_.get(), stream_.get());
    for (Timeout timeout(timeout_seconds); observe(result[words]) != round;
         std::this_thread::sleep_for(std::chrono::microseconds(200))) {
      if (const auto failure = setup.watchdog->failure()) throw Error(*failure);
      if (timeout.passed()) fail(ErrorCode::hip, "their test did not end in {} s", timeout_seconds);
    }
  } catch (const std::exception&) {
    publish(journal_.stop, 1);
    throw;
  }
  for (std::size_t i = 0; i < words; ++i) {
    std::uint64_t sum = 0;
    for (int rank = 0; rank < setup.bootstrap.size(); ++rank) sum += pattern(round, rank, i);
    if (result[i] != sum) fail(ErrorCode::hip, "in their test, data arrived stale or corrupt");
  }
}

}  // namespace riser
