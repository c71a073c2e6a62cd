#include <gmock/gmock.h>

#include <atomic>
#include <cstring>

#include "api/nccl/undeclared.hpp"
#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

ncclResult_t settled_state_of(ncclComm_t comm) {
  EXPECT_TRUE(eventually([&] { return state_of(comm) != ncclInProgress; }));
  return state_of(comm);
}

/// Checks where a rank stands in a communicator and that it works, and destroys it.
void use_up(TestRank self, ncclComm_t comm, int rank, int size) {
  EXPECT_NCCL(ncclCommUserRank(comm, &self.rank));
  EXPECT_NCCL(ncclCommCount(comm, &self.size));
  EXPECT_EQ(self.rank, rank);
  EXPECT_EQ(self.size, size);
  self.comm = comm;
  check(self, {Kind::all_reduce, 100});
  EXPECT_NCCL(ncclCommDestroy(comm));
}

class LifeCycle : public testing::TestWithParam<Cluster> {
 protected:
  static Cluster with(int ranks, const Environment& extra = {}) {
    Cluster cluster = GetParam();
    cluster.ranks = ranks;
    cluster.extra = extra;
    cluster.extra["NCCL_DEBUG"] = "none";
    return cluster;
  }
};

TEST_P(LifeCycle, ANonBlockingStartReturnsBeforeThePeersCome) {
  const auto first_has_returned = shared_with_children<std::atomic<bool>>();
  EXPECT_TRUE(unjoined_ranks_pass(with(2), [&](TestRank& self, const ncclUniqueId& id) {
    ncclConfig_t config = non_blocking();
    ASSERT_TRUE(eventually([&] { return self.rank == 0 || *first_has_returned; }));
    EXPECT_EQ(ncclCommInitRankConfig(&self.comm, 2, id, self.rank, &config), ncclInProgress);
    if (self.rank == 0) {
      EXPECT_EQ(state_of(self.comm), ncclInProgress);
      *first_has_returned = true;
      EXPECT_NCCL(settled_state_of(self.comm));
    }
    check(self, {Kind::all_reduce, 100});  // Rank 1 has not polled.
    int device = -2;
    EXPECT_NCCL(ncclCommCuDevice(self.comm, &device));
    EXPECT_EQ(device, self.on_card ? self.rank : -1);
    EXPECT_EQ(ncclCommFinalize(self.comm), ncclInProgress);
    EXPECT_NCCL(settled_state_of(self.comm));
  }));
}

TEST_P(LifeCycle, AbortCancelsAStartAndFailsItsPeers) {
  const Cluster cluster = with(3, {{"RISER_TIMEOUT", "0"}, {"NCCL_COMM_BLOCKING", " 0"}});
  const auto noticed = shared_with_children<std::atomic<bool>>();
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    if (self.rank == 2) return;
    EXPECT_EQ(ncclCommInitRankConfig(&self.comm, 3, id, self.rank, nullptr), ncclInProgress);
    if (self.rank == 0) {
      expect_error(settled_state_of(self.comm), ncclRemoteError, "aborted the communicator");
      int count = 0;
      expect_error(ncclCommCount(self.comm, &count), ncclRemoteError, "rank 1 ");
      *noticed = true;
      return;
    }
    EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, nullptr)));
    EXPECT_TRUE(eventually([&] { return noticed->load(); }));
  }));
}

