#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "base/format.hpp"
#include "tests/support/errors.hpp"
#include "topology/discovery.hpp"
#include "topology/route.hpp"

namespace riser {
namespace {

using testing::ElementsAre;
using testing::IsSupersetOf;
using testing::Pair;

const std::string kSynthetic =
    RISER_SOURCE_DIR "/tests/topology/fixtures/synthetic-two-sockets.xml";
const std::string kDumps = RISER_SOURCE_DIR "/../shared/topologies/";

/// A rank on each of these buses, with the driver allowing every pair.
Topology topology_of(const std::string& file, const std::vector<std::string>& buses) {
  const Machine machine = Discovery::from_file(file);
  Topology topology;
  for (const std::string& bus : buses)
    topology.places.push_back(machine.place_of_card(bus + ":00.0"));
  topology.p2p_obstacles.assign(buses.size(), std::vector<std::string>(buses.size()));
  return topology;
}

TEST(Route, KeepsSocketsTogetherAndP2pInsideThem) {
  Topology topology = topology_of(kSynthetic, {"0000:0f", "0000:03", "0000:07", "0000:0b"});
  EXPECT_THAT(ring_order(topology), ElementsAre(1, 3, 2, 0));
  EXPECT_EQ(choose_link(topology, 1, 3, std::nullopt).transport, TransportKind::p2p);
  EXPECT_EQ(choose_link(topology, 3, 2, std::nullopt).transport, TransportKind::host);
  EXPECT_EQ(choose_link(topology, 3, 2, TransportKind::p2p).transport, TransportKind::p2p);
  EXPECT_EQ(choose_link(topology, 1, 3, TransportKind::host).transport, TransportKind::host);

  topology.p2p_obstacles[1][3] = "a small BAR";
  EXPECT_EQ(choose_link(topology, 1, 3, std::nullopt).reason, "a small BAR");
  EXPECT_EQ(choose_link(topology, 3, 1, std::nullopt).transport, TransportKind::p2p);
  EXPECT_THAT([&] { choose_link(topology, 1, 3, TransportKind::p2p); },
              test::FailsWith(ErrorCode::invalid_usage, "a small BAR"));
}

TEST(Route, TakesUnknownCardsInRankOrder) {
  const Topology topology = topology_of(kSynthetic, {"0001:0f", "0001:03", "0001:07"});
  EXPECT_THAT(ring_order(topology), ElementsAre(0, 1, 2));
  EXPECT_EQ(choose_link(topology, 0, 1, std::nullopt).transport, TransportKind::p2p);
}

TEST(Discovery, PlacesHostRanksByTheirCores) {
  const Machine machine = Discovery::from_file(kSynthetic);
  EXPECT_EQ(machine.place_of_cpus({1}).socket, 1);
  EXPECT_LT(machine.place_of_cpus({0}).path, machine.place_of_cpus({1}).path);
  EXPECT_EQ(machine.place_of_cpus({0, 1}).socket, kUnknown);
  EXPECT_FALSE(Discovery::here().place_of_cpus({allowed_cpus().at(0)}).path.empty());
}

TEST(Discovery, NamesAFileThatItCannotRead) {
  EXPECT_THAT([] { Discovery::from_file("no-such.xml"); },
              test::FailsWith(ErrorCode::system, "no-such.xml"));
}

class RealMachines : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(kDumps)) GTEST_SKIP() << "the public dumps are not in " << kDumps;
  }

  /// The buses in ring order, whatever order the ranks have.
  static std::vector<std::string> ring_of(const std::string& file, std::vector<std::string> buses) {
    std::ranges::shuffle(buses, std::mt19937(buses.size()));
    std::vector<std::string> ring;
    for (const int rank : ring_order(topology_of(kDumps + file, buses)))
      ring.push_back(buses[rank]);
    return ring;
  }
};

TEST_F(RealMachines, EightRadeonsOnTwoSockets) {
  const std::vector<std::string> buses{"0000:03", "0000:27", "0000:43", "0000:63",
                                       "0000:83", "0000:a3", "0000:c3", "0000:e3"};
  EXPECT_EQ(ring_of("epyc-rome-8x-vega20.xml", buses), buses);
  const Topology topology = topology_of(kDumps + "epyc-rome-8x-vega20.xml", buses);
  EXPECT_EQ(choose_link(topology, 0, 3, std::nullopt).transport, TransportKind::p2p);
  EXPECT_EQ(choose_link(topology, 3, 4, std::nullopt).transport, TransportKind::host);
}

