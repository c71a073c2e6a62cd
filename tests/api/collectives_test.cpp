#include <sys/mman.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

std::vector<Kind> all_kinds() {
  std::vector<Kind> kinds(kKindCount);
  for (int i = 0; i < kKindCount; ++i) kinds[i] = static_cast<Kind>(i);
  return kinds;
}

/// Those that have the algorithm that the cluster forces. The others would only repeat their
/// default.
std::vector<Kind> kinds_of(const Cluster& cluster) {
  using enum Kind;
  const std::string algorithm = cluster.extra.at("RISER_ALGO");
  if (algorithm == "ring")
    return {all_reduce, all_reduce_with_bias, broadcast,     gather,
            reduce,     all_gather,           reduce_scatter};
  if (algorithm == "tree") return {all_reduce, all_reduce_with_bias, broadcast, gather, reduce};
  if (algorithm == "twoshot") return {all_reduce, all_reduce_with_bias};
  if (algorithm == "hierarchical") return {all_reduce, all_reduce_with_bias, reduce_scatter};
  return all_kinds();
}

std::vector<Cluster> clusters(std::initializer_list<int> rank_counts,
                              std::initializer_list<Spread> spreads) {
  std::vector<Cluster> all;
  for (const char* rig : {kHostRanks, "p2p", "no-p2p"}) {
    for (const char* algorithm : {"ring", "tree", "oneshot", "twoshot", "hierarchical"}) {
      for (const int ranks : rank_counts) {
        for (const Spread spread : spreads)
          all.push_back({rig, ranks, spread, {{"RISER_ALGO", algorithm}}});
      }
    }
  }
  return all;
}

bool has_root(Kind kind) {
  using enum Kind;
  return kind == broadcast || kind == gather || kind == reduce || kind == scatter || kind == shift;
}

class Sweep : public testing::TestWithParam<Cluster> {};

