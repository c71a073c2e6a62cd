// The small kernels: their results, their bits beside the general kernel's, and their faults.
#include <gmock/gmock.h>

#include <cstring>
#include <random>
#include <thread>

#include "riser/vgpu.hpp"
#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;

constexpr std::array kTypes{ncclFloat16, ncclBfloat16, ncclFloat32};

/// With two channels, a few kilobytes take several rounds.
std::vector<Cluster> clusters() {
  std::vector<Cluster> all;
  for (const char* algorithm : {"oneshot", "twoshot"}) {
    for (const auto& [rig, ranks] :
         {std::pair{"p2p", 2}, {"no-p2p", 3}, {"mixed", 5}, {"p2p", 8}}) {
      all.push_back(
          {rig,
           ranks,
           Spread::threads,
           {{"RISER_ALGO", algorithm}, {"NCCL_PROTO", "LL"}, {"NCCL_MAX_NCHANNELS", "2"}}});
    }
    all.push_back(all[all.size() - 4]);
    all.back().ranks = 3;
    all.back().extra["RISER_VGPU_ARCH"] = "gfx906,gfx1100";
  }
  return all;
}

class SmallCalls : public testing::TestWithParam<Cluster> {};

TEST_P(SmallCalls, MatchTheReferenceAtEveryKindOfSize) {
  run_ranks(GetParam(), [](TestRank& self) {
    std::vector<Case> cases;
    // Half a unit, empty parts, a ragged wave, whole chunks, and more rounds than there are slots.
    for (const std::size_t bytes : {4, 8, 12, 264, 1000, 1792, 1796, 3584, 18'008}) {
      for (const Kind kind : {Kind::all_reduce, Kind::all_gather}) {
        const std::size_t turn = cases.size() / 2;
        const ncclDataType_t type = kTypes[turn % kTypes.size()];
        cases.push_back({kind, bytes / size_of(type), type, turn % 4 == 3 ? ncclAvg : ncclSum, 0,
                         turn % 2 == 0, turn % 3 == 1, turn});
      }
    }
    check_together(self, cases, false);
  });
}

/// A group of several calls takes the general kernel.
Bytes sum_of_noise(const TestRank& self, ncclDataType_t type, ncclRedOp_t op, bool general) {
  constexpr std::size_t kCount = 2500;
  const std::size_t size = size_of(type);
  std::mt19937 random(self.rank);
  Bytes bytes(kCount * size);
  for (std::size_t i = 0; i < kCount; ++i) {
    const double scale = i % 3 == 0 ? 64 * decode(type, 1) : 1;
    const std::uint64_t bits = encode(type, scale * std::normal_distribution()(random));
    std::memcpy(&bytes[i * size], &bits, size);
  }
  const Buffer buffer(self, bytes);
  ncclGroupStart();
  EXPECT_NCCL(
      ncclAllReduce(buffer.data(), buffer.data(), kCount, type, op, self.comm, self.stream));
  if (!general) ncclGroupEnd();
  EXPECT_NCCL(ncclAllReduce(nullptr, nullptr, 0, type, op, self.comm, self.stream));
  if (general) ncclGroupEnd();
  EXPECT_NCCL(self.finish());
  return buffer.read();
}

TEST_P(SmallCalls, GiveTheBitsOfTheGeneralKernelWhicheverRanksRunIt) {
  run_ranks(GetParam(), [](TestRank& self) {
    for (const ncclDataType_t type : kTypes) {
      const ncclRedOp_t op = type == ncclBfloat16 ? ncclAvg : ncclSum;
      const Bytes general = sum_of_noise(self, type, op, true);
      EXPECT_TRUE(same_bytes(sum_of_noise(self, type, op, false), general));
      EXPECT_TRUE(same_bytes(sum_of_noise(self, type, op, self.rank % 2 == 0), general));
    }
  });
}

TEST_P(SmallCalls, KeepTheirSlotsWhileARootRunsAhead) {
  run_ranks(GetParam(), [](TestRank& self) {
    std::vector<Case> cases(24);
    for (std::uint64_t i = 0; i < cases.size(); ++i) {
      cases[i] = {i % 6 < 4 ? Kind::broadcast : Kind::all_reduce, i % 2 == 0 ? 2U : 600U,
                  ncclFloat32};
      cases[i].seed = i;
    }
    if (self.rank == self.size - 1) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    check_together(self, cases, false);
  });
}

TEST_P(SmallCalls, NameAMismatchAndGiveNoResult) {
  Cluster cluster = GetParam();
  cluster.extra["NCCL_DEBUG"] = "none";
  run_ranks(cluster, [](TestRank& self) {
    const Buffer buffer(self, Bytes(2000, std::byte{1}));
    const ncclDataType_t type = self.rank == 1 ? ncclBfloat16 : ncclFloat16;
    const ncclResult_t started =
        ncclAllReduce(buffer.data(), buffer.data(), 1000, type, ncclSum, self.comm, self.stream);
    EXPECT_EQ(outcome_of(self, started), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(self.comm),
                HasSubstr("rank 1 is in allreduce(count 1000, bfloat16, sum)"));
    if (started == ncclSuccess) {
      EXPECT_THAT(buffer.read(), testing::Each(std::byte{0xff}));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(All, SmallCalls, testing::ValuesIn(clusters()),
                         testing::PrintToStringParamName());

/// On two cards, a ring has the steps of `twoshot`, but through one queue each way.
TEST(SmallCall, IsRightUnderTheAlgorithmsThatHaveNoSmallKernel) {
  for (const char* algorithm : {"ring", "tree"}) {
    for (const int ranks : {2, 3}) {
      run_ranks(
          {"p2p", ranks, Spread::threads, {{"RISER_ALGO", algorithm}, {"RISER_TIMEOUT", "30"}}},
          [](TestRank& self) {
            for (const Kind kind : {Kind::all_reduce, Kind::all_gather}) {
              for (const ncclDataType_t type : kTypes) check(self, {kind, 1024, type});
            }
          });
    }
  }
}

TEST(SmallCall, EndsAtItsDeadlineOrAnAbort) {
  for (const bool aborts : {false, true}) {
    const Cluster cluster{
        "p2p", 2, Spread::threads, {{"RISER_TIMEOUT", aborts ? "0" : "1"}, {"NCCL_DEBUG", "none"}}};
    in_child(cluster.environment(), [&] {
      const TestRank self = init_all(cluster).back();
      const Buffer buffer(self, Bytes(4000, std::byte{1}));
      EXPECT_NCCL(ncclAllReduce(buffer.data(), buffer.data(), 1000, ncclFloat32, ncclSum, self.comm,
                                self.stream));
      if (aborts) {
        EXPECT_NCCL(ncclCommAbort(self.comm));
        EXPECT_HIP(hipStreamSynchronize(self.stream));
      } else {
        expect_error(self.finish(), ncclRemoteError,
                     "rank 1 waited 1 s (RISER_TIMEOUT) in allreduce");
      }
      EXPECT_THAT(buffer.read(), testing::Each(std::byte{0xff}));
    });
  }
}

/// The peer's words are there before the kernel starts, so it never has to poll twice.
TEST(SmallCall, ReadsNothingAcrossTheBusButItsPolls) {
  for (const char* rig : {"p2p", "no-p2p"}) {
    in_child(Cluster{rig, 2}.environment(), [&] {
      const bool by_p2p = std::string_view(rig) == "p2p";
      const auto ranks = init_all({rig, 2});
      const auto remote_reads = [] {
        const RiserVgpuTraffic host = riser_vgpu_traffic(1, -1);
        const RiserVgpuTraffic peer = riser_vgpu_traffic(1, 0);
        return host.flags_read + host.payload_read + peer.flags_read + peer.payload_read;
      };
      constexpr std::size_t kBytes = 1024;
      constexpr std::size_t kTagBytes = 16;
      // More calls than there are slots, and than it takes their flags to start again.
      for (int call = 0; call < 24; ++call) {
        const Case spec{call % 2 == 0 ? Kind::all_reduce : Kind::all_gather, kBytes / 4,
                        ncclFloat32};
        select(ranks[0]);
        const CheckedCall first(ranks[0], spec);
        select(ranks[1]);
        const CheckedCall second(ranks[1], spec);
        const auto polled = [&] { return riser_vgpu_traffic(0, by_p2p ? 0 : -1).flags_read; };
        const std::uint64_t often = polled() + 48 * kBytes;
        const std::uint64_t before = remote_reads();
        EXPECT_NCCL(first.start());
        // By then all that it sent has landed.
        EXPECT_TRUE(eventually([&] { return polled() > often; }));
        EXPECT_NCCL(second.start());
        for (const TestRank& rank : ranks) EXPECT_NCCL(rank.finish());
        const bool fills = call >= 16 && call < 20;
        if (fills) continue;
        const std::uint64_t one_poll = by_p2p ? 0 : 2 * (kBytes + kTagBytes);
        EXPECT_GE(remote_reads() - before, one_poll) << rig << call;
        EXPECT_LE(remote_reads() - before, 2 * one_poll) << rig << call;
      }
    });
  }
}

TEST(SmallCall, ServesLLWordsUpTo512KiB) {
  run_ranks({"p2p", 2, Spread::threads, {{"NCCL_PROTO", "LL"}}},
            [](TestRank& self) { check(self, {Kind::all_reduce, 256 << 10, ncclBfloat16}); });
}

}  // namespace
}  // namespace riser::test
