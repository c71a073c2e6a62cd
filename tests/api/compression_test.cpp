// RISER_COMPRESS on host ranks and virtual cards, within a node and across the network.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "riser/riser.hpp"
#include "riser/vgpu.hpp"
#include "tests/support/outcomes.hpp"
#include "tests/support/tensors.hpp"

namespace riser::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// Just enough for a lossy codec to pay on two cards, and ragged.
constexpr std::size_t kLossyCount = 132'003;

Cluster compressing(Cluster cluster, const char* codec) {
  cluster.extra.insert({{"RISER_COMPRESS", codec}, {"NCCL_DEBUG", "none"}});
  return cluster;
}

Bytes all_reduced(const TestRank& self, const Bytes& input, ncclDataType_t type,
                  ncclRedOp_t op = ncclSum) {
  const Buffer buffer(self, input);
  EXPECT_NCCL(ncclAllReduce(buffer.data(), buffer.data(), input.size() / size_of(type), type, op,
                            self.comm, self.stream));
  EXPECT_NCCL(self.finish());
  return buffer.read();
}

void expect_same_on_all_ranks(const TestRank& self, const Bytes& bytes) {
  const auto hash =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  Bytes mine(sizeof hash);
  std::memcpy(mine.data(), &hash, sizeof hash);
  EXPECT_TRUE(all_reduced(self, mine, ncclUint64, ncclMax) == mine);
}

Bytes input_of(int rank, ncclDataType_t type, std::size_t count) {
  Numbers numbers = activations(count, rank);
  numbers[1000 + rank] = rank % 2 == 0 ? INFINITY : -INFINITY;
  numbers[count - 2000] = rank == 1 ? NAN : 1;
  return stored_as(type, numbers);
}

Numbers true_sums(int ranks, ncclDataType_t type, std::size_t count, double divisor = 1) {
  Numbers sums(count);
  for (int rank = 0; rank < ranks; ++rank) {
    const Numbers numbers = numbers_of(type, input_of(rank, type, count));
    for (std::size_t i = 0; i < count; ++i) sums[i] += numbers[i] / divisor;
  }
  return sums;
}

/// Of one allreduce, to all other cards and the host.
double payload_of(const TestRank& self, const Bytes& input, ncclDataType_t type) {
  const auto written = [&] {
    std::uint64_t bytes = 0;
    for (int home = kHost; home < self.size; ++home)
      bytes += home == self.rank ? 0 : riser_vgpu_traffic(self.rank, home).payload_written;
    return static_cast<double>(bytes);
  };
  const double before = written();
  all_reduced(self, input, type);
  return written() - before;
}

class CodecSweep : public testing::TestWithParam<Cluster> {
 protected:
  void SetUp() override {
    if (!GetParam().nodes.empty()) RISER_NEED_NETWORK();
  }
};

