// A value's sum has the same bits whatever else is in the call, and switches carry little of it.
#include <gmock/gmock.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "riser/vgpu.hpp"
#include "tests/api/machine_file.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

/// The cards under each switch.
struct Layout {
  std::vector<int> switches;
  std::string rig{};

  [[nodiscard]] int ranks() const { return std::reduce(switches.begin(), switches.end()); }
};

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  std::string name = layout.rig;
  std::ranges::replace(name, '-', '_');
  for (const int cards : layout.switches) name += (name.empty() ? "" : "_") + std::to_string(cards);
  return out << name;
}

/// Its length is odd, so that each value comes to lie at many places in a chunk.
constexpr std::size_t kRowCount = 127;

/// Finite values of similar size, whose sums have to be rounded. A fifth of half's are subnormal.
Bytes row_of(int rank, ncclDataType_t type) {
  std::mt19937 random(rank + 1);
  Bytes row(kRowCount * size_of(type));
  for (std::size_t i = 0; i < kRowCount; ++i) {
    const std::uint32_t bits = random();
    const std::uint32_t value = type == ncclFloat32    ? (bits & 0x81ff'ffff) | 0x3e00'0000
                                : type == ncclBfloat16 ? (bits & 0x81ff) | 0x3e00
                                                       : bits & 0x8fff;
    std::memcpy(&row[i * size_of(type)], &value, size_of(type));
  }
  return row;
}

/// The different results that the copies of a row get, in calls of a few sizes.
std::set<Bytes> sums_of_row(const TestRank& self, ncclDataType_t type, ncclRedOp_t op,
                            std::initializer_list<std::size_t> batches) {
  const Bytes row = row_of(self.rank, type);
  std::set<Bytes> sums;
  for (const std::size_t rows : batches) {
    for (const bool scatters : {false, true}) {
      const std::size_t block = scatters ? (rows + self.size - 1) / self.size : rows;
      Bytes all;
      for (std::size_t i = 0; i < block * (scatters ? self.size : 1); ++i)
        all.insert(all.end(), row.begin(), row.end());
      const Buffer input(self, all);
      const Buffer output(self, Bytes(block * row.size()));
      EXPECT_NCCL((scatters ? ncclReduceScatter : ncclAllReduce)(
          input.data(), output.data(), block * kRowCount, type, op, self.comm, self.stream));
      EXPECT_NCCL(self.finish());
      const Bytes result = output.read();
      for (auto at = result.begin(); at != result.end(); at += std::ssize(row))
        sums.emplace(at, at + std::ssize(row));
    }
  }
  return sums;
}

/// Of every type and operation. Sizes that are multiples of 8 B take the small kernels.
std::vector<Bytes> invariant_sums(const TestRank& self, std::size_t most_rows) {
  std::vector<Bytes> all;
  for (const ncclDataType_t type : {ncclBfloat16, ncclFloat16, ncclFloat32}) {
    for (const ncclRedOp_t op : {ncclSum, ncclAvg}) {
      const bool is_main = type == ncclBfloat16 && op == ncclSum;
      const std::set<Bytes> sums = sums_of_row(self, type, op, {1, 4, is_main ? most_rows : 200});
      EXPECT_EQ(sums.size(), 1) << "type " << type << ", operation " << op;
      all.push_back(*sums.begin());
    }
  }
  return all;
}

class BitsSweep : public testing::TestWithParam<Layout> {};

TEST_P(BitsSweep, DependOnNeitherSizeNorPlaceNorRoute) {
  const MachineFile machine(GetParam().switches);
  Cluster cluster{GetParam().rig, GetParam().ranks()};
  if (cluster.on_cards()) cluster.extra["HWLOC_XMLFILE"] = machine.path();
  const std::string record = machine.path() + ".sums";
  bool is_first = true;
  const auto run_with = [&](const Environment& forced) {
    SCOPED_TRACE(testing::PrintToString(forced));
    Cluster each = cluster;
    each.extra.insert(forced.begin(), forced.end());
    run_ranks(each, [&](TestRank& self) {
      const std::string sums = testing::PrintToString(invariant_sums(self, is_first ? 4000 : 40));
      if (self.rank != 0) return;
      if (is_first) std::ofstream(record) << sums;
      std::ostringstream first;
      first << std::ifstream(record).rdbuf();
      EXPECT_TRUE(first.str() == sums);
    });
    is_first = false;
  };
  run_with({});
  for (const char* algorithm : {"oneshot", "twoshot", "hierarchical"})
    run_with({{"RISER_ALGO", algorithm}, {"NCCL_PROTO", "Simple"}, {"RISER_TRANSPORT", "host"}});
  if (cluster.on_cards()) {
    for (const char* algorithm : {"twoshot", "hierarchical"})
      run_with({{"RISER_ALGO", algorithm}, {"NCCL_PROTO", "LL"}, {"NCCL_MAX_NCHANNELS", "2"}});
  }
  std::filesystem::remove(record);
}

INSTANTIATE_TEST_SUITE_P(All, BitsSweep,
                         testing::Values(Layout{{3}, kHostRanks}, Layout{{9}, kHostRanks},
                                         Layout{{19}, kHostRanks}, Layout{{2, 2}, "p2p"},
                                         Layout{{2}, "p2p"}, Layout{{5}, "p2p"},
                                         Layout{{1, 2}, "mixed"}, Layout{{2, 2, 2, 2}, "p2p"},
                                         Layout{{3, 1, 2}, "reordering-p2p"},
                                         Layout{{4, 5}, "p2p"}),
                         testing::PrintToStringParamName());

TEST(PinnedTree, GivesOneSumAtEverySizeAndPlace) {
  for (Cluster cluster : {Cluster{kHostRanks, 5}, Cluster{"p2p", 3},
                          Cluster{kHostRanks, 4, Spread::threads, {{"RISER_TRANSPORT", "tcp"}}}}) {
    cluster.extra.insert({{"NCCL_ALGO", "ring,tree;allreduce:tree"},
                          {"NCCL_PROTO", "Simple"},
                          {"NCCL_MIN_NCHANNELS", "1"},
                          {"NCCL_MAX_NCHANNELS", "1"}});
    run_ranks(cluster, [](TestRank& self) {
      invariant_sums(self, 2000);
      check_together(self, random_cases(1, 30, self.size, 20'000), false);
    });
  }
}

TEST(Ring, GivesOtherSumsAtOtherPlaces) {
  run_ranks({kHostRanks, 3, Spread::threads, {{"RISER_ALGO", "ring"}}}, [](TestRank& self) {
    EXPECT_GT(sums_of_row(self, ncclBfloat16, ncclSum, {200}).size(), 1);
  });
}

class UplinkSweep : public testing::TestWithParam<Layout> {};

TEST_P(UplinkSweep, CarriesTheLeastOfALargeAllReduce) {
  const std::vector<int>& sizes = GetParam().switches;
  const MachineFile machine(sizes);
  const Cluster cluster{
      "p2p", GetParam().ranks(), Spread::threads, {{"HWLOC_XMLFILE", machine.path()}}};
  std::vector<int> switch_of;
  for (int index = 0; index < std::ssize(sizes); ++index)
    switch_of.insert(switch_of.end(), sizes[index], index);
  in_child(cluster.environment(), [&] {
    constexpr std::size_t kCount = 1 << 18;
    const auto ranks = init_all(cluster);
    std::vector<double> ways(2 * sizes.size());
    const auto count = [&](double sign) {
      for (const TestRank& writer : ranks) {
        for (const TestRank& reader : ranks) {
          if (switch_of[writer.rank] == switch_of[reader.rank]) continue;
          const auto bytes = riser_vgpu_traffic(writer.rank, reader.rank).payload_written;
          for (const int way : {2 * switch_of[writer.rank], 2 * switch_of[reader.rank] + 1})
            ways[way] += sign * static_cast<double>(bytes) / (4 * kCount);
        }
      }
    };
    count(-1);
    check_from_one_thread({ranks}, {{Kind::all_reduce, kCount}});
    count(1);
    const auto switches = static_cast<double>(sizes.size());
    std::cout << GetParam() << ": " << std::ranges::max(ways) << " messages\n" << std::flush;
    EXPECT_NEAR(std::ranges::max(ways), 2 * (switches - 1) / switches, 0.03);
    std::vector<Case> cases = random_cases(3, 12, cluster.ranks, 3000);
    cases.push_back({Kind::all_reduce_with_bias, 70'001, ncclBfloat16, ncclAvg, 0, true});
    for (const Case& each : cases) check_from_one_thread({ranks}, {each});
  });
}

INSTANTIATE_TEST_SUITE_P(All, UplinkSweep,
                         testing::Values(Layout{{1, 2}}, Layout{{2, 2}}, Layout{{2, 3}},
                                         Layout{{2, 2, 2}}, Layout{{3, 4}}, Layout{{4, 4}},
                                         Layout{{2, 3, 4}}, Layout{{2, 9}}, Layout{{5, 8}},
                                         Layout{{4, 4, 4, 4}}, Layout{{8, 8}}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
