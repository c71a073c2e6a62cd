// Status tables filled in by the test, for states that real ranks cannot be made to hold.
#include "status/diagnosis.hpp"

#include <gmock/gmock.h>

#include "status/liveness.hpp"
#include "status/report.hpp"

namespace riser::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Diagnosing : public testing::Test {
 protected:
  static constexpr int kRanks = 12;

  Diagnosing() {
    for (int rank = 0; rank < kRanks; ++rank) {
      table_->status(rank).state = {Presence::running, 0};
      table_->status(rank).heartbeat = UINT64_MAX;  // Never stale.
    }
  }

  SequenceLog& log_of(int rank) { return *table_->journal(rank).log(OpSequence::collectives()); }

  void start(int rank, std::uint64_t number, std::uint64_t count = 8) {
    const Signature call{
        count, Collective::all_reduce, Algorithm::ring, DataType::int8, ReduceOp::sum, 0, 0};
    log_of(rank).recent[number % SequenceLog::kRecent] = numbered(call.pack(), number);
    log_of(rank).started = number;
    finish(rank, number - 1);
  }

  void finish(int rank, std::uint64_t number) {
    std::ranges::fill(log_of(rank).finished_channels, number);
  }

  SharedStatusTable table_ = SharedStatusTable::create(kRanks);
};

TEST_F(Diagnosing, ComparesCallsByNumberAcrossAWrap) {
  for (const std::uint64_t wrap : {std::uint64_t{1} << 32, std::uint64_t{0}}) {
    for (std::uint64_t number = wrap - 3; number != wrap + 3; ++number)
      start(0, number, number % 7);
    for (std::uint64_t number = wrap - 3; number != wrap; ++number) start(1, number, number % 7);
    EXPECT_FALSE(find_mismatch(*table_, 0));
    EXPECT_FALSE(find_mismatch(*table_, 1));
    EXPECT_FALSE(is_started(*table_, {1, OpSequence::collectives(), wrap + 1}));
    EXPECT_TRUE(is_finished(*table_, {0, OpSequence::collectives(), wrap - 1}));
    start(1, wrap + 1, 99);
    EXPECT_THAT(find_mismatch(*table_, 0).value().own.what(), HasSubstr("count 99"));
    log_of(0) = log_of(1) = {};
  }
}

TEST_F(Diagnosing, IgnoresASignatureThatIsHalfWritten) {
  start(0, 33, 5);
  start(1, 1, 6);
  log_of(1).recent[1].second = log_of(0).recent[1].second;
  log_of(1).started = 33;
  EXPECT_FALSE(find_mismatch(*table_, 0));
}

TEST_F(Diagnosing, NeedsEveryChannelOfAPeerThatHasLeft) {
  start(0, 5);
  finish(1, 5);
  table_->status(1).state = {Presence::left, 0};
  EXPECT_FALSE(find_absence(*table_, 0));
  log_of(1).finished_channels[kMaxChannels - 1] = 4;
  EXPECT_THAT(find_absence(*table_, 0).value().own.what(),
              HasSubstr("rank 1 (process 0) has left"));
}

TEST_F(Diagnosing, TakesAnUnknownEndForAKillingOnlyInsideACall) {
  ExitStatusReader exit_reader({.pid = 1, .pid_namespace = 7, .start_time = 0}, this_process());
  table_->status(3).state = exit_reader.read().value();
  start(3, 1);
  EXPECT_THAT(find_killed_rank(*table_).value().own.what(),
              HasSubstr("rank 3 (process 0) has exited or was killed"));
  finish(3, 1);
  EXPECT_FALSE(find_killed_rank(*table_));
}

TEST_F(Diagnosing, NamesOnlyTheFirstFewOfManyLateRanks) {
  start(0, 1);
  start(1, 1);
  EXPECT_THAT(blame(*table_, {0, OpSequence::collectives(), 1}),
              AllOf(HasSubstr("rank 2 (process 0) has made no call yet"), HasSubstr("and 6 more"),
                    Not(HasSubstr("rank 1 "))));
}

TEST_F(Diagnosing, KeepsControlCharactersOffTheTerminal) {
  table_->status(0).name.set("\x1b[2J" + std::string(100, 'x'));
  EXPECT_EQ(report_on(*table_, 1).name, "?[2J" + std::string(60, 'x'));
}

}  // namespace
}  // namespace riser::test
