// PyTorch's nccl2 backend. Calls are not grouped. A synchronous one takes the caller's stream, and
// an asynchronous one the backend's own. One mutex guards them all, and every allocation is
// registered.
#include <gmock/gmock.h>

#include <chrono>
#include <cmath>
#include <mutex>
#include <numeric>
#include <thread>

#include "tests/clients/tensor.hpp"

namespace riser::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Nccl2Backend {
 public:
  Nccl2Backend(const TestRank& self, ncclComm_t joining, std::mutex& mutex)
      : comm(joining), self_(self), mutex_(mutex) {
    call([] { return ncclInProgress; });
    if (self.on_card) {
      stream = new_stream();
      event_ = new_event();
    }
    watchdog_ = std::jthread([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(2)))
        ASSERT_THAT(state(), testing::AnyOf(ncclSuccess, ncclInProgress));
    });
  }

  void call(const std::function<ncclResult_t()>& function) const {
    std::unique_lock lock(mutex_);
    ncclResult_t result = function();
    lock.unlock();
    for (; result == ncclInProgress; result = state()) std::this_thread::yield();
    EXPECT_NCCL(result);
  }

  void group(const std::function<void()>& calls) const {
    call([&] {
      EXPECT_NCCL(ncclGroupStart());
      calls();
      return ncclGroupEnd();
    });
  }

  template <class T>
  void sum(const Tensor<T>& tensor, hipStream_t on) const {
    const ncclDataType_t type = std::is_same_v<T, int> ? ncclInt : ncclFloat;
    call([&] {
      return ncclAllReduce(tensor.data(), tensor.data(), tensor.size(), type, ncclSum, comm, on);
    });
  }

  void start_async() const { order(stream, self_.stream); }
  void wait() const { order(self_.stream, stream); }

  /// From whichever thread allocates.
  void register_segment(const Tensor<int>& segment) {
    std::jthread([&] {
      call([&] {
        return ncclCommRegister(comm, segment.data(), sizeof(int), &handles_.emplace_back());
      });
    }).join();
  }

  void deregister_all() {
    for (void* handle : std::exchange(handles_, {}))
      call([&] { return ncclCommDeregister(comm, handle); });
  }

  /// It never finalises. A group that was not closed is aborted, with its registrations left.
  void end(bool is_closed) {
    watchdog_ = {};
    if (is_closed) deregister_all();
    EXPECT_NCCL(is_closed ? ncclCommDestroy(comm) : ncclCommAbort(comm));
  }

  ncclComm_t comm;
  hipStream_t stream = nullptr;

 private:
  [[nodiscard]] ncclResult_t state() const {
    const std::scoped_lock lock(mutex_);
    ncclResult_t found = ncclInternalError;
    EXPECT_NCCL(ncclCommGetAsyncError(comm, &found));
    return found;
  }

  void order(hipStream_t later, hipStream_t earlier) const {
    if (!self_.on_card) return;
    EXPECT_HIP(hipEventRecord(event_, earlier));
    EXPECT_HIP(hipStreamWaitEvent(later, event_, 0));
  }

  TestRank self_;
  std::mutex& mutex_;
  hip::Event event_ = nullptr;
  std::vector<void*> handles_;
  std::jthread watchdog_;
};

/// Nothing but the library orders a synchronous call after an asynchronous one that is not awaited.
void mix_streams(const TestRank& self, Nccl2Backend& backend) {
  const Tensor<int> gradients(self, 20'000, self.rank);
  const Tensor<int> loss(self, 1, 5);
  backend.start_async();
  backend.sum(gradients, backend.stream);
  for (int count = 0; count < self.rank; ++count) {
    backend.register_segment(loss);
    backend.deregister_all();
  }
  backend.register_segment(loss);
  backend.sum(loss, self.stream);
  backend.wait();
  EXPECT_THAT(gradients.read(), Each(3));
  EXPECT_THAT(loss.read(), ElementsAre(15));
  backend.deregister_all();
}

/// Rank r's part has r elements, so the first is empty.
void use_uneven_lists(const TestRank& self, const Nccl2Backend& backend) {
  const Tensor<float> whole(self, 3, static_cast<float>(self.rank));
  const auto part = [&](int rank) { return rank == 0 ? nullptr : whole.data() + rank - 1; };
  backend.group([&] {
    for (int root = 0; root < self.size; ++root) {
      EXPECT_NCCL(
          ncclBroadcast(part(root), part(root), root, ncclFloat, root, backend.comm, self.stream));
    }
  });
  EXPECT_THAT(whole.read(), ElementsAre(1, 2, 2));
  backend.group([&] {
    for (int root = 0; root < self.size; ++root) {
      auto factor = static_cast<float>(root + 1);
      ncclRedOp_t op{};
      EXPECT_NCCL(
          ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat, ncclScalarHostImmediate, backend.comm));
      EXPECT_NCCL(ncclReduce(part(root), root == self.rank ? part(root) : nullptr, root, ncclFloat,
                             op, root, backend.comm, self.stream));
      EXPECT_NCCL(ncclRedOpDestroy(op, backend.comm));
    }
  });
  const std::array<std::vector<float>, 3> expected{{{1, 2, 2}, {6, 2, 2}, {1, 18, 18}}};
  EXPECT_EQ(whole.read(), expected.at(self.rank));
}

