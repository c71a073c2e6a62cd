// Ranks in status tables that the test fills in, with one stream in each of their processes.
#include "ras/deadlock.hpp"

#include <gmock/gmock.h>

#include <list>
#include <set>

namespace riser::test {
namespace {

/// A communicator of two processes, in which the first waits for the second.
class Link {
 public:
  Link(int waiter, int awaited) : processes_{waiter, awaited} {
    for (const int rank : {0, 1}) {
      table_->status(rank).state = {Presence::running, 0};
      table_->status(rank).heartbeat = UINT64_MAX;  // Never stale.
    }
    table_->journal(0).log(OpSequence::collectives())->started = 1;
  }

  /// The second has queued its call, unless it is the `busy` process.
  bool tick(int busy) {
    const auto backlog = [&](int rank, bool has_unstarted) {
      return Backlog{true, has_unstarted, Backlog::Stream{processes_[rank], 0}};
    };
    EXPECT_FALSE(awaited_.update(backlog(1, processes_[1] != busy), false));
    return waiter_.update(backlog(0, false), true);
  }

 private:
  std::array<int, 2> processes_;
  SharedStatusTable table_ = SharedStatusTable::create(2);
  DeadlockProver waiter_{*table_, 0};
  DeadlockProver awaited_{*table_, 1};
};

/// How many of the waits are ever proved endless.
int proofs_among(const std::vector<std::pair<int, int>>& waits, int busy) {
  std::list<Link> links;
  for (const auto& [waiter, awaited] : waits) links.emplace_back(waiter, awaited);
  std::set<const Link*> proved;
  for (int tick = 0; tick < 300; ++tick) {
    for (Link& link : links) {
      if (link.tick(busy)) proved.insert(&link);
    }
  }
  return static_cast<int>(proved.size());
}

std::vector<std::pair<int, int>> ring_of(int processes) {
  std::vector<std::pair<int, int>> waits(processes);
  for (int process = 0; process < processes; ++process)
    waits[process] = {process, (process + 1) % processes};
  return waits;
}

TEST(DeadlockProof, FindsRingsOfUpToFifteenStreams) {
  for (const int processes : {2, 3, 15}) EXPECT_EQ(proofs_among(ring_of(processes), -1), processes);
}

TEST(DeadlockProof, AccusesNoChainThatEndsAtABusyProcess) {
  for (const int processes : {2, 3, 15, 16, 17, 70})
    EXPECT_EQ(proofs_among(ring_of(processes), 0), 0) << processes;
}

TEST(DeadlockProof, AccusesNoRingThatABusyProcessMayRelease) {
  std::vector<std::pair<int, int>> waits = ring_of(3);
  waits.emplace_back(1, 9);
  EXPECT_EQ(proofs_among(waits, 9), 0);
}

}  // namespace
}  // namespace riser::test
