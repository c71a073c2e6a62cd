// Calls of one group that share memory give the results of their order, or are refused.
#include <gmock/gmock.h>

#include <deque>
#include <numeric>
#include <span>
#include <thread>

#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;
using Values = std::vector<std::int32_t>;

/// More than a queue holds on the host, and enough for several channels on a card.
constexpr std::size_t kLarge = 70'001;

Values values_of(int rank, std::size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), rank << 20);
  return values;
}

Bytes bytes_of(const Values& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

/// Holds values_of() its rank at first.
class Array {
 public:
  Array(const TestRank& self, std::size_t count)
      : buffer_(self, bytes_of(values_of(self.rank, count))) {}

  [[nodiscard]] std::int32_t* at(std::size_t index = 0) const {
    return reinterpret_cast<std::int32_t*>(buffer_.data()) + index;
  }
  [[nodiscard]] testing::AssertionResult holds(const Values& expected) const {
    return same_bytes(buffer_.read(), bytes_of(expected));
  }

 private:
  Buffer buffer_;
};

ncclResult_t grouped(const std::function<void()>& calls) {
  EXPECT_NCCL(ncclGroupStart());
  calls();
  return ncclGroupEnd();
}

int neighbour(const TestRank& self, int places) {
  return (self.rank + places % self.size + self.size) % self.size;
}

void send(const TestRank& self, const void* data, std::size_t count, int places = 1) {
  EXPECT_NCCL(ncclSend(data, count, ncclInt32, neighbour(self, places), self.comm, self.stream));
}

void receive(const TestRank& self, void* data, std::size_t count, int places = -1) {
  EXPECT_NCCL(ncclRecv(data, count, ncclInt32, neighbour(self, places), self.comm, self.stream));
}

void sum(const TestRank& self, const void* input, void* output, std::size_t count) {
  EXPECT_NCCL(ncclAllReduce(input, output, count, ncclInt32, ncclSum, self.comm, self.stream));
}

void shift_in_place(const TestRank& self, const Array& array, std::size_t count) {
  EXPECT_NCCL(grouped([&] {
    send(self, array.at(), count);
    receive(self, array.at(), count);
  }));
}

Values sums(int ranks, std::size_t count) {
  Values total(count);
  for (int rank = 0; rank < ranks; ++rank)
    std::ranges::transform(total, values_of(rank, count), total.begin(), std::plus());
  return total;
}

/// An uneven all-to-all in which even a rank's own block moves.
class UnevenExchange {
 public:
  explicit UnevenExchange(const TestRank& self) : self_(self) {
    for (int peer = 0; peer < self.size; ++peer) {
      sent_.push_back(count(self.rank, peer));
      received_.push_back(count(peer, self.rank));
      from_.push_back(offset(self.rank, peer));
      to_.push_back(peer == 0 ? 1 : to_.back() + received_[peer - 1]);
    }
  }

  static constexpr std::size_t kRoom = 6 * kLarge;

  ncclResult_t run(const Array& array, bool backwards = false) const {
    return ncclAllToAllv(array.at(), (backwards ? received_ : sent_).data(),
                         (backwards ? to_ : from_).data(), array.at(),
                         (backwards ? sent_ : received_).data(), (backwards ? from_ : to_).data(),
                         ncclInt32, self_.comm, self_.stream);
  }

  [[nodiscard]] Values expected(bool and_back = false) const {
    Values values = values_of(self_.rank, kRoom);
    for (int peer = 0; peer < self_.size; ++peer)
      std::iota(&values[to_[peer]], &values[to_[peer] + received_[peer]],
                (peer << 20) + offset(peer, self_.rank));
    const std::size_t sent = and_back ? offset(self_.rank, self_.size) : 0;
    std::ranges::copy(values_of(self_.rank, sent), values.begin());
    return values;
  }

 private:
  static std::size_t count(int from, int to) { return (from + 2 * to + 1) % 4 * (kLarge / 2); }
  static std::size_t offset(int from, int to) {
    return to == 0 ? 0 : offset(from, to - 1) + count(from, to - 1);
  }

  TestRank self_;
  std::vector<std::size_t> sent_, received_, from_, to_;
};

class Aliasing : public testing::TestWithParam<Cluster> {};

TEST_P(Aliasing, AnUnevenAllToAllWorksInPlace) {
  run_ranks(GetParam(), [](TestRank& self) {
    const UnevenExchange exchange(self);
    const Array array(self, UnevenExchange::kRoom);
    if (self.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_NCCL(exchange.run(array));
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(array.holds(exchange.expected()));
  });
}

TEST_P(Aliasing, AnUnevenAllToAllMayUseAnEarlierResult) {
  run_ranks(GetParam(), [](TestRank& self) {
    const UnevenExchange exchange(self);
    const Array array(self, UnevenExchange::kRoom);
    EXPECT_NCCL(grouped([&] {
      EXPECT_NCCL(exchange.run(array));
      EXPECT_NCCL(exchange.run(array, true));
    }));
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(array.holds(exchange.expected(true)));
  });
}

TEST_P(Aliasing, ASendCarriesWhatALaterCallOverwrites) {
  run_ranks(GetParam(), [](TestRank& self) {
    for (const std::size_t count : {std::size_t{3}, kLarge}) {
      const Array summed(self, count);
      const Array received(self, count);
      const Array shifted(self, count);
      EXPECT_NCCL(grouped([&] {
        send(self, summed.at(), count);
        sum(self, summed.at(), summed.at(), count);
        receive(self, received.at(), count);
      }));
      shift_in_place(self, shifted, count);
      EXPECT_NCCL(self.finish());
      EXPECT_TRUE(summed.holds(sums(self.size, count)));
      EXPECT_TRUE(received.holds(values_of(neighbour(self, -1), count)));
      EXPECT_TRUE(shifted.holds(values_of(neighbour(self, -1), count)));
    }
  });
}

// As rccl-tests does in place with -m and -g. Rank 0 alone needs no stages.
TEST_P(Aliasing, InnerGroupsRunInOrderWhenOneThreadDrivesEveryRank) {
  in_child(GetParam().environment(), [] {
    const auto ranks = init_all(GetParam());
    std::deque<Array> arrays;
    for (const TestRank& self : ranks) {
      select(self);
      arrays.emplace_back(self, kLarge);
    }
    select(ranks[0]);
    const Array apart(ranks[0], kLarge);
    EXPECT_NCCL(grouped([&] {
      for (int lap = 0; lap < 2; ++lap) {
        send(ranks[0], arrays[0].at(), kLarge);
        receive(ranks[0], apart.at(), kLarge);
        for (const int rank : {1, 2}) shift_in_place(ranks[rank], arrays[rank], kLarge);
      }
    }));
    for (const TestRank& self : ranks) EXPECT_NCCL(self.finish());
    for (const Array& array : arrays) EXPECT_TRUE(array.holds(values_of(0, kLarge)));
    EXPECT_TRUE(apart.holds(values_of(1, kLarge)));
  });
}

TEST_P(Aliasing, CollectivesOfOneCommunicatorUseEachOthersResults) {
  run_ranks(GetParam(), [](TestRank& self) {
    constexpr std::size_t kTail = 5000;
    const Array array(self, kLarge);
    const Array tail(self, kTail);
    EXPECT_NCCL(grouped([&] {
      sum(self, array.at(), array.at(), kLarge);
      sum(self, array.at(kLarge - kTail), tail.at(), kTail);
      sum(self, array.at(1), array.at(1), kLarge - 1);
    }));
    EXPECT_NCCL(self.finish());
    Values expected = sums(self.size, kLarge);
    for (std::int32_t& value : std::span(expected).subspan(1)) value *= self.size;
    EXPECT_TRUE(array.holds(expected));
    EXPECT_TRUE(tail.holds({expected.end() - kTail, expected.end()}));
  });
}

TEST_P(Aliasing, CallsMayShareWhatNoneOfThemChanges) {
  run_ranks(GetParam(), [](TestRank& self) {
    const Array all(self, self.size);
    const Array received(self, 1);
    EXPECT_NCCL(grouped([&] {
      EXPECT_NCCL(ncclAllGather(all.at(self.rank), all.at(), 1, ncclInt32, self.comm, self.stream));
      receive(self, all.at(self.rank), 1, 0);
      send(self, all.at(self.rank), 1, 0);
      send(self, all.at(self.rank), 1);
      receive(self, received.at(), 1);
    }));
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(all.holds({0, (1 << 20) + 1, (2 << 20) + 2}));
    EXPECT_TRUE(received.holds({(neighbour(self, -1) << 20) + neighbour(self, -1)}));
  });
}

TEST_P(Aliasing, OfTwoReceivesIntoOneBufferTheLaterStays) {
  run_ranks(GetParam(), [](TestRank& self) {
    const Array sent(self, kLarge);
    const Array received(self, kLarge);
    EXPECT_NCCL(grouped([&] {
      for (const int places : {1, -1}) {
        receive(self, received.at(), kLarge, places);
        send(self, sent.at(), kLarge, places);
      }
    }));
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(received.holds(values_of(neighbour(self, -1), kLarge)));
  });
}

TEST_P(Aliasing, RanksMayNeedStagesOnDifferentCommunicators) {
  run_ranks({GetParam().rig, 2}, [](TestRank& self) {
    std::array comms{self, self};
    EXPECT_NCCL(ncclCommSplit(self.comm, 0, 0, &comms[1].comm, nullptr));
    const std::array<Array, 2> arrays{Array(self, 20), Array(self, 20)};
    // Only rank r sends on communicator r.
    EXPECT_NCCL(grouped([&] {
      for (const int sender : {0, 1}) {
        const Array& array = arrays[sender];
        sum(comms[sender], array.at(), array.at(), 10);
        EXPECT_NCCL(grouped([&] {
          send(comms[sender], array.at(), self.rank == sender ? 10 : 0);
          receive(comms[sender], array.at(10), self.rank == sender ? 0 : 10);
        }));
      }
    }));
    EXPECT_NCCL(self.finish());
    Values expected = sums(2, 10);
    std::ranges::copy(sums(2, 10), std::back_inserter(expected));
    EXPECT_TRUE(arrays[1 - self.rank].holds(expected));
    EXPECT_NCCL(ncclCommDestroy(comms[1].comm));
  });
}

TEST_P(Aliasing, CallsThatWouldRaceAreRefused) {
  Cluster quiet = GetParam();
  quiet.extra["NCCL_DEBUG"] = "none";
  run_ranks(quiet, [](TestRank& self) {
    const Array array(self, 20);
    ncclComm_t other = nullptr;
    EXPECT_NCCL(ncclCommSplit(self.comm, 0, 0, &other, nullptr));
    const auto refused = [&](const char* cause, const std::function<void()>& calls) {
      EXPECT_EQ(grouped(calls), ncclInvalidArgument) << cause;
      EXPECT_THAT(ncclGetLastError(self.comm), testing::ContainsRegex(cause));
    };
    refused("recv.count 10, int32. from rank . writes memory that .*recv.* writes", [&] {
      receive(self, array.at(), 10);
      receive(self, array.at(9), 10, 1);
    });
    refused("send.* reads what .*recv.* writes", [&] {
      receive(self, array.at(), 10);
      send(self, array.at(9), 10);
    });
    refused("send.* reads what .*allreduce.* writes", [&] {
      sum(self, array.at(), array.at(10), 10);
      EXPECT_NCCL(grouped([&] { send(self, array.at(19), 1); }));
    });
    refused("send.* reads what .*allreduce.* writes", [&] {
      receive(self, array.at(), 10);
      sum(self, array.at(10), array.at(10), 10);
      EXPECT_NCCL(grouped([&] {
        send(self, array.at(10), 1, -1);
        receive(self, array.at(11), 1, 1);
      }));
    });
    refused("recv.* writes memory that .*allreduce.* reads", [&] {
      receive(self, array.at(9), 1);
      EXPECT_NCCL(ncclAllReduceWithBias(array.at(10), array.at(10), 10, ncclInt32, ncclSum,
                                        self.comm, self.stream, array.at()));
    });
    refused("on another comm", [&] {
      sum(self, array.at(), array.at(10), 10);
      EXPECT_NCCL(ncclBcast(array.at(10), 1, ncclInt32, 0, other, self.stream));
    });
    const std::array<std::size_t, 3> counts{2, 2, 2};
    const std::array<std::size_t, 3> offsets{0, 2, 3};
    refused("recv.* from rank . writes memory that .*recv.* writes", [&] {
      EXPECT_NCCL(ncclAllToAllv(array.at(), counts.data(), offsets.data(), array.at(10),
                                counts.data(), offsets.data(), ncclInt32, self.comm, self.stream));
    });
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(array.holds(values_of(self.rank, 20)));
    check(self, {Kind::all_reduce, 10});
    EXPECT_NCCL(ncclCommDestroy(other));
  });
}

INSTANTIATE_TEST_SUITE_P(All, Aliasing, testing::Values(Cluster{kHostRanks, 3}, Cluster{"p2p", 3}),
                         testing::PrintToStringParamName());

/// In processes, since hipMemcpy fails while any thread captures.
TEST(AliasingOnCards, AGraphTakesItsSnapshotsAtEachReplay) {
  run_ranks({"p2p", 3, Spread::processes}, [](TestRank& self) {
    const Array array(self, 1000);
    hip::GraphExec graph = capture(
        self.stream,
        [&] {
          for (int lap = 0; lap < 2; ++lap) shift_in_place(self, array, 1000);
        },
        hip::CaptureMode::thread_local_only);
    for (int replay = 1; replay <= 2; ++replay) {
      EXPECT_HIP(hipGraphLaunch(graph, self.stream));
      EXPECT_NCCL(self.finish());
      EXPECT_TRUE(array.holds(values_of(neighbour(self, -2 * replay), 1000)));
    }
    EXPECT_HIP(hipGraphExecDestroy(graph));
  });
}

TEST(AliasingOnCards, SnapshotsGoToHostMemoryWhenTheCardIsFull) {
  run_ranks({"p2p", 2, Spread::threads, {{"RISER_VGPU_VRAM_MIB", "96"}}}, [](TestRank& self) {
    const Array array(self, kLarge);
    std::size_t left = 0;
    std::size_t total = 0;
    void* filler = nullptr;
    EXPECT_HIP(hipMemGetInfo(&left, &total));
    EXPECT_HIP(hipMalloc(&filler, left));
    shift_in_place(self, array, kLarge);
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(array.holds(values_of(1 - self.rank, kLarge)));
    EXPECT_HIP(hipFree(filler));
  });
}

TEST(AliasingOnCards, ADeviceScalarInTheOutputIsRefused) {
  run_ranks({"p2p", 2}, [](TestRank& self) {
    const Array array(self, 10);
    ncclRedOp_t op{};
    EXPECT_NCCL(ncclRedOpCreatePreMulSum(&op, array.at(9), ncclInt32, ncclScalarDevice, self.comm));
    EXPECT_EQ(ncclAllReduce(array.at(), array.at(), 10, ncclInt32, op, self.comm, self.stream),
              ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(self.comm), HasSubstr("scalar of op overlaps recvbuff"));
  });
}

// Comparing each pair of these calls would outlast the test's time limit.
TEST(AliasingOnTheHost, AHugeGroupIsResolved) {
  in_child({}, [] {
    constexpr std::size_t kCount = 200'000;
    const TestRank self = init_all({kHostRanks, 1})[0];
    const Array array(self, 2 * kCount + 2);
    EXPECT_NCCL(grouped([&] {
      for (std::size_t index = 0; index < 2 * kCount; index += 2) {
        send(self, array.at(index + 2), 1);
        receive(self, array.at(index), 1);
      }
    }));
    Values expected = values_of(0, 2 * kCount + 2);
    for (std::size_t index = 0; index < 2 * kCount; index += 2) expected[index] += 2;
    EXPECT_TRUE(array.holds(expected));
  });
}

}  // namespace
}  // namespace riser::test