void exchange_and_gather(const TestRank& self, const Nccl2Backend& backend) {
  const int me = self.rank;
  const Tensor<int> sent(self, {10 * me, 10 * me + 1, 10 * me + 2});
  const Tensor<int> received(self, 3, -1);
  backend.call([&] {
    return ncclAlltoAll(sent.data(), received.data(), 1, ncclInt, backend.comm, self.stream);
  });
  EXPECT_THAT(received.read(), ElementsAre(me, 10 + me, 20 + me));
  backend.group([] {});
  backend.start_async();
  backend.group([&] {
    if (me != 1) {
      EXPECT_NCCL(ncclSend(sent.data(), 1, ncclInt, 1, backend.comm, backend.stream));
      return;
    }
    for (const int peer : {0, 2})
      EXPECT_NCCL(ncclRecv(received.data() + peer, 1, ncclInt, peer, backend.comm, backend.stream));
  });
  backend.wait();
  EXPECT_THAT(received.read(),
              me == 1 ? ElementsAre(0, 11, 20) : ElementsAre(me, 10 + me, 20 + me));
}

void capture_both_streams(const TestRank& self, Nccl2Backend& backend) {
  const Tensor<int> first(self, 500, 0);
  const Tensor<int> second(self, 500, 0);
  const hip::GraphExec step = capture(self.stream, [&] {
    backend.start_async();
    backend.sum(first, backend.stream);
    backend.register_segment(second);
    backend.sum(second, self.stream);
    backend.wait();
  });
  for (int input = 1; input <= 3; ++input) {
    first.fill(input);
    second.fill(-input);
    EXPECT_HIP(hipGraphLaunch(step, self.stream));
    EXPECT_THAT(first.read(), Each(3 * input));
    EXPECT_THAT(second.read(), Each(-3 * input));
  }
  EXPECT_HIP(hipGraphExecDestroy(step));
  backend.deregister_all();
}

/// The colour is the group's lowest rank, and the key a rank's place in the list {2, 0}.
void split_and_abandon(const TestRank& self, const Nccl2Backend& parent, ncclConfig_t config,
                       std::mutex& mutex) {
  ncclComm_t comm = nullptr;
  parent.call([&] {
    return ncclCommSplit(parent.comm, self.rank == 1 ? -1 : 0, self.rank == 0 ? 1 : 0, &comm,
                         &config);
  });
  ASSERT_EQ(comm == nullptr, self.rank == 1);
  if (comm == nullptr) return;
  Nccl2Backend child(self, comm, mutex);
  const Tensor<int> value(self, 5, self.rank);
  child.register_segment(value);
  child.call([&] { return ncclBcast(value.data(), value.size(), ncclInt, 0, comm, self.stream); });
  EXPECT_THAT(value.read(), Each(2));
  child.sum(value, self.stream);
  EXPECT_THAT(value.read(), Each(4));
  child.end(false);
}

class Nccl2 : public testing::TestWithParam<Cluster> {
 protected:
  static void train(bool blocking) {
    Cluster cluster = GetParam();
    cluster.extra.emplace("NCCL_ALGO", "^NVLS");  // Its deterministic mode.
    EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = blocking ? 1 : 0;
      config.commName = "0";
      ncclComm_t comm = nullptr;
      ncclCommInitRankConfig(&comm, self.size, id, self.rank, &config);
      ASSERT_NE(comm, nullptr);
      std::mutex mutex;
      Nccl2Backend world(self, comm, mutex);
      mix_streams(self, world);
      use_uneven_lists(self, world);
      exchange_and_gather(self, world);
      split_and_abandon(self, world, config, mutex);
      if (self.on_card) capture_both_streams(self, world);
      const Tensor<float> barrier(self, 1, NAN);  // It is never initialised.
      world.sum(barrier, self.stream);
      EXPECT_TRUE(std::isnan(barrier.read().front()));
      world.end(true);
    }));
  }
};

TEST_P(Nccl2, TrainsWithBlockingCommunicators) { train(true); }

TEST_P(Nccl2, TrainsWithNonBlockingCommunicators) { train(false); }

INSTANTIATE_TEST_SUITE_P(All, Nccl2, testing::ValuesIn(client_clusters(Spread::processes)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
