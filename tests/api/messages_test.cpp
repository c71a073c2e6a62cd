// Send, Recv and the uneven all-to-all, and groups whose ranks list their calls differently.
#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>

#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// More than a queue holds on the host, or on one channel of a card.
constexpr std::size_t kOverflowing = 280'003;

struct Message {
  int from;
  int to;
  std::size_t bytes;
  std::uint64_t seed = 0;

  [[nodiscard]] Bytes contents() const { return Data{ncclUint8, ncclSum, bytes, seed}.input(from); }
};

/// One end of a message.
class End {
 public:
  End(const TestRank& self, const Message& message, bool sends)
      : self_(self),
        message_(message),
        sends_(sends),
        buffer_(self, sends ? message.contents() : Bytes(message.bytes), message.seed % 16) {}

  void start() const {
    EXPECT_NCCL(sends_ ? ncclSend(buffer_.data(), message_.bytes, ncclUint8, message_.to,
                                  self_.comm, self_.stream)
                       : ncclRecv(buffer_.data(), message_.bytes, ncclUint8, message_.from,
                                  self_.comm, self_.stream));
  }
  void verify() const {
    EXPECT_TRUE(same_bytes(buffer_.read(), message_.contents()))
        << "from rank " << message_.from << " to rank " << message_.to;
  }
  [[nodiscard]] int sequence() const { return sends_ ? message_.to : self_.size + message_.from; }

 private:
  TestRank self_;
  Message message_;
  bool sends_;
  Buffer buffer_;
};

std::deque<End> ends_of(const TestRank& self, const std::vector<Message>& messages) {
  std::deque<End> ends;
  for (const Message& message : messages) {
    if (message.from == self.rank) ends.emplace_back(self, message, true);
    if (message.to == self.rank) ends.emplace_back(self, message, false);
  }
  return ends;
}

/// Keeps only the order that matters: that of the messages of one pair and direction.
void start_in_own_order(const TestRank& self, const std::deque<End>& ends,
                        const CheckedCall& collective) {
  std::map<int, std::deque<const End*>> waiting;
  std::vector<int> turns{-1};
  for (const End& end : ends) {
    waiting[end.sequence()].push_back(&end);
    turns.push_back(end.sequence());
  }
  std::ranges::shuffle(turns, std::mt19937(self.rank));
  for (const int sequence : turns) {
    if (sequence < 0) {
      EXPECT_NCCL(collective.start());
      continue;
    }
    waiting[sequence].front()->start();
    waiting[sequence].pop_front();
  }
}

class Messages : public testing::TestWithParam<Cluster> {
 protected:
  static Cluster with(const Environment& extra) {
    Cluster cluster = GetParam();
    cluster.extra.insert(extra.begin(), extra.end());
    return cluster;
  }
};

