// Two nodes that have both a LAN and a cable whose driver tells no speed.
#include <gmock/gmock.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "tests/support/checked_call.hpp"

namespace {

/// While it is not zero, eth0 and cable0 pass for adapters.
std::uint32_t lan_megabits = 0;

int answer_as_driver(const ifreq& request) {
  const bool is_lan = std::string_view(request.ifr_name) == "eth0";
  auto* driver = reinterpret_cast<ethtool_drvinfo*>(request.ifr_data);
  if (driver->cmd == ETHTOOL_GDRVINFO) {
    std::string_view(is_lan ? "0000:06:00.0" : "0-2.0")
        .copy(driver->bus_info, sizeof driver->bus_info);
    return 0;
  }
  if (!is_lan) return errno = EOPNOTSUPP, -1;
  ethtool_cmd_speed_set(reinterpret_cast<ethtool_cmd*>(request.ifr_data), lan_megabits);
  return 0;
}

}  // namespace

// NOLINTNEXTLINE(cert-dcl50-cpp): it takes the place of the C library's.
extern "C" [[gnu::visibility("default")]] int ioctl(int descriptor, unsigned long request,
                                                    ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  if (request == SIOCETHTOOL && lan_megabits != 0)
    return answer_as_driver(*static_cast<ifreq*>(argument));
  return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
}

namespace riser::test {
namespace {

/// The share of an allreduce's bytes that the LAN carries.
double share_of_lan(std::uint32_t megabits, bool cable_works) {
  constexpr std::size_t kCount = 1 << 20;
  const Network network(2);
  for (const int node : {0, 1}) {
    if (node == 0 || !cable_works) {
      network.run(node,
                  cable_works
                      ? "ip link add cable0 type veth peer name cable0 netns " + network.path(1)
                      : "ip link add cable0 type veth peer name loose; ip link set loose up");
    }
    network.run(node, "ip addr add 198.51.100." + std::to_string(node + 1) +
                          "/24 dev cable0; ip link set cable0 up");
  }
  for (const int node : {0, 1})
    network.run(node, "until ip link show cable0 | grep -q 'state UP'; do sleep 0.02; done");
  const Cluster cluster{kHostRanks, 2, Spread::processes};
  const IdSource source({}, &network, 0);
  const std::uint64_t before = network.sent_bytes(0);
  EXPECT_TRUE(children_pass(2, cluster.environment(), [&](int rank) {
    network.enter(rank);
    lan_megabits = megabits;
    TestRank self = take_card(cluster, rank);
    ASSERT_EQ(ncclCommInitRank(&self.comm, 2, source.id(), rank), ncclSuccess);
    check(self, {Kind::all_reduce, kCount});
    EXPECT_NCCL(ncclCommDestroy(self.comm));
  }));
  return static_cast<double>(network.sent_bytes(0) - before) / (4 * kCount);
}

TEST(LinkChoice, TakesTheFastestThatWorks) {
  RISER_NEED_NETWORK();
  EXPECT_LT(share_of_lan(1, true), 0.1);
  EXPECT_GE(share_of_lan(10'000'000, true), 1);
  EXPECT_GE(share_of_lan(1, false), 1);
}

}  // namespace
}  // namespace riser::test
