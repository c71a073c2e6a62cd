// Three nodes' status tables, joined by StatusSyncs whose messages the test carries.
#include "ras/status_sync.hpp"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <deque>
#include <random>

#include "status/diagnosis.hpp"

namespace riser::test {
namespace {

constexpr int kNodes = 3;

/// Rank r is on node r.
class StatusSyncing : public testing::Test {
 protected:
  struct End {
    StatusSync sync;
    std::deque<std::string> inbox = {};
  };

  StatusSyncing() {
    for (int rank = 0; rank < kNodes; ++rank) directory_.add(rank, {});
    for (int own = 0; own < kNodes; ++own) {
      tables_.push_back(SharedStatusTable::create(kNodes));
      table(own).status(own).state = {Presence::running, 0};
      for (int other = 0; other < kNodes; ++other) {
        if (other == own) continue;
        add_remote_rank(table(own).status(other), 100 + other, "192.0.2.1");
        ends_.emplace(std::pair(own, other), End{StatusSync(table(own), directory_, own, other)});
      }
    }
  }

  const StatusTable& table(int node) { return *tables_[node]; }
  End& end(int own, int other) { return ends_.at({own, other}); }

  void start(int rank, std::uint64_t number, std::uint64_t count = 8) {
    const Signature call{
        count, Collective::all_reduce, Algorithm::ring, DataType::int8, ReduceOp::sum, 0, 0};
    SequenceLog& log = *table(rank).journal(rank).log(OpSequence::collectives());
    log.recent[number % SequenceLog::kRecent] = numbered(call.pack(), number);
    log.started = number;
    finish(rank, number - 1);
  }
  void finish(int rank, std::uint64_t number) {
    table(rank).journal(rank).log(OpSequence::collectives())->finished = number;
  }

  int send_updates(int from, int to, StatusSync::Scope scope = StatusSync::Scope::all) {
    int messages = 0;
    end(from, to).sync.send_updates(scope, [&](const std::string& message) {
      end(to, from).inbox.push_back(message);
      ++messages;
    });
    return messages;
  }
  bool receive_one(int own, int other) {
    End& link = end(own, other);
    if (link.inbox.empty()) return false;
    link.sync.receive(link.inbox.front());
    link.inbox.pop_front();
    return true;
  }

  /// Says whether the messages came to an end.
  bool settle() {
    for (int round = 0; round < 5; ++round) {
      int messages = 0;
      for (const auto& [pair, link] : ends_) messages += send_updates(pair.first, pair.second);
      for (const auto& [pair, link] : ends_) {
        while (receive_one(pair.first, pair.second)) ++messages;
      }
      if (messages == 0) return true;
    }
    return false;
  }

  RankDirectory directory_;
  std::deque<SharedStatusTable> tables_;
  std::map<std::pair<int, int>, End> ends_;
};

TEST_F(StatusSyncing, NeverShowsARankAsGoneBeforeItsLastCallAsFinished) {
  std::mt19937 random(1);
  const auto shuffle_messages = [&] {
    for (int step = 0; step < 40; ++step) {
      const int own = static_cast<int>(random() % kNodes);
      const int other = (own + 1 + static_cast<int>(random() % 2)) % kNodes;
      if (random() % 2 == 0) {
        send_updates(own, other, static_cast<StatusSync::Scope>(random() % 3));
      } else {
        receive_one(own, other);
      }
      ASSERT_FALSE(find_absence(table(0), 0));
      ASSERT_FALSE(find_mismatch(table(0), 0));
    }
  };
  // Through the wrap of the counters, and further than a journal remembers.
  std::uint64_t number = UINT64_MAX - 40;
  for (int call = 0; call < 100; ++call) {
    ++number;
    for (int rank = 0; rank < kNodes; ++rank) start(rank, number, call);
    if (call % 7 == 0) shuffle_messages();
    for (int rank = 0; rank < kNodes; ++rank) finish(rank, number);
  }
  table(2).status(2).state = {Presence::left, 0};
  for (int round = 0; round < 10; ++round) shuffle_messages();
  EXPECT_TRUE(settle());
  EXPECT_FALSE(find_absence(table(0), 0));

  start(0, number + 1);
  EXPECT_THAT(find_absence(table(0), 0).value().own.what(),
              testing::HasSubstr("rank 2 (process 102) has left"));
}

TEST_F(StatusSyncing, CarriesAMismatchThroughAThirdNode) {
  start(0, 1, 8);
  start(2, 1, 9);
  send_updates(2, 1);
  while (receive_one(1, 2)) continue;
  EXPECT_FALSE(find_mismatch(table(0), 0));
  send_updates(1, 0, StatusSync::Scope::relayed);
  while (receive_one(0, 1)) continue;
  EXPECT_THAT(find_mismatch(table(0), 0).value().own.what(),
              testing::HasSubstr("rank 2 is in allreduce(count 9"));
}

TEST_F(StatusSyncing, SharesAMismatchWhoseOddJournalHasNotArrived) {
  start(1, 5);
  const ccnuma::Tag mine = signature(table(1), {1, OpSequence::collectives(), 5}).value();
  const Diagnosis found =
      mismatch(1, {FaultKind::mismatch, OpSequence::collectives(), 2, mine, {}});
  table(1).status(1).mismatched_call = found.mismatched_call;
  table(1).status(1).failure.post(found.for_peers);
  send_updates(1, 0, StatusSync::Scope::lifecycle);
  while (receive_one(0, 1)) continue;
  start(0, 4);
  EXPECT_FALSE(find_reported_mismatch(table(0), 0));
  start(0, 5);
  EXPECT_EQ(find_reported_mismatch(table(0), 0).value().own.code(), ErrorCode::invalid_usage);
}

TEST(SyncedTable, GivesNoMemoryToSequencesThatOtherNodesHaveNotUsed) {
  const SharedStatusTable table = SharedStatusTable::create(kMaxRanks);
  table.allocate_journal(0);
  table->status(0).state = {Presence::running, 0};
  for (int rank = 1; rank < kMaxRanks; ++rank) {
    add_remote_rank(table->status(rank), 1, "192.0.2.1");
    table->use_log(rank, OpSequence::collectives()).started = 1;
    EXPECT_EQ(open_ops(*table, rank).size(), 2);
  }
  struct stat status{};
  ASSERT_EQ(fstat(table.file().get(), &status), 0);
  EXPECT_LT(status.st_blocks * 512, StatusTable::bytes(kMaxRanks) / 4);
}

TEST_F(StatusSyncing, LetsAReportedStateOverrideAPresumedOne) {
  table(0).status(2).state = {Presence::vanished, 0};
  table(1).status(2).state = {Presence::unreachable, 0};
  table(2).status(2).state = {Presence::exited, 3};
  EXPECT_TRUE(settle());
  for (int node = 0; node < kNodes; ++node)
    EXPECT_EQ(table(node).status(2).state.load(), (RankState{Presence::exited, 3}));
}

}  // namespace
}  // namespace riser::test
