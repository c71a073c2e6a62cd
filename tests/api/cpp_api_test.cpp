#include <bit>

#include "riser/riser.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/hip.hpp"
#include "tests/support/ranks.hpp"

namespace riser::test {
namespace {

using testing::Each;
using testing::ElementsAre;

static_assert(data_type_of<long long>() == DataType::int64 &&
              data_type_of<BFloat16>() == DataType::bfloat16);
static_assert(!std::is_convertible_v<const std::vector<float>&, Output>);
static_assert(!std::is_copy_constructible_v<Communicator>);

TEST(CppApi, RunsTheCollectivesOnHostRanks) {
  const IdSource source;
  const auto id = std::bit_cast<UniqueId>(source.id());
  EXPECT_TRUE(children_pass(3, {}, [&](int rank) {
    Communicator comm(id, rank, 3, Device::host());
    EXPECT_EQ(comm.rank(), rank);
    EXPECT_EQ(comm.size(), 3);

    std::vector<float> values{static_cast<float>(rank), 10};
    comm.all_reduce(values, values);
    EXPECT_THAT(values, ElementsAre(3, 30));

    const std::array<std::int64_t, 1> mine{100 + rank};
    std::array<std::int64_t, 1> highest{};
    comm.all_reduce(mine, std::span(highest), ReduceOp::max);
    EXPECT_EQ(highest[0], 102);
    comm.broadcast(rank == 1 ? Input(mine) : Input(), highest, 1);
    EXPECT_EQ(highest[0], 101);

    std::vector<std::int64_t> all(rank == 2 ? 3 : 0);
    comm.gather(mine, all, 2);
    if (rank == 2) {
      EXPECT_THAT(all, ElementsAre(100, 101, 102));
    }
  }));
}

TEST(CppApi, SplitsAndJoinsBlocks) {
  in_child({}, [] {
    auto comms = Communicator::create_all(std::array{Device::host(), Device::host()});
    on_threads(2, [&](int rank) {
      Communicator& comm = comms[rank];
      const std::array<int, 2> both{1 + rank, 10 + rank};
      std::array<int, 2> two{};
      std::array<int, 1> one{};
      comm.reduce_scatter(both, one);
      EXPECT_EQ(one[0], rank == 0 ? 3 : 21);
      comm.all_gather(one, two);
      EXPECT_THAT(two, ElementsAre(3, 21));
      comm.all_to_all(both, two);
      EXPECT_THAT(two, rank == 0 ? ElementsAre(1, 2) : ElementsAre(10, 11));
      comm.scatter(rank == 1 ? Input(both) : Input(), one, 1);
      EXPECT_EQ(one[0], rank == 0 ? 2 : 11);
      comm.reduce(both, rank == 0 ? Output(two) : Output(), 0, ReduceOp::prod);
      EXPECT_THAT(two, rank == 0 ? ElementsAre(2, 110) : ElementsAre(10, 11));
      group([&] {
        comm.recv(two, 1 - rank);
        comm.send(both, 1 - rank);
      });
      EXPECT_THAT(two, ElementsAre(2 - rank, 11 - rank));
      EXPECT_THAT([&] { comm.reduce_scatter(one, one); },
                  FailsWith(ErrorCode::invalid_argument, "2 ranks cannot share"));
    });
  });
}

TEST(CppApi, DrivesCardsFromOneThreadInAGroup) {
  in_child({{"RISER_VGPU", "p2p:2"}}, [] {
    auto comms = Communicator::create_all(std::array{Device::card(1), Device::card(0)});
    std::vector<std::span<double>> buffers;
    for (const int card : {1, 0}) {
      EXPECT_HIP(hipSetDevice(card));
      buffers.emplace_back(to_card(std::vector<double>(50, 1 + card)), 50);
    }
    group([&] {
      for (int rank = 0; rank < 2; ++rank)
        comms[rank].all_reduce(buffers[rank], buffers[rank], ReduceOp::avg);
    });
    for (int rank = 0; rank < 2; ++rank) {
      EXPECT_HIP(hipSetDevice(1 - rank));
      EXPECT_THAT(from_card(buffers[rank].data(), 50), Each(1.5));
      comms[rank].check();
    }
  });
}

TEST(CppApi, ThrowsErrorsThatNameTheCause) {
  in_child({}, [] {
    Communicator comm(UniqueId::create(), 0, 1, Device::host());
    std::vector<float> two{1, 2};
    std::vector<float> three(3);
    std::vector<int> integers(2);
    EXPECT_THAT([&] { comm.all_reduce(two, three); },
                FailsWith(ErrorCode::invalid_argument, "output has 3 elements, but it needs 2"));
    EXPECT_THAT(
        [&] { comm.gather(two, integers, 0); },
        FailsWith(ErrorCode::invalid_argument, "input holds float, but output holds int32"));
    EXPECT_THAT([&] { comm.all_reduce(two, two, ReduceOp{9}); },
                FailsWith(ErrorCode::invalid_argument, "op 9"));
    EXPECT_THAT([] { Communicator(UniqueId::create(), 0, 1, Device::card(0)); },
                FailsWith(ErrorCode::invalid_argument, "no device 0"));

    const auto spoilt = [&] {
      comm.all_reduce(two, std::span(three).first(2));
      comm.broadcast(two, two, 5);
    };
    EXPECT_THAT([&] { group(spoilt); }, FailsWith(ErrorCode::invalid_argument, "root is 5"));
    EXPECT_THAT(three, Each(0));
    comm.all_reduce(two, std::span(three).first(2));
    EXPECT_THAT(three, ElementsAre(1, 2, 0));

    comm.abort();
    EXPECT_THAT([&] { comm.check(); }, FailsWith(ErrorCode::invalid_usage, "aborted"));
    EXPECT_THAT([&] { comm.all_reduce(two, two); }, FailsWith(ErrorCode::invalid_usage, "aborted"));
  });
}

}  // namespace
}  // namespace riser::test
