#include <filesystem>
#include <random>

#include "tests/support/errors.hpp"
#include "topology/discovery.hpp"
#include "topology/route.hpp"

namespace riser {
namespace {

using testing::ElementsAre;

const std::string kSynthetic =
    RISER_SOURCE_DIR "/tests/topology/fixtures/synthetic-two-sockets.xml";
const std::string kDumps = RISER_SOURCE_DIR "/../shared/topologies/";

/// A rank on each of these buses, with the driver allowing every pair.
Topology topology_of(const std::string& file, const std::vector<std::string>& buses) {
  const Discovery machine = Discovery::from_file(file);
  Topology topology;
  for (const std::string& bus : buses)
    topology.places.push_back(machine.place_of_card(bus + ":00.0"));
  topology.p2p_obstacles.assign(buses.size(), std::vector<std::string>(buses.size()));
  return topology;
}

TEST(Route, KeepsSocketsTogetherAndP2pInsideThem) {
  Topology topology = topology_of(kSynthetic, {"0000:0f", "0000:03", "0000:07", "0000:0b"});
  EXPECT_THAT(ring_order(topology), ElementsAre(1, 3, 2, 0));
  EXPECT_EQ(choose_link(topology, 1, 3, std::nullopt).transport, Transport::p2p);
  EXPECT_EQ(choose_link(topology, 3, 2, std::nullopt).transport, Transport::host);
  EXPECT_EQ(choose_link(topology, 3, 2, Transport::p2p).transport, Transport::p2p);
  EXPECT_EQ(choose_link(topology, 1, 3, Transport::host).transport, Transport::host);

  topology.p2p_obstacles[1][3] = "a small BAR";
  EXPECT_EQ(choose_link(topology, 1, 3, std::nullopt).reason, "a small BAR");
  EXPECT_EQ(choose_link(topology, 3, 1, std::nullopt).transport, Transport::p2p);
  EXPECT_THAT([&] { choose_link(topology, 1, 3, Transport::p2p); },
              test::FailsWith(ErrorCode::invalid_usage, "a small BAR"));
}

TEST(Route, TakesUnknownCardsInRankOrder) {
  const Topology topology = topology_of(kSynthetic, {"0001:0f", "0001:03", "0001:07"});
  EXPECT_THAT(ring_order(topology), ElementsAre(0, 1, 2));
  EXPECT_EQ(choose_link(topology, 0, 1, std::nullopt).transport, Transport::p2p);
}

TEST(Discovery, PlacesHostRanksByTheirCores) {
  const Discovery machine = Discovery::from_file(kSynthetic);
  EXPECT_EQ(machine.place_of_cpus({1}).socket, 1);
  EXPECT_LT(machine.place_of_cpus({0}).path, machine.place_of_cpus({1}).path);
  EXPECT_EQ(machine.place_of_cpus({0, 1}).socket, Place::kUnknown);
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
  EXPECT_EQ(choose_link(topology, 0, 3, std::nullopt).transport, Transport::p2p);
  EXPECT_EQ(choose_link(topology, 3, 4, std::nullopt).transport, Transport::host);
}

TEST_F(RealMachines, TwoLevelsOfSwitches) {
  const std::vector<std::string> buses{"0000:34", "0000:36", "0000:39", "0000:3b",
                                       "0000:57", "0000:5e", "0000:b7", "0000:e7"};
  EXPECT_EQ(ring_of("dgx2-16x-v100.xml", buses), buses);
}

}  // namespace
}  // namespace riser