TEST_P(LifeCycle, OneThreadStartsSplitsAndFinalisesAllRanksInGroups) {
  for (const int blocking : {1, 0}) {
    in_child(with(2).environment(), [&] {
      std::array<ncclUniqueId, 2> ids{};
      for (ncclUniqueId& id : ids) EXPECT_NCCL(ncclGetUniqueId(&id));
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = blocking;
      std::array ranks{take_card(with(2), 0), take_card(with(2), 1)};
      const auto in_group = [&](const std::function<ncclResult_t(TestRank&)>& call) {
        EXPECT_NCCL(ncclGroupStart());
        EXPECT_NCCL(ncclGroupStart());
        for (TestRank& self : ranks) {
          if (self.on_card) hip::hipSetDevice(self.rank);
          EXPECT_NCCL(call(self));
        }
        EXPECT_NCCL(ncclGroupEnd());
        EXPECT_EQ(ncclGroupEnd(), blocking ? ncclSuccess : ncclInProgress);
        for (const TestRank& self : ranks) EXPECT_NCCL(settled_state_of(self.comm));
      };
      in_group([&](TestRank& self) {
        return ncclCommInitRankScalable(&self.comm, 2, self.rank, 2, ids.data(), &config);
      });
      std::array<std::array<ncclComm_t, 2>, 2> children{};
      in_group([&](TestRank& self) {
        EXPECT_NCCL(ncclCommSplit(self.comm, 5, -self.rank, &children[self.rank][0], nullptr));
        return ncclCommSplit(self.comm, self.rank, 0, &children[self.rank][1], nullptr);
      });
      in_group([](TestRank& self) { return ncclCommFinalize(self.comm); });
      on_threads(2, [&](int rank) {
        if (ranks[rank].on_card) hip::hipSetDevice(rank);
        EXPECT_NCCL(ncclCommDestroy(ranks[rank].comm));
        use_up(ranks[rank], children[rank][0], 1 - rank, 2);
        use_up(ranks[rank], children[rank][1], 0, 1);
      });
    });
  }
}

TEST_P(LifeCycle, SplitOrdersByKeyThenRankAndLeavesOutNoColor) {
  run_ranks(with(4), [](TestRank& self) {
    constexpr std::array kColors{-7, NCCL_SPLIT_NOCOLOR, -7, -7};  // Only -1 is special.
    constexpr std::array kKeys{3, 0, -9, 3};
    constexpr std::array kNewRanks{1, -1, 0, 2};
    ncclComm_t child = self.comm;
    EXPECT_NCCL(ncclCommSplit(self.comm, kColors[self.rank], kKeys[self.rank], &child, nullptr));
    if (self.rank == 1) {
      EXPECT_EQ(child, nullptr);
    } else {
      ncclComm_t grandchild = nullptr;
      EXPECT_NCCL(ncclCommSplit(child, self.rank == 3 ? 1 : 0, 0, &grandchild, nullptr));
      use_up(self, child, kNewRanks[self.rank], 3);
      use_up(self, grandchild, self.rank == 0 ? 1 : 0, self.rank == 3 ? 1 : 2);
    }
    check(self, {Kind::all_reduce, 100});
  });
}

TEST_P(LifeCycle, AChildInheritsTheConfigOnlyWithoutOneOfItsOwn) {
  EXPECT_TRUE(unjoined_ranks_pass(with(2), [](TestRank& self, const ncclUniqueId& id) {
    ncclConfig_t config = non_blocking();
    EXPECT_EQ(ncclCommInitRankConfig(&self.comm, 2, id, self.rank, &config), ncclInProgress);
    ncclConfig_t own = NCCL_CONFIG_INITIALIZER;
    for (ncclConfig_t* given : {&own, static_cast<ncclConfig_t*>(nullptr)}) {
      ncclComm_t child = nullptr;
      EXPECT_EQ(ncclCommSplit(self.comm, 0, 0, &child, given), ncclInProgress);
      EXPECT_NCCL(settled_state_of(self.comm));
      EXPECT_NCCL(state_of(child));
      EXPECT_EQ(ncclCommFinalize(child), given != nullptr ? ncclSuccess : ncclInProgress);
      EXPECT_NCCL(ncclCommDestroy(child));
    }
  }));
}