TEST_F(RealMachines, TwoLevelsOfSwitches) {
  const std::vector<std::string> buses{"0000:34", "0000:36", "0000:39", "0000:3b",
                                       "0000:57", "0000:5e", "0000:b7", "0000:e7"};
  EXPECT_EQ(ring_of("dgx2-16x-v100.xml", buses), buses);
}

class KfdDumps : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(dumps_)) GTEST_SKIP() << "the public dumps are not in " << dumps_;
  }
  void TearDown() override { std::filesystem::remove_all(scratch_); }

  Machine unpack(const std::string& name) {
    std::filesystem::create_directories(scratch_);
    const std::string command = formatted("tar -xzf '{}{}.tar.gz' -C '{}'", dumps_, name, scratch_);
    // NOLINTNEXTLINE(bugprone-command-processor,concurrency-mt-unsafe): a fixed command.
    EXPECT_EQ(std::system(command.c_str()), 0);
    return Discovery::from_file(scratch_ + "/" + name);
  }

  /// How many GPUs' links there are of each kind, as "to, type, weight, MB/s".
  static std::map<std::string, int> links_of(const Machine& machine) {
    std::map<std::string, int> counts;
    for (const KfdNode& node : machine.kfd) {
      for (const KfdLink& link : node.is_gpu() ? node.links : std::vector<KfdLink>()) {
        ++counts[formatted("{} {} {} {}", machine.kfd.at(link.to).is_gpu() ? "gpu" : "cpu",
                           link.type, link.weight, link.megabytes_per_second)];
      }
    }
    return counts;
  }

 private:
  std::string dumps_ = RISER_SOURCE_DIR "/../shared/kfd/";
  std::string scratch_ = formatted("{}riser-kfd-{}", testing::TempDir(), getpid());
};

TEST_F(KfdDumps, OneVegaListedTwice) {
  const Machine machine = unpack("vega10-2gpu");
  EXPECT_EQ(machine.kfd.at(0).cores, 20);
  EXPECT_EQ(machine.kfd.at(2).simds, 256);
  ASSERT_EQ(machine.cards().size(), 1);
  EXPECT_EQ(machine.cards()[0]->name, "0000:19:00.0");
  EXPECT_EQ(machine.cards()[0]->device, 0x6860);
  EXPECT_EQ(machine.cards()[0]->architecture, "");
  EXPECT_THAT(links_of(machine), ElementsAre(Pair("cpu 2 20 0", 2)));
}

TEST_F(KfdDumps, TwoHivesJoinedByPcie) {
  const Machine machine = unpack("mi210-8gpu");
  EXPECT_EQ(machine.kfd.at(1).cores, 64);
  std::map<int, int> hives;
  for (const Part* card : machine.cards()) {
    EXPECT_EQ(card->architecture, "gfx90a");
    EXPECT_EQ(card->device, 0x740f);
    ++hives[card->hive];
  }
  EXPECT_THAT(hives, ElementsAre(Pair(1, 4), Pair(2, 4)));
  EXPECT_THAT(links_of(machine),
              IsSupersetOf({Pair("cpu 2 20 32000", 8), Pair("gpu 11 15 50000", 24),
                            Pair("gpu 2 72 0", 32)}));
}

TEST_F(KfdDumps, PartitionsAreOneCard) {
  const Machine machine = unpack("mi308-partitioned");
  EXPECT_EQ(machine.kfd.at(1).cores, 112);
  EXPECT_EQ(machine.kfd.size(), 2 + 32);
  ASSERT_EQ(machine.cards().size(), 8);
  EXPECT_EQ(machine.cards()[0]->architecture, "gfx942");
  EXPECT_EQ(machine.cards()[0]->device, 0x74a2);
  EXPECT_EQ(links_of(machine)["cpu 2 20 64000"], 32);
  int between_gpus = 0;
  for (const auto& [kind, count] : links_of(machine)) {
    EXPECT_FALSE(kind.starts_with("gpu 2 "));
    if (kind.starts_with("gpu 11 ")) between_gpus += count;
  }
  EXPECT_EQ(between_gpus, 32 * 31);
}

}  // namespace
}  // namespace riser
