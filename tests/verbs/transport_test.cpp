// One suite for all four transports, through the C API. Its parts share one job, since starting
// one is most of the cost in an emulated guest.
#include <deque>
#include <set>
#include <sstream>

#include "tests/faults/support.hpp"
#include "tests/verbs/soft_roce.hpp"

namespace riser::test {
namespace {

const int kCycles = number_from("RISER_TEST_CYCLES", 1);

Case shift(std::size_t bytes, int places) {
  return {.kind = Kind::shift, .count = bytes, .type = ncclUint8, .root = places, .seed = bytes};
}

void replay_a_graph_that_first_uses_its_queues(const TestRank& self) {
  SCOPED_TRACE(__func__);
  std::deque<CheckedCall> calls;
  for (const Case& spec : {shift(70'000, 1), shift(5, self.size - 1), Case{Kind::all_reduce, 5000},
                           Case{Kind::all_to_all, 100}}) {
    calls.emplace_back(self, spec);
  }
  hip::GraphExec graph = capture(self.stream, [&] {
    for (const CheckedCall& call : calls) EXPECT_NCCL(call.start());
  });
  for (int replay = 0; replay < 3; ++replay) {
    // The last replay finds the proxy asleep.
    if (replay == 2) std::this_thread::sleep_for(300ms);
    for (const CheckedCall& call : calls) call.reset();
    EXPECT_HIP(hipGraphLaunch(graph, self.stream));
    EXPECT_NCCL(self.finish());
    for (const CheckedCall& call : calls) call.verify();
  }
  EXPECT_HIP(hipGraphExecDestroy(graph));
}

void carry_every_size_both_ways(const TestRank& self) {
  SCOPED_TRACE(__func__);
  // Around an inline write, LL words, and the slots of hosts and cards.
  std::vector<Case> cases;
  for (const std::size_t bytes : {0, 1, 8, 200, 257, 1793, 14'337, 32'768, 65'537, 262'145}) {
    for (int places = 1; places < self.size; ++places) {
      cases.push_back(shift(bytes, places));
      cases.back().misaligned = cases.size() % 3 == 0;
    }
  }
  check_together(self, cases, false);
}

/// Rank 0 sends more messages than a queue has slots, and then more bytes than they hold.
void hold_a_sender_back(const TestRank& self, std::atomic<int>& stage, bool by_network) {
  SCOPED_TRACE(__func__);
  constexpr std::size_t kSingleBytes = 40;
  if (self.rank > 1) return;
  const Bytes message =
      Data{ncclUint64, ncclSum, self.on_card && !by_network ? 1'100'001U : 300'001U, 1}.input(0);
  const Buffer buffer(self, self.rank == 0 ? message : Bytes(message.size()));
  if (self.rank == 0) stage = 1;
  for (std::size_t offset = 0; offset <= kSingleBytes; ++offset) {
    if (self.rank == 1 && offset % kSingleBytes == 0) {
      ASSERT_TRUE(eventually([&] { return stage > 0; }));
      std::this_thread::sleep_for(200ms);
      EXPECT_EQ(stage, 1) << "the sender has finished before its receiver came";
    }
    std::byte* data = buffer.data() + offset;
    const std::size_t bytes = offset < kSingleBytes ? 1 : message.size() - offset;
    EXPECT_NCCL(self.rank == 0 ? ncclSend(data, bytes, ncclUint8, 1, self.comm, self.stream)
                               : ncclRecv(data, bytes, ncclUint8, 0, self.comm, self.stream));
  }
  EXPECT_NCCL(self.finish());
  if (self.rank == 0) stage = 2;
  EXPECT_TRUE(same_bytes(buffer.read(), message));
}

void run_every_collective(const TestRank& self, std::uint64_t seed) {
  SCOPED_TRACE(__func__);
  std::vector<Case> cases{{Kind::all_reduce, 150'001}};
  for (int kind = 0; kind < kKindCount; ++kind) {
    for (const std::size_t count : {3, 9001})
      cases.push_back({.kind = static_cast<Kind>(kind), .count = count, .root = kind % self.size});
  }
  check_together(self, cases, false);
  for (int cycle = 0; cycle < kCycles; ++cycle)
    check_together(self, random_cases(seed + cycle, 10, self.size, 20'000), true);
}

std::set<std::string> transports_in(const std::string& log) {
  std::set<std::string> transports;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" to rank ") == line.npos || line.find(" by ") == line.npos) continue;
    const std::size_t name = line.find(" by ") + 4;
    transports.insert(line.substr(name, line.find(':', name) - name));
  }
  return transports;
}

class Transports : public testing::TestWithParam<Cluster> {};

TEST_P(Transports, CarryGraphsMessagesAndCollectives) {
  const std::uint64_t seed = seed_of_this_test();
  const auto stage = shared_with_children<std::atomic<int>>();
  bool passed = false;
  const std::string log = stderr_of([&] {
    passed = unjoined_ranks_pass(GetParam(), [&](TestRank& self, const ncclUniqueId& id) {
      set_variable("NCCL_IB_HCA", Cable().device(self.rank));
      EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, id, self.rank));
      if (self.on_card) replay_a_graph_that_first_uses_its_queues(self);
      carry_every_size_both_ways(self);
      const std::string& transport = GetParam().extra.at("RISER_TRANSPORT");
      hold_a_sender_back(self, *stage, transport == "tcp" || transport == "verbs");
      run_every_collective(self, seed);
    });
  });
  ASSERT_TRUE(passed) << log;
  // Host ranks log only the network's transports.
  std::set expected{GetParam().extra.at("RISER_TRANSPORT")};
  if (!GetParam().on_cards()) expected.erase("host");
  EXPECT_EQ(transports_in(log), expected) << log;
}

std::vector<Cluster> clusters() {
  std::vector<Cluster> all;
  for (const std::string transport : {"p2p", "host", "tcp", "verbs"}) {
    const Environment forced{{"RISER_TRANSPORT", transport}, {"NCCL_DEBUG", "INFO"}};
    // Emulated cards in an emulated guest are slow.
    const int cards = transport == "verbs" && kCycles == 1 ? 2 : 3;
    all.push_back({"p2p", cards, Spread::processes, forced});
    if (transport != "p2p") all.push_back({kHostRanks, 3, Spread::processes, forced});
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(All, Transports, testing::ValuesIn(clusters()), [](const auto& cluster) {
  return (cluster.param.on_cards() ? "cards_by_" : "host_ranks_by_") +
         cluster.param.extra.at("RISER_TRANSPORT");
});

}  // namespace
}  // namespace riser::test