TEST_P(CodecSweep, LosslessServesEveryCall) {
  run_ranks(compressing(GetParam(), "lossless"), [](TestRank& self) {
    std::vector<Case> cases = random_cases(seed_of_this_test(), kKindCount, self.size, 3000);
    for (int i = 0; i < kKindCount; ++i) {
      Case& spec = cases[i];
      spec = {static_cast<Kind>(i),
              spec.count + 9000,
              std::array{ncclBfloat16, ncclFloat16, ncclFloat32}[spec.count % 3],
              ncclSum,
              spec.root,
              spec.in_place && static_cast<Kind>(i) == spec.kind,
              spec.misaligned,
              spec.seed};
    }
    cases.push_back({Kind::all_reduce, 20'001, ncclBfloat16, ncclMax});
    check_together(self, cases, true);
  });
}

TEST_P(CodecSweep, LosslessGivesTheBitsOfNone) {
  const std::string record = testing::TempDir() + "riser-sums-" + std::to_string(getpid());
  for (const char* codec : {"none", "lossless"}) {
    run_ranks(compressing(GetParam(), codec), [&](TestRank& self) {
      Bytes all;
      for (const auto& [type, op] :
           {std::pair(ncclBfloat16, ncclAvg), {ncclFloat16, ncclSum}, {ncclFloat32, ncclSum}}) {
        Bytes input = input_of(self.rank, type, 50'001);
        std::ranges::copy(noise(15000, self.rank), input.begin() + 18000);
        // Which of two NaNs a sum keeps is not defined.
        for (const double sum : numbers_of(type, all_reduced(self, input, type, op))) {
          const Bytes bytes = stored_as(ncclFloat32, {std::isnan(sum) ? NAN : sum});
          all.insert(all.end(), bytes.begin(), bytes.end());
        }
      }
      if (self.rank != 0) return;
      const std::string text(reinterpret_cast<const char*>(all.data()), all.size());
      if (codec == std::string("none")) std::ofstream(record) << text;
      std::ostringstream first;
      first << std::ifstream(record).rdbuf();
      EXPECT_TRUE(first.str() == text);
    });
  }
  std::filesystem::remove(record);
}

TEST_P(CodecSweep, LossySumsAreCloseAndAlikeOnAllRanks) {
  struct Mode {
    const char* codec;
    ncclDataType_t type;
    ncclRedOp_t op;
    double least, most;
  };
  for (const Mode& mode : {Mode{"int8", ncclBfloat16, ncclAvg, 0.004, 0.015},
                           Mode{"int6", ncclFloat16, ncclSum, 0.01, 0.05},
                           Mode{"bf16", ncclFloat32, ncclAvg, 0.0005, 0.004}}) {
    SCOPED_TRACE(mode.codec);
    const int ranks = GetParam().ranks;
    const Numbers truth = true_sums(ranks, mode.type, kLossyCount, mode.op == ncclAvg ? ranks : 1);
    run_ranks(compressing(GetParam(), mode.codec), [&](TestRank& self) {
      const Bytes input = input_of(self.rank, mode.type, kLossyCount);
      const Bytes sums = all_reduced(self, input, mode.type, mode.op);
      expect_same_on_all_ranks(self, sums);
      EXPECT_THAT(error_of(numbers_of(mode.type, sums), truth),
                  AllOf(testing::Ge(mode.least), testing::Le(mode.most)));

      const std::ptrdiff_t block = kLossyCount / ranks;
      const Buffer whole(self, input, size_of(mode.type));
      const Buffer part(self, Bytes(block * size_of(mode.type)));
      EXPECT_NCCL(ncclReduceScatter(whole.data(), part.data(), block, mode.type, mode.op, self.comm,
                                    self.stream));
      EXPECT_NCCL(self.finish());
      const auto first = truth.begin() + self.rank * block;
      EXPECT_LE(error_of(numbers_of(mode.type, part.read()), {first, first + block}), mode.most);
    });
  }
}

const Environment kSimpleOnly{{"NCCL_PROTO", "Simple"}};

INSTANTIATE_TEST_SUITE_P(
    All, CodecSweep,
    testing::Values(
        Cluster{kHostRanks, 3}, Cluster{kHostRanks, 11},
        Cluster{kHostRanks, 3, Spread::threads, {{"RISER_TRANSPORT", "tcp"}}},
        Cluster{kHostRanks, 5, Spread::processes, {}, {0, 0, 1, 1, 1}},
        Cluster{"p2p",
                2,
                Spread::processes,
                // One channel makes chunks that take a workgroup several passes.
                {{"NCCL_PROTO", "Simple"},
                 {"NCCL_MAX_NCHANNELS", "1"},
                 {"RISER_VGPU_ARCH", "gfx1201,gfx906"}}},
        Cluster{"no-p2p", 3, Spread::threads, kSimpleOnly},
        Cluster{"mixed",
                4,
                Spread::threads,
                {{"NCCL_PROTO", "Simple"},
                 {"HWLOC_XMLFILE", kTwoSockets},
                 {"RISER_ALGO", "hierarchical"}}},
        Cluster{"reordering-p2p", 9, Spread::threads, kSimpleOnly},
        Cluster{"p2p", 3, Spread::processes, {}, {0, 0, 1}},
        Cluster{"p2p", 3, Spread::processes, {{"RISER_COMPRESS_LINKS", "network"}}, {0, 1, 1}}),
    [](const auto& each) {
      return each.param.rig.substr(0, 4) == "host" ? "host_" + std::to_string(each.index)
                                                   : "cards_" + std::to_string(each.index);
    });

class SavingSweep : public testing::TestWithParam<int> {};

TEST_P(SavingSweep, IsCountedOnTheLinks) {
  const int ranks = GetParam();
  const std::size_t count = 160 << 10;
  const double plain = 2.0 * (ranks - 1) / ranks * 2 * count;
  for (const auto& [codec, least] : {std::pair("lossless", 1.3), {"int8", 1.8}, {"int6", 2.3}}) {
    run_ranks(
        compressing({"p2p", ranks, Spread::threads, kSimpleOnly}, codec),
        [&, least = least](TestRank& self) {
          EXPECT_GE(plain / payload_of(self, stored_as(ncclBfloat16, activations(count, self.rank)),
                                       ncclBfloat16),
                    least);
          EXPECT_LE(payload_of(self, noise(2 * count, self.rank), ncclBfloat16), 1.02 * plain);
        });
  }
}

INSTANTIATE_TEST_SUITE_P(All, SavingSweep, testing::Values(2, 4, 8),
                         testing::PrintToStringParamName());

TEST(LossyCompression, LeavesAllButLargeSumsExact) {
  run_ranks(compressing({kHostRanks, 3}, "int6"), [](TestRank& self) {
    check_together(self,
                   {{Kind::all_reduce, 30'000, ncclFloat32},
                    {Kind::all_reduce, kLossyCount, ncclFloat32, ncclMax},
                    {Kind::all_reduce, kLossyCount, ncclFloat64},
                    {Kind::all_reduce, kLossyCount, ncclInt32},
                    {Kind::all_gather, kLossyCount, ncclBfloat16},
                    {Kind::broadcast, kLossyCount, ncclFloat32}},
                   false);
  });
}

TEST(LossyCompression, TakesABiasOnOneRankAndAFactorInAGraph) {
  const Numbers truth = true_sums(2, ncclFloat32, kLossyCount, 4);
  run_ranks(compressing({"p2p", 2, Spread::processes}, "int8"), [&](TestRank& self) {
    const Buffer input(self, input_of(self.rank, ncclFloat32, kLossyCount));
    const Buffer bias(self, stored_as(ncclFloat32, Numbers(kLossyCount, 1)));
    const Buffer output(self, Bytes(kLossyCount * sizeof(float)));
    float quarter = 0.25;
    ncclRedOp_t op{};
    EXPECT_NCCL(
        ncclRedOpCreatePreMulSum(&op, &quarter, ncclFloat32, ncclScalarHostImmediate, self.comm));
    hip::GraphExec graph = capture(self.stream, [&] {
      EXPECT_NCCL(self.rank == 0
                      ? ncclAllReduce(input.data(), output.data(), kLossyCount, ncclFloat32, op,
                                      self.comm, self.stream)
                      : ncclAllReduceWithBias(input.data(), output.data(), kLossyCount, ncclFloat32,
                                              op, self.comm, self.stream, bias.data()));
    });
    for (int replay = 0; replay < 2; ++replay) {
      EXPECT_HIP(hipGraphLaunch(graph, self.stream));
      EXPECT_NCCL(self.finish());
      Numbers sums = numbers_of(ncclFloat32, output.read());
      for (double& sum : sums) sum -= self.rank;
      EXPECT_THAT(error_of(sums, truth), AllOf(testing::Ge(0.004), testing::Le(0.015)));
    }
    EXPECT_HIP(hipGraphExecDestroy(graph));
  });
}

/// The reader decodes a slot that holds no codes, before it looks at the tag.
TEST(LosslessCompression, ReportsAMismatchWithoutAStrayAccess) {
  run_ranks(compressing({"p2p", 2, Spread::threads, kSimpleOnly}, "lossless"), [](TestRank& self) {
    const Buffer buffer(self, noise(40'000, 1));
    const ncclResult_t started =
        ncclAllReduce(buffer.data(), buffer.data(), 10'000,
                      self.rank == 0 ? ncclFloat32 : ncclInt32, ncclSum, self.comm, self.stream);
    EXPECT_EQ(outcome_of(self, started), ncclInvalidUsage);
  });
}

TEST(CompressionSetting, FailsTheStartIfItIsBadOrRanksDisagree) {
  const auto expect_refusal = [](std::array<const char*, 2> values, const std::string& text) {
    EXPECT_TRUE(unjoined_ranks_pass({kHostRanks, 2, Spread::processes, {{"NCCL_DEBUG", "none"}}},
                                    [&](TestRank& self, const ncclUniqueId& id) {
                                      // Each rank is a process.
                                      // NOLINTNEXTLINE(concurrency-mt-unsafe)
                                      setenv("RISER_COMPRESS", values.at(self.rank), 1);
                                      expect_error(ncclCommInitRank(&self.comm, 2, id, self.rank),
                                                   ncclInvalidUsage, text);
                                    }));
  };
  expect_refusal({"int4", "int4"}, "auto, none, lossless, bf16, int8, int6");
  expect_refusal({" INT8 ", ""}, "RISER_COMPRESS is int8 on rank 0 but auto on rank 1");
}

TEST(CompressionSetting, GivesWayToACppCallerAndIsLoggedOnceIfLossy) {
  in_child({{"RISER_COMPRESS", "int6"}}, [] {
    const std::string log = stderr_of([] {
      for (const Codec codec : {Codec::none, Codec::int8, Codec::int8}) {
        auto comms = Communicator::create_all(std::array{Device::host(), Device::host()}, codec);
        std::vector<std::vector<float>> values(2, std::vector<float>(kLossyCount, 0.3F));
        group([&] {
          for (int rank = 0; rank < 2; ++rank) comms[rank].all_reduce(values[rank], values[rank]);
        });
        EXPECT_EQ(std::ranges::count(values[0], 0.6F) == kLossyCount, codec == Codec::none);
      }
    });
    EXPECT_THAT(log, HasSubstr("compression by int8 is on"));
    EXPECT_EQ(std::ranges::count(log, '\n'), 1) << log;
  });
}

}  // namespace
}  // namespace riser::test