TEST_P(Messages, ArriveInAnyGroupedPatternAndOrder) {
  const std::uint64_t seed = seed_of_this_test();
  run_ranks(with({{"NCCL_MAX_NCHANNELS", "1"}}), [&](TestRank& self) {
    std::mt19937_64 random(seed);
    for (int round = 0; round < 3; ++round) {
      std::vector<Message> messages(24);
      for (Message& message : messages) {
        const std::array<std::size_t, 4> sizes{0, random() % 100, random() % 20'000, kOverflowing};
        message = {static_cast<int>(random() % self.size), static_cast<int>(random() % self.size),
                   sizes[random() % 4], random() % 1000};
      }
      const std::deque<End> ends = ends_of(self, messages);
      const CheckedCall collective(self, {Kind::all_reduce, 5000});
      EXPECT_NCCL(ncclGroupStart());
      start_in_own_order(self, ends, collective);
      EXPECT_NCCL(ncclGroupEnd());
      EXPECT_NCCL(self.finish());
      for (const End& end : ends) end.verify();
      collective.verify();
    }
  });
}

/// Rank 0's receive can end only after its send has, whichever it would take first.
TEST_P(Messages, OfAGroupProgressTogetherWhilePeersCallOneByOne) {
  run_ranks(with({{"NCCL_MAX_NCHANNELS", "1"}}), [](TestRank& self) {
    for (const int first : {1, 2}) {
      const std::deque<End> ends = ends_of(self, {{0, first, kOverflowing},
                                                  {first, 3 - first, kOverflowing},
                                                  {3 - first, 0, kOverflowing}});
      if (self.rank == 0) {
        EXPECT_NCCL(ncclGroupStart());
        ends[1].start();
        ends[0].start();
        EXPECT_NCCL(ncclGroupEnd());
      } else {
        for (const End& end : ends) end.start();
      }
      EXPECT_NCCL(self.finish());
      for (const End& end : ends) end.verify();
    }
  });
}

TEST_P(Messages, AreNotOrderedWithCollectives) {
  run_ranks(GetParam(), [](TestRank& self) {
    const std::deque<End> ends = ends_of(self, {{0, 1, 100}});
    if (self.rank == 0) ends[0].start();
    check(self, {Kind::broadcast, 100});
    if (self.rank == 1) ends[0].start();
    EXPECT_NCCL(self.finish());
    for (const End& end : ends) end.verify();
  });
}

/// Eleven communicators with three op sequences each are more than a kernel has workgroups.
TEST_P(Messages, AndCollectivesOfManyCommunicatorsMayBeGroupedInAnyOrder) {
  Cluster cluster = with({{"GPU_MAX_HW_QUEUES", "1"}});
  cluster.ranks = 2;
  in_child(cluster.environment(), [&] {
    std::vector<std::vector<TestRank>> communicators(11);
    for (auto& ranks : communicators) ranks = init_all(cluster);
    on_threads(2, [&](int rank) {
      select(communicators[0][rank]);
      for (const std::size_t used : {2, 11}) {
        std::deque<CheckedCall> calls;
        for (std::size_t i = 0; i < used; ++i) {
          calls.emplace_back(communicators[i][rank],
                             Case{.kind = Kind::all_reduce, .count = 9000, .seed = i});
          calls.emplace_back(communicators[i][rank],
                             Case{.kind = Kind::shift, .count = 9000, .root = 1, .seed = i});
        }
        // With two, rank 1 also does without a group, against the order of rank 0's.
        const bool groups = rank == 0 || used > 2;
        if (groups) ncclGroupStart();
        for (std::size_t i = 0; i < calls.size(); ++i)
          EXPECT_NCCL(calls[rank == 0 ? i : calls.size() - 1 - i].start());
        if (groups) {
          EXPECT_NCCL(ncclGroupEnd());
        }
        for (const auto& ranks : communicators) EXPECT_NCCL(ranks[rank].finish());
        for (const CheckedCall& call : calls) call.verify();
      }
    });
  });
}

TEST_P(Messages, ToSelfNeedTheirOtherHalfInTheGroup) {
  run_ranks(with({{"NCCL_DEBUG", "none"}}), [](TestRank& self) {
    const Buffer buffer(self, Bytes(64));
    EXPECT_EQ(ncclSend(buffer.data(), 4, ncclFloat, self.rank, self.comm, self.stream),
              ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(self.comm),
                HasSubstr("send(count 4, float) with itself, but no matching recv"));
    EXPECT_EQ(ncclRecv(buffer.data(), 4, ncclFloat, self.rank, self.comm, self.stream),
              ncclInvalidUsage);
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclSend(buffer.data(), 4, ncclFloat, self.rank, self.comm, self.stream));
    EXPECT_NCCL(ncclRecv(buffer.data() + 32, 5, ncclFloat, self.rank, self.comm, self.stream));
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclRecv(buffer.data() + 4, 4, ncclFloat, self.rank, self.comm, self.stream));
    EXPECT_NCCL(ncclSend(buffer.data(), 4, ncclFloat, self.rank, self.comm, self.stream));
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_EQ(ncclSend(buffer.data(), 4, ncclFloat, self.size, self.comm, self.stream),
              ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(self.comm), HasSubstr("peer is 4"));
    check(self, {Kind::shift, 100});
  });
}

TEST_P(Messages, ThatDifferAreSpelledOut) {
  in_child(with({{"NCCL_DEBUG", "none"}}).environment(), [] {
    const auto ranks = init_all(GetParam());
    select(ranks[0]);
    const Buffer sent(ranks[0], Bytes(40));
    EXPECT_NCCL(ncclSend(sent.data(), 10, ncclFloat, 1, ranks[0].comm, ranks[0].stream));
    select(ranks[1]);
    const Buffer received(ranks[1], Bytes(400));
    const ncclResult_t started =
        ncclRecv(received.data(), 100, ncclFloat, 0, ranks[1].comm, ranks[1].stream);
    EXPECT_EQ(started != ncclSuccess ? started : ranks[1].finish(), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(ranks[1].comm),
                AllOf(HasSubstr("recv(count 100, float) from rank 0"),
                      HasSubstr("send(count 10, float) to rank 1")));
  });
}