TEST_P(LifeCycle, ShrinkNeedsNoWordFromTheExcluded) {
  const auto shrunk = shared_with_children<std::atomic<int>>();
  run_ranks(with(4), [&](TestRank& self) {
    std::array excluded{2, 0};
    for (int round = 0; round < 2 && self.rank % 2 == 1; ++round) {
      ncclComm_t child = nullptr;
      EXPECT_NCCL(
          ncclCommShrink(self.comm, excluded.data(), 2, &child, nullptr, NCCL_SHRINK_DEFAULT));
      use_up(self, child, self.rank / 2, 2);
      ++*shrunk;
    }
    EXPECT_EQ(excluded[0], 2) << "the caller's list is left alone";
    ASSERT_TRUE(eventually([&] { return *shrunk == 4; }));
    check(self, {Kind::all_reduce, 100});
  });
}

TEST_P(LifeCycle, AShrinkFailsWhenARankThatShouldStayHasLeft) {
  run_ranks(with(3, {{"RISER_TIMEOUT", "0"}}), [](TestRank& self) {
    if (self.rank != 1) return;
    int excluded = 2;
    ncclComm_t child = self.comm;
    expect_error(ncclCommShrink(self.comm, &excluded, 1, &child, nullptr, NCCL_SHRINK_DEFAULT),
                 ncclRemoteError, "of the parent communicator has left");
    EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("rank 0 "));
    EXPECT_EQ(child, nullptr);
  });
}

TEST_P(LifeCycle, FinalizeCompletesCallsAndRefusesMore) {
  run_ranks(with(2), [](TestRank& self) {
    const CheckedCall call(self, {Kind::all_reduce, 10'000});
    EXPECT_NCCL(call.start());
    EXPECT_NCCL(ncclCommFinalize(self.comm));
    EXPECT_NCCL(self.finish());
    call.verify();
    expect_error(call.start(), ncclInvalidUsage, "finalised");
    expect_error(ncclCommFinalize(self.comm), ncclInvalidArgument, "already been finalised");
    EXPECT_NCCL(ncclCommFinalize(nullptr));
  });
}

INSTANTIATE_TEST_SUITE_P(All, LifeCycle,
                         testing::Values(Cluster{kHostRanks, 2, Spread::processes},
                                         Cluster{"p2p", 2, Spread::threads}),
                         testing::PrintToStringParamName());

void alone(const std::function<void(const ncclUniqueId&)>& body) {
  in_child({{"NCCL_DEBUG", "none"}, {"RISER_DEVICE", "host"}}, [&] {
    ncclUniqueId id;
    EXPECT_NCCL(ncclGetUniqueId(&id));
    body(id);
  });
}

TEST(Config, IsReadInEveryReleasesLayout) {
  struct Layout {
    unsigned version;
    std::size_t fields_end;
    std::size_t bytes;
  };
  for (const Layout layout : {Layout{21400, 20, 24},
                              {21700, 40, 40},
                              {21800, 44, 48},
                              {22600, 48, 48},
                              {22700, 72, 72},
                              {22800, 80, 80},
                              {22900, 88, 88},
                              {23000, 92, 96},
                              {23007, 96, 96},
                              {29900, 96, 200}}) {
    alone([&](const ncclUniqueId& id) {
      ncclConfig_t known = non_blocking();
      known.size = layout.bytes;
      known.version = layout.version;
      // The padding holds garbage, and a sanitizer sees any read past the end.
      std::vector<unsigned char> bytes(layout.bytes, 0xee);
      std::memcpy(bytes.data(), &known, layout.fields_end);
      ncclComm_t comm = nullptr;
      EXPECT_EQ(
          ncclCommInitRankConfig(&comm, 1, id, 0, reinterpret_cast<ncclConfig_t*>(bytes.data())),
          ncclInProgress)
          << layout.version << ncclGetLastError(nullptr);
      EXPECT_NCCL(settled_state_of(comm));
    });
  }
}

TEST(Config, NamesABadField) {
  alone([](const ncclUniqueId& id) {
    const auto expect_refused = [&](auto member, auto value, const std::string& text) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.maxCTAs = 4;
      config.*member = value;
      ncclComm_t comm = nullptr;
      expect_error(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclInvalidArgument, text);
    };
    expect_refused(&ncclConfig_t::magic, 0U, "NCCL_CONFIG_INITIALIZER");
    expect_refused(&ncclConfig_t::size, 0U, "NCCL_CONFIG_INITIALIZER");
    expect_refused(&ncclConfig_t::blocking, 2, "config.blocking is 2, but it must be from 0 to 1");
    expect_refused(&ncclConfig_t::maxCTAs, 0, "config.maxCTAs is 0, but it must be 1 or more");
    expect_refused(&ncclConfig_t::minCTAs, 5, "above config.maxCTAs");
    expect_refused(&ncclConfig_t::graphUsageMode, 3, "config.graphUsageMode is 3");

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    std::string name = "tensor parallel";
    config.commName = name.c_str();
    ncclComm_t comm = nullptr;
    EXPECT_NCCL(ncclCommInitRankConfig(&comm, 1, id, 0, &config));
    name.assign(name.size(), 'x');
    EXPECT_NCCL(ncclCommFinalize(comm));
    expect_error(ncclAllReduce(&id, &name, 0, ncclInt8, ncclSum, comm, nullptr), ncclInvalidUsage,
                 "communicator \"tensor parallel\"");
  });
}

TEST(Config, LowersTheLimitOnChannelsAndNeverRaisesIt) {
  const Cluster cluster{"p2p", 2, Spread::threads, {{"NCCL_MAX_NCHANNELS", "4"}}};
  constexpr int kAllReduceNumber = 4;
  for (const int lowest : {2, 32}) {
    EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.maxCTAs = self.rank == 0 ? lowest : 32;
      EXPECT_NCCL(ncclCommInitRankConfig(&self.comm, 2, id, self.rank, &config));
      int algorithm = 0;
      int protocol = 0;
      int channels = 0;
      EXPECT_NCCL(rcclGetAlgoInfo(self.comm, kAllReduceNumber, 1 << 24, ncclFloat, 0, 0, 1,
                                  &algorithm, &protocol, &channels));
      EXPECT_EQ(channels, std::min(lowest, 4));
    }));
  }
}