TEST_P(Sweep, MatchesTheReference) {
  run_ranks(GetParam(), [](TestRank& self) {
    std::vector<Case> cases;
    for (const Kind kind : kinds_of(GetParam())) {
      const bool is_main = kind <= Kind::gather;
      for (const std::size_t count : {0, 1, 7, 9, 1021, is_main ? 20'011 : 5003}) {
        for (const bool in_place : {false, true}) {
          if (!is_main && count < 1021 && in_place != (count == 7)) continue;
          const auto turn = cases.size();
          cases.push_back({kind, count, ncclFloat32, ncclSum, static_cast<int>(turn % self.size),
                           in_place, turn % 3 == 0, turn});
        }
      }
      for (int root = 0; has_root(kind) && root < self.size; ++root) {
        cases.push_back({.kind = kind, .count = 333, .type = ncclUint8, .root = root});
      }
    }
    check_together(self, cases, false);
    // Several rounds on every channel, with a ragged end.
    check(self, {.kind = Kind::all_reduce, .count = 150'001, .type = ncclInt64, .in_place = true});
    if (std::ranges::count(kinds_of(GetParam()), Kind::gather) == 0) return;
    check(self,
          {.kind = Kind::broadcast, .count = 280'001, .type = ncclInt64, .root = self.size / 2});
    check(self, {.kind = Kind::gather, .count = 70'001, .type = ncclInt64, .root = self.size - 1});
  });
}

INSTANTIATE_TEST_SUITE_P(All, Sweep,
                         testing::ValuesIn(clusters({1, 2, 3, 4, 5, 6, 7, 8},
                                                    {Spread::threads, Spread::processes})),
                         testing::PrintToStringParamName());

class Collectives : public testing::TestWithParam<Cluster> {};

TEST_P(Collectives, ServeEveryTypeAndOperation) {
  Cluster cluster = GetParam();
  cluster.extra.insert({{"NCCL_PROTO", "Simple"}, {"NCCL_MAX_NCHANNELS", "1"}});
  run_ranks(cluster, [](TestRank& self) {
    std::vector<Case> cases;
    for (int type = 0; type < ncclNumTypes; ++type) {
      for (int op = 0; op < ncclNumOps; ++op) {
        // Long enough that a chunk has full batches, single accesses and a tail.
        const auto datatype = static_cast<ncclDataType_t>(type);
        cases.push_back({Kind::all_reduce, 52'500 / size_of(datatype) | 1, datatype,
                         static_cast<ncclRedOp_t>(op), 0, (type + op) % 2 == 0, op % 2 == 1,
                         cases.size()});
      }
      for (const Scalar scalar : {Scalar::host, Scalar::device}) {
        const auto datatype = static_cast<ncclDataType_t>(type);
        cases.push_back({.kind = Kind::all_reduce,
                         .count = 23'500 / size_of(datatype) | 1,
                         .type = datatype,
                         .seed = cases.size(),
                         .scalar = scalar});
      }
    }
    check_together(self, cases, false);
  });
}

TEST_P(Collectives, MatchTheReferenceInRandomSequences) {
  run_ranks(GetParam(), [](TestRank& self) {
    for (const int seed : {1, 2})
      check_together(self, random_cases(seed, 40, self.size, 50'000), seed == 2);
  });
}

/// Reduces one value from each rank, at every position of a vector.
double reduce_values(const TestRank& self, ncclDataType_t type, ncclRedOp_t op,
                     const std::vector<double>& values) {
  constexpr std::size_t kCount = 67;
  const std::size_t size = size_of(type);
  const std::uint64_t mine = encode(type, values.at(self.rank));
  Bytes bytes(kCount * size);
  for (std::size_t i = 0; i < kCount; ++i) std::memcpy(&bytes[i * size], &mine, size);
  const Buffer buffer(self, bytes);
  EXPECT_NCCL(
      ncclAllReduce(buffer.data(), buffer.data(), kCount, type, op, self.comm, self.stream));
  EXPECT_NCCL(self.finish());
  bytes = buffer.read();
  EXPECT_EQ(std::memcmp(bytes.data(), &bytes[size], bytes.size() - size), 0);
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), size);
  return decode(type, bits);
}

TEST_P(Collectives, HandleSpecialValues) {
  run_ranks(GetParam(), [](TestRank& self) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    for (const auto type : {ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64}) {
      EXPECT_TRUE(std::isnan(reduce_values(self, type, ncclSum, {1, NAN, 2})));
      EXPECT_TRUE(std::isnan(reduce_values(self, type, ncclSum, {kInfinity, 1, -kInfinity})));
      EXPECT_EQ(reduce_values(self, type, ncclSum, {1, -kInfinity, 2}), -kInfinity);
      EXPECT_EQ(reduce_values(self, type, ncclMax, {NAN, -3, NAN}), -3);
      EXPECT_EQ(reduce_values(self, type, ncclMin, {5, NAN, 4}), 4);
      EXPECT_TRUE(std::signbit(reduce_values(self, type, ncclAvg, {-0.0, -0.0, -0.0})));
      const double tiny = decode(type, 1);
      EXPECT_EQ(reduce_values(self, type, ncclSum, {tiny, tiny, tiny}), decode(type, 3));
    }
    for (const auto type : {ncclFloat8e4m3, ncclFloat8e5m2}) {
      const double largest = type == ncclFloat8e4m3 ? 448 : 57'344;
      EXPECT_EQ(reduce_values(self, type, ncclSum, {-largest, -largest, 0}), -largest)
          << "it saturates";
      EXPECT_TRUE(std::isnan(reduce_values(self, type, ncclSum, {1, NAN, 2})));
      EXPECT_EQ(reduce_values(self, type, ncclMax, {NAN, -3, NAN}), -3);
      const double tiny = decode(type, 1);
      EXPECT_EQ(reduce_values(self, type, ncclSum, {tiny, tiny, tiny}), decode(type, 3));
    }
    EXPECT_EQ(reduce_values(self, ncclFloat8e5m2, ncclSum, {1, kInfinity, 2}), kInfinity);
    EXPECT_EQ(reduce_values(self, ncclFloat16, ncclAvg, {32768, 32768, 32768}), 32768)
        << "an average must not overflow";
  });
}

TEST_P(Collectives, GiveEveryRankTheSameBitsWhenSumsRound) {
  run_ranks(GetParam(), [](TestRank& self) {
    constexpr std::size_t kCount = 5003;
    std::vector<double> exact(kCount);
    Bytes mine(kCount * 2);
    for (int rank = 0; rank < self.size; ++rank) {
      std::mt19937 random(rank);
      for (std::size_t i = 0; i < kCount; ++i) {
        const std::uint64_t bits =
            encode(ncclBfloat16, std::uniform_real_distribution(1.0, 2.0)(random));
        exact[i] += decode(ncclBfloat16, bits) / self.size;
        if (rank == self.rank) std::memcpy(&mine[2 * i], &bits, 2);
      }
    }
    const Buffer result(self, mine);
    const Buffer of_rank_0(self, mine);
    EXPECT_NCCL(ncclAllReduce(result.data(), result.data(), kCount, ncclBfloat16, ncclAvg,
                              self.comm, self.stream));
    EXPECT_NCCL(ncclBroadcast(result.data(), of_rank_0.data(), kCount, ncclBfloat16, 0, self.comm,
                              self.stream));
    EXPECT_NCCL(self.finish());
    const Bytes bytes = result.read();
    EXPECT_TRUE(same_bytes(bytes, of_rank_0.read()));
    for (std::size_t i = 0; i < kCount; ++i) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, &bytes[2 * i], 2);
      EXPECT_NEAR(decode(ncclBfloat16, bits), exact[i], 2.0 / 128);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(All, Collectives, testing::ValuesIn(clusters({3}, {Spread::threads})),
                         testing::PrintToStringParamName());

class Protocols : public testing::TestWithParam<Cluster> {};

TEST_P(Protocols, ServeEveryCollectiveTypeAndOperation) {
  run_ranks(GetParam(), [](TestRank& self) {
    using enum Kind;
    for (const Kind kind : all_kinds()) {
      const bool reduces = kind == all_reduce || kind == all_reduce_with_bias || kind == reduce ||
                           kind == reduce_scatter;
      std::vector<Case> cases;
      for (int type = 0; type < ncclNumTypes; ++type) {
        for (int op = 0; op < (reduces ? ncclNumOps + 2 : 1); ++op) {
          const auto turn = cases.size();
          const bool premultiplies = op >= ncclNumOps;
          cases.push_back({kind, 19 + turn % 5, static_cast<ncclDataType_t>(type),
                           premultiplies ? ncclSum : static_cast<ncclRedOp_t>(op),
                           static_cast<int>(turn % self.size), turn % 2 == 0, turn % 3 == 0,
                           turn / 2, static_cast<Scalar>(premultiplies ? 1 + op - ncclNumOps : 0)});
        }
      }
      check_together(self, cases, true);
    }
  });
}

TEST_P(Protocols, TakeSeveralRoundsOnFewChannels) {
  Cluster cluster = GetParam();
  cluster.extra["NCCL_MAX_NCHANNELS"] = "2";
  const bool ll = cluster.extra.at("NCCL_PROTO") == "LL";
  run_ranks(cluster, [&](TestRank& self) {
    for (const Kind kind : all_kinds()) {
      check(self, {.kind = kind,
                   .count = ll ? 2503U : 90'001U,
                   .type = ncclInt64,
                   .root = 1,
                   .in_place = true});
    }
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, Protocols,
    testing::Values(
        Cluster{kHostRanks, 3, Spread::threads, {{"NCCL_PROTO", "Simple"}}},
        Cluster{"p2p", 3, Spread::threads, {{"NCCL_PROTO", "Simple"}}},
        Cluster{"p2p", 3, Spread::threads, {{"NCCL_PROTO", "LL"}, {"NCCL_ALGO", "Ring"}}},
        Cluster{
            "no-p2p", 3, Spread::threads, {{"NCCL_PROTO", "LL"}, {"RISER_VGPU_ARCH", "gfx1201"}}}),
    testing::PrintToStringParamName());

TEST(LargeCalls, WrapEveryQueueOfARingOfCards) {
  run_ranks({"p2p", 3, Spread::threads, {{"RISER_ALGO", "ring"}}},
            [](TestRank& self) { check(self, {Kind::all_reduce, 2'000'003}); });
}

TEST(LargeCalls, StreamToMisalignedHostBuffers) {
  run_ranks({kHostRanks, 3}, [](TestRank& self) {
    for (const Kind kind : {Kind::all_reduce, Kind::broadcast, Kind::gather}) {
      for (const std::uint64_t seed : {3, 4}) {
        check(self, {.kind = kind, .count = 2'200'003, .misaligned = true, .seed = seed});
      }
    }
  });
}

TEST(LargeCalls, WorkOnSixteenHostRanks) {
  run_ranks({kHostRanks, 16}, [](TestRank& self) {
    check_together(self, random_cases(5, 60, self.size, 100'000), false);
  });
}

/// A buffer of any size whose pages are all one small file, except for its last few.
std::byte* map_mostly_aliased(std::size_t bytes, std::size_t period) {
  auto* base = static_cast<std::byte*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  const int file = memfd_create("aliased", 0);
  EXPECT_EQ(ftruncate(file, static_cast<off_t>(period)), 0);
  for (std::size_t at = 0; at + period <= bytes; at += period) {
    EXPECT_NE(mmap(base + at, period, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
                   file, 0),
              MAP_FAILED);
  }
  return base;
}

TEST(HugeCalls, CountPastThirtyTwoBits) {
  run_ranks({kHostRanks, 2, Spread::processes}, [](TestRank& self) {
    constexpr std::size_t kFourGiB = std::size_t{1} << 32;
    constexpr std::size_t kCount = kFourGiB + 1001;
    std::byte* input = map_mostly_aliased(kCount, 16 << 20);
    std::byte* output = map_mostly_aliased(kCount, 16 << 20);
    std::memset(input, 1, 16 << 20);
    std::memset(input + kFourGiB, 20 + self.rank, 1001);
    EXPECT_NCCL(ncclAllReduce(input, output, kCount, ncclUint8, ncclSum, self.comm, nullptr));
    EXPECT_EQ(std::count(output, output + (16 << 20), std::byte{2}), 16 << 20);
    EXPECT_EQ(std::count(output + kFourGiB, output + kCount + 1, std::byte{41}), 1001);
  });
}

}  // namespace
}  // namespace riser::test