TEST_P(Messages, MakeUpAnUnevenAllToAllInBothSpellings) {
  run_ranks(with({{"NCCL_DEBUG", "none"}}), [](TestRank& self) {
    const auto block = [](int from, int to) {
      return Data{ncclInt32, ncclSum, std::size_t(from * 7 + to * 3) % 5 * 3001, std::uint64_t(to)}
          .input(from);
    };
    Bytes input;
    Bytes expected;
    std::vector<std::size_t> send_counts(self.size), send_offsets(self.size),
        receive_counts(self.size), receive_offsets(self.size);
    const auto append = [](Bytes& buffer, const Bytes& more, std::size_t& count,
                           std::size_t& offset) {
      buffer.resize(buffer.size() + 8);
      count = more.size() / 4;
      offset = count == 0 ? SIZE_MAX : buffer.size() / 4;
      buffer.insert(buffer.end(), more.begin(), more.end());
    };
    for (int peer = 0; peer < self.size; ++peer) {
      const int other = self.size - 1 - peer;
      append(input, block(self.rank, peer), send_counts[peer], send_offsets[peer]);
      append(expected, block(other, self.rank), receive_counts[other], receive_offsets[other]);
    }
    const Buffer sent(self, input);
    for (const auto spelling : {ncclAlltoAllv, ncclAllToAllv}) {
      const Buffer received(self, Bytes(expected.size()));
      const auto exchange = [&](const std::size_t* counts, void* output) {
        return spelling(sent.data(), send_counts.data(), send_offsets.data(), output, counts,
                        receive_offsets.data(), ncclInt32, self.comm, self.stream);
      };
      EXPECT_EQ(exchange(nullptr, received.data()), ncclInvalidArgument);
      EXPECT_THAT(ncclGetLastError(self.comm), HasSubstr("recvcounts is null"));
      EXPECT_EQ(exchange(receive_counts.data(), nullptr), ncclInvalidArgument);
      EXPECT_NCCL(exchange(receive_counts.data(), received.data()));
      EXPECT_NCCL(self.finish());
      EXPECT_TRUE(same_bytes(received.read(), expected));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(All, Messages,
                         testing::Values(Cluster{kHostRanks, 4, Spread::processes},
                                         Cluster{"p2p", 4, Spread::processes},
                                         Cluster{"no-p2p", 4}),
                         testing::PrintToStringParamName());

TEST(Operators, BelongToOneCommunicatorAndTypeUntilDestroyed) {
  in_child({{"NCCL_DEBUG", "none"}}, [] {
    ncclComm_t comm = init_all({kHostRanks, 1})[0].comm;
    ncclComm_t other = init_all({kHostRanks, 1})[0].comm;
    float value = 2;
    float factor = 3;
    ncclRedOp_t op{};
    const auto refused = [](ncclResult_t result, const char* text) {
      EXPECT_EQ(result, ncclInvalidArgument);
      EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr(text));
    };
    refused(ncclRedOpCreatePreMulSum(&op, nullptr, ncclFloat, ncclScalarDevice, comm),
            "scalar is null");
    EXPECT_NCCL(ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat, ncclScalarDevice, comm));
    refused(ncclAllReduce(&value, &value, 1, ncclInt32, op, comm, nullptr), "made for float");
    refused(ncclAllReduce(&value, &value, 1, ncclFloat, op, other, nullptr), "for this comm");
    refused(ncclAllReduceWithBias(&value, &value, 1, ncclFloat, op, comm, nullptr, nullptr),
            "bias is null");
    factor = 5;
    EXPECT_NCCL(ncclAllReduce(&value, &value, 1, ncclFloat, op, comm, nullptr));
    EXPECT_EQ(value, 10);
    refused(ncclRedOpDestroy(ncclSum, comm), "op is 0");
    EXPECT_NCCL(ncclRedOpDestroy(op, comm));
    refused(ncclAllReduce(&value, &value, 1, ncclFloat, op, comm, nullptr), "destroyed");
  });
}

}  // namespace
}  // namespace riser::test