TEST(Children, NameTheirBadArguments) {
  run_ranks({kHostRanks, 2, Spread::threads, {{"NCCL_DEBUG", "none"}}}, [](TestRank& self) {
    ncclComm_t child = nullptr;
    const auto shrink = [&](int rank, int count, int flags) {
      return ncclCommShrink(self.comm, &rank, count, &child, nullptr, flags);
    };
    const auto expect_refused = [](ncclResult_t result, const std::string& text) {
      expect_error(result, ncclInvalidArgument, text);
    };
    expect_refused(ncclCommSplit(self.comm, 0, 0, nullptr, nullptr), "newcomm is null");
    expect_refused(ncclCommSplit(nullptr, 0, 0, &child, nullptr), "comm is null");
    expect_refused(shrink(self.rank, 1, NCCL_SHRINK_ABORT), "has the caller");
    expect_refused(shrink(2, 1, NCCL_SHRINK_ABORT), "excludeRanksList has 2");
    expect_refused(shrink(1 - self.rank, 0, NCCL_SHRINK_ABORT), "excludeRanksCount is 0");
    expect_refused(shrink(1 - self.rank, 1, 2), "shrinkFlags is 2");
    expect_refused(ncclCommInitRankScalable(&child, 1, 0, 0, nullptr, nullptr), "nId is 0");
    expect_refused(ncclCommCuDevice(self.comm, nullptr), "device is null");
    check(self, {Kind::all_reduce, 100});
  });
}

TEST(GroupedStart, CannotBeUsedBeforeTheGroupEndsOrIfThatFails) {
  alone([](const ncclUniqueId& id) {
    ncclComm_t comm = nullptr;
    int count = 0;
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclCommInitRank(&comm, 1, id, 0));
    expect_error(ncclCommCount(comm, &count), ncclInvalidUsage, "a group that has not ended");
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
    expect_error(state_of(comm), ncclInvalidUsage, "never started");
    EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

}  // namespace
}  // namespace riser::test
