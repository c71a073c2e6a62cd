// PyTorch's ProcessGroupNCCL: a process for each rank, calls on a stream of their own that forks
// from the computation's and joins it again, and a watchdog thread that polls for errors.
#include <gmock/gmock.h>

#include <chrono>
#include <thread>

#include "tests/clients/tensor.hpp"

namespace riser::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr int kRanks = 3;

/// What a call comes to, once the communicator is no longer busy with it.
ncclResult_t settled(ncclResult_t result, ncclComm_t comm) {
  while (result == ncclInProgress) {
    std::this_thread::yield();
    EXPECT_NCCL(ncclCommGetAsyncError(comm, &result));
  }
  return result;
}

ncclConfig_t config_for(bool blocking) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking ? 1 : 0;
  config.commName = "default_pg";
  return config;
}

class ProcessGroup {
 public:
  /// `self` has the computation's stream.
  ProcessGroup(const TestRank& self, ncclComm_t joining) : comm(joining), self_(self) {
    EXPECT_NCCL(settled(ncclInProgress, comm));
    if (self.on_card) {
      stream = new_stream();
      event_ = new_event();
    }
    watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  /// Every collective is made inside a group.
  void run(const std::function<void()>& calls) const {
    order(stream, self_.stream);
    EXPECT_NCCL(ncclGroupStart());
    calls();
    EXPECT_NCCL(settled(ncclGroupEnd(), comm));
    order(self_.stream, stream);
  }

  template <class T>
  void all_reduce(const Tensor<T>& tensor, ncclDataType_t type, ncclRedOp_t op) const {
    run([&] {
      EXPECT_NCCL(
          ncclAllReduce(tensor.data(), tensor.data(), tensor.size(), type, op, comm, stream));
    });
  }

  void stop_watchdog() { watchdog_ = {}; }

  void shut_down() {
    EXPECT_NCCL(settled(ncclCommFinalize(comm), comm));
    stop_watchdog();
    EXPECT_NCCL(ncclCommDestroy(comm));
  }

  ncclComm_t comm;
  hipStream_t stream = nullptr;

 private:
  void order(hipStream_t later, hipStream_t earlier) const {
    if (!self_.on_card) return;
    EXPECT_HIP(hipEventRecord(event_, earlier));
    EXPECT_HIP(hipStreamWaitEvent(later, event_, 0));
  }

  void watch(const std::stop_token& stop) const {
    while (!stop.stop_requested()) {
      ncclResult_t state = ncclInternalError;
      EXPECT_NCCL(ncclCommGetAsyncError(comm, &state));
      ASSERT_THAT(state, testing::AnyOf(ncclSuccess, ncclInProgress)) << ncclGetLastError(nullptr);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  TestRank self_;
  hip::Event event_ = nullptr;
  std::jthread watchdog_;
};

ncclComm_t join(const TestRank& self, const ncclUniqueId& id, bool blocking) {
  ncclComm_t comm = nullptr;
  ncclConfig_t config = config_for(blocking);
  EXPECT_THAT(ncclCommInitRankConfig(&comm, self.size, id, self.rank, &config),
              testing::AnyOf(ncclSuccess, blocking ? ncclSuccess : ncclInProgress));
  return comm;
}

void train_data_parallel(const TestRank& self, const ProcessGroup& group) {
  const auto mine = static_cast<float>(self.rank);
  const Tensor<float> weights(self, 3000, mine + 7);
  group.run([&] {
    EXPECT_NCCL(ncclBcast(weights.data(), weights.size(), ncclFloat, 0, group.comm, group.stream));
  });
  EXPECT_THAT(weights.read(), Each(7));

  const Tensor<float> bucket(self, 9001, mine);
  const Tensor<std::uint8_t> used(self, {0, static_cast<std::uint8_t>(self.rank == 1), 1});
  group.all_reduce(bucket, ncclFloat, ncclAvg);
  group.all_reduce(used, ncclUint8, ncclMax);  // A sum of booleans.
  EXPECT_THAT(bucket.read(), Each(1));
  EXPECT_THAT(used.read(), ElementsAre(0, 1, 1));

  float factor = 0.5F;
  const Tensor<float> factor_on_card(self, 1, factor);
  for (const auto residence : {ncclScalarHostImmediate, ncclScalarDevice}) {
    ncclRedOp_t op{};
    bucket.fill(mine + 1);
    group.run([&] {
      float* scalar = residence == ncclScalarDevice ? factor_on_card.data() : &factor;
      EXPECT_NCCL(ncclRedOpCreatePreMulSum(&op, scalar, ncclFloat, residence, group.comm));
      EXPECT_NCCL(ncclAllReduce(bucket.data(), bucket.data(), bucket.size(), ncclFloat, op,
                                group.comm, group.stream));
      EXPECT_NCCL(ncclRedOpDestroy(op, group.comm));
    });
    EXPECT_THAT(bucket.read(), Each(3));
  }
}

void train_sharded(const TestRank& self, const ProcessGroup& group) {
  const Tensor<int> whole(self, kRanks, self.rank + 1);
  const Tensor<int> loss(self, 1, self.rank + 1);
  int* shard = whole.data() + self.rank;
  group.run([&] {
    EXPECT_NCCL(ncclAllGather(shard, whole.data(), 1, ncclInt, group.comm, group.stream));
  });
  EXPECT_THAT(whole.read(), ElementsAre(1, 2, 3));
  group.run([&] {
    EXPECT_NCCL(
        ncclReduceScatter(whole.data(), shard, 1, ncclInt, ncclSum, group.comm, group.stream));
    EXPECT_NCCL(ncclReduce(loss.data(), self.rank == 2 ? loss.data() : nullptr, 1, ncclInt, ncclSum,
                           2, group.comm, group.stream));
  });
  EXPECT_EQ(whole.read()[self.rank], kRanks * (self.rank + 1));
  EXPECT_THAT(loss.read(), ElementsAre(self.rank == 2 ? 6 : self.rank + 1));
}

void route_to_experts(const TestRank& self, const ProcessGroup& group) {
  const int me = self.rank;
  const Tensor<int> tokens(self, {10 * me, 10 * me + 1, 10 * me + 2});
  const Tensor<int> routed(self, 2 * kRanks, -1);
  group.run([&] {
    EXPECT_NCCL(ncclAllToAll(tokens.data(), routed.data(), 1, ncclInt, group.comm, group.stream));
  });
  EXPECT_THAT(routed.read(), ElementsAre(me, 10 + me, 20 + me, -1, -1, -1));

  // Rank r takes r tokens from each rank, so rank 0 takes none.
  const std::size_t taken = me;
  const std::array<std::size_t, kRanks> sent{0, 1, 2};
  const std::array<std::size_t, kRanks> from{0, 0, 1};
  const std::array<std::size_t, kRanks> received{taken, taken, taken};
  const std::array<std::size_t, kRanks> to{0, taken, 2 * taken};
  const std::array<std::vector<int>, kRanks> expected{
      {{-1, -1, -1, -1, -1, -1}, {0, 10, 20, -1, -1, -1}, {1, 2, 11, 12, 21, 22}}};
  routed.fill(-1);
  group.run([&] {
    EXPECT_NCCL(ncclAllToAllv(tokens.data(), sent.data(), from.data(), routed.data(),
                              received.data(), to.data(), ncclInt, group.comm, group.stream));
  });
  EXPECT_EQ(routed.read(), expected[me]);

  // With lists of tensors it sends and receives, from itself too, and an empty tensor has no data.
  routed.fill(-1);
  group.run([&] {
    for (int peer = 0; peer < kRanks; ++peer) {
      EXPECT_NCCL(ncclSend(peer == 0 ? nullptr : tokens.data() + from[peer], sent[peer], ncclInt,
                           peer, group.comm, group.stream));
      EXPECT_NCCL(ncclRecv(me == 0 ? nullptr : routed.data() + to[peer], taken, ncclInt, peer,
                           group.comm, group.stream));
    }
  });
  EXPECT_EQ(routed.read(), expected[me]);
}

void use_subgroup(const TestRank& self, const ProcessGroup& world, bool blocking) {
  ncclComm_t comm = nullptr;
  ncclConfig_t config = config_for(blocking);
  const int color = self.rank == 1 ? NCCL_SPLIT_NOCOLOR : 0x2b7e1516;  // A hash of the ranks.
  EXPECT_NCCL(settled(ncclCommSplit(world.comm, color, self.rank, &comm, &config), world.comm));
  ASSERT_EQ(comm == nullptr, self.rank == 1);
  if (comm == nullptr) return;
  ProcessGroup pair(self, comm);
  const Tensor<int> value(self, 5, self.rank + 1);
  pair.all_reduce(value, ncclInt, ncclSum);
  EXPECT_THAT(value.read(), Each(4));
  pair.shut_down();
}

void replay_a_step(const TestRank& self, const ProcessGroup& group) {
  const Tensor<int> value(self, 500, 0);
  const hip::GraphExec step = capture(self.stream, [&] {
    group.all_reduce(value, ncclInt, ncclSum);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // The watchdog polls meanwhile.
    group.all_reduce(value, ncclInt, ncclSum);
  });
  for (int input = 1; input <= 3; ++input) {
    value.fill(input);
    EXPECT_HIP(hipGraphLaunch(step, self.stream));
    group.all_reduce(value, ncclInt, ncclSum);
    EXPECT_THAT(value.read(), Each(27 * input));
  }
  EXPECT_HIP(hipGraphExecDestroy(step));
}

class PyTorch : public testing::TestWithParam<Cluster> {
 protected:
  static void train(bool blocking) {
    EXPECT_TRUE(unjoined_ranks_pass(GetParam(), [&](TestRank& self, const ncclUniqueId& id) {
      ProcessGroup world(self, join(self, id, blocking));
      const Tensor<float> segment(self, 1, 0);
      void* handle = nullptr;
      EXPECT_NCCL(ncclCommRegister(world.comm, segment.data(), sizeof(float), &handle));
      train_data_parallel(self, world);
      train_sharded(self, world);
      route_to_experts(self, world);
      use_subgroup(self, world, blocking);
      if (self.on_card) replay_a_step(self, world);
      world.all_reduce(segment, ncclFloat, ncclSum);  // Its barrier.
      EXPECT_THAT(segment.read(), ElementsAre(0));
      EXPECT_NCCL(ncclCommDeregister(world.comm, handle));
      world.shut_down();
    }));
  }
};

TEST_P(PyTorch, TrainsWithBlockingCommunicators) { train(true); }

TEST_P(PyTorch, TrainsWithNonBlockingCommunicators) { train(false); }

INSTANTIATE_TEST_SUITE_P(All, PyTorch, testing::ValuesIn(client_clusters(Spread::processes)),
                         testing::PrintToStringParamName());

TEST(PyTorchWatchdog, DumpsDeregistersAndAbortsACallThatNoPeerMakes) {
  const Cluster cluster{
      "p2p", 2, Spread::processes, {{"GPU_MAX_HW_QUEUES", "1"}, {"NCCL_DEBUG", "none"}}};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [](TestRank& self, const ncclUniqueId& id) {
    ncclComm_t comm = join(self, id, true);
    const Tensor<int> value(self, 1, 0);
    void* handle = nullptr;
    EXPECT_NCCL(ncclCommRegister(comm, value.data(), sizeof(int), &handle));
    // Each waits for the other. The second call may find that the first rank has aborted.
    ncclRecv(value.data(), 1, ncclInt, 1 - self.rank, comm, self.stream);
    std::jthread([&] {
      std::unordered_map<std::string, std::string> dump;
      EXPECT_NCCL(ncclCommDump(comm, dump));
      EXPECT_EQ(dump["rank"], std::to_string(self.rank));
      EXPECT_NCCL(ncclCommDeregister(comm, handle));
      EXPECT_NCCL(ncclCommAbort(comm));
    }).join();
    EXPECT_HIP(hipStreamSynchronize(self.stream));
  }));
}

}  // namespace
}  // namespace riser::test
