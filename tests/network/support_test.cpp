// The other tests here prove nothing unless nodes are apart, cuts cut and losses lose.
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/network.hpp"

namespace riser::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr std::size_t kDatagramBytes = 1000;

/// Datagrams from node 0 to node 1.
class Probe {
 public:
  explicit Probe(const Network& network) {
    target_.sin_family = AF_INET;
    target_.sin_port = htons(5000);
    inet_pton(AF_INET, network.address(1).c_str(), &target_.sin_addr);
    network.enter(1);
    receiver_ = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    EXPECT_EQ(bind(receiver_, reinterpret_cast<sockaddr*>(&target_), sizeof target_), 0);
    network.enter(0);
    sender_ = socket(AF_INET, SOCK_DGRAM, 0);
    EXPECT_EQ(connect(sender_, reinterpret_cast<sockaddr*>(&target_), sizeof target_), 0);
  }

  /// The kernel delivers each within the call that sends it, as a rule.
  [[nodiscard]] int arrivals_of(int count) const {
    std::array<char, kDatagramBytes> datagram{};
    int arrivals = 0;
    for (int sent = 1; sent <= count; ++sent) {
      send(sender_, datagram.data(), datagram.size(), 0);
      pollfd waiting{receiver_, POLLIN, 0};
      while (poll(&waiting, 1, sent == count ? 100 : 0) > 0)
        arrivals += static_cast<int>(recv(receiver_, datagram.data(), datagram.size(), 0) > 0);
    }
    return arrivals;
  }

 private:
  sockaddr_in target_{};
  int receiver_;
  int sender_;
};

TEST(TestNetwork, CountsCutsAndLosesPackets) {
  RISER_NEED_NETWORK();
  const Network network(2);
  in_child({}, [&] {
    const Probe probe(network);
    ASSERT_TRUE(eventually([&] { return probe.arrivals_of(1) > 0; }));
    const std::uint64_t before = network.sent_bytes(0);
    EXPECT_EQ(probe.arrivals_of(100), 100);
    EXPECT_NEAR(network.sent_bytes(0) - before, 105 * kDatagramBytes, 5 * kDatagramBytes);
    EXPECT_LT(network.sent_bytes(1), kDatagramBytes);

    for (const int node : {0, 1}) {
      network.cut(node);
      EXPECT_EQ(probe.arrivals_of(100), 0);
      network.mend(node);
      network.lose(node, 0.25);
      EXPECT_NEAR(probe.arrivals_of(2000), 1500, 150);  // Over seven standard deviations.
      network.lose(node, 0);
    }
    EXPECT_EQ(probe.arrivals_of(100), 100);
  });
}

TEST(TestNetwork, GivesEachNodeOnlyItsOwnAddresses) {
  RISER_NEED_NETWORK();
  const std::string list = "ip -oneline address";
  EXPECT_THAT(Network(2, Addressing::ipv6).run(1, list),
              AllOf(HasSubstr("fd77::2/64"), Not(HasSubstr("fd77::1/")), Not(HasSubstr("inet "))));
  EXPECT_THAT(Network(2, Addressing::misleading).run(1, list),
              testing::ContainsRegex("192.168.77.2/24.*10.77.0.2/24.*172.17.0.1/16"));
}

}  // namespace
}  // namespace riser::test
