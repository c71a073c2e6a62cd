// The choices and the accounting of the verbs transport, which need no device.
#include <arpa/inet.h>
#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "base/format.hpp"
#include "base/log.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"
#include "transports/net/verbs/connect_request.hpp"
#include "transports/net/verbs/ports.hpp"
#include "transports/net/verbs/request_queue.hpp"

namespace riser::verbs {
namespace {

using namespace std::chrono_literals;
using test::FailsWith;

Gid gid(int index, const std::string& address, int prefix_bits = 64,
        GidKind kind = GidKind::roce_v2) {
  const bool ipv4 = address.find(':') == std::string::npos;
  Gid made{{},
           kind,
           static_cast<std::uint8_t>(prefix_bits + (ipv4 ? 96 : 0)),
           static_cast<std::uint8_t>(index)};
  EXPECT_EQ(inet_pton(AF_INET6, ((ipv4 ? "::ffff:" : "") + address).c_str(), made.bytes.data()), 1);
  return made;
}

Port port(const std::string& device, const std::string& pci_address, double gigabits) {
  return {.device = device,
          .pci_address = pci_address,
          .gigabits = gigabits,
          .gids = {gid(0, "fe80::1"), gid(3, "192.0.2.1", 24)}};
}

TEST(PortFilter, ReadsPrefixesWholeNamesPortsAndExclusions) {
  const std::vector<std::pair<std::string, int>> ports{
      {"mlx5_1", 1}, {"mlx5_1", 2}, {"mlx5_10", 1}, {"mlx4_0", 1}};
  const std::map<std::string, std::string> allowed{{"", "1111"},
                                                   {"mlx5", "1110"},
                                                   {"mlx5_1", "1110"},
                                                   {"=mlx5_1", "1100"},
                                                   {"=mlx5_1:2", "0100"},
                                                   {"mlx5_1:1, mlx4", "1011"},
                                                   {"^mlx5_1", "0001"},
                                                   {"^=mlx5_1", "0011"},
                                                   {"^=mlx5_1:1,mlx4_0", "0110"},
                                                   {"=mlx5_1:2:0", "0100"},
                                                   {"=mlx5_1::0", "1100"},
                                                   {"other", "0000"}};
  for (const auto& [text, expected] : allowed) {
    const PortFilter filter(text);
    std::string found;
    for (const auto& [device, number] : ports) {
      found += filter.allows(device, number) ? '1' : '0';
      EXPECT_EQ(filter.excludes(device), !filter.allows(device, 1) && !filter.allows(device, 2))
          << text;
    }
    EXPECT_EQ(found, expected) << text;
  }
  for (const std::string damaged : {"mlx5_0:one", ":1", "mlx5_0:1x"}) {
    test::in_child({}, [&] {
      const PortFilter filter(damaged + ",mlx5_1");
      EXPECT_TRUE(filter.excludes("mlx5_0") && filter.allows("mlx5_1", 1));
      EXPECT_TRUE(warnings_given_once().contains("NCCL_IB_HCA"));
    });
  }
}

TEST(RdmaOptions, ComeFromNcclsVariables) {
  EXPECT_EQ(Options{}.timeout_seconds(), 5);
  test::in_child({{"NCCL_IB_GID_INDEX", "-1"},
                  {"NCCL_IB_TC", "106"},
                  {"NCCL_IB_SL", "3"},
                  {"NCCL_IB_TIMEOUT", "22"},
                  {"NCCL_IB_RETRY_CNT", "13"}},
                 [] {
                   const Options options = Options::from_environment();
                   EXPECT_FALSE(options.gid_index);
                   EXPECT_EQ(options.traffic_class, 106);
                   EXPECT_EQ(options.service_level, 3);
                   EXPECT_EQ(options.retries, 7);
                   EXPECT_NEAR(options.timeout_seconds(), 8 * 17.18, 0.1);
                 });
  test::in_child({{"NCCL_IB_SL", "16"}}, [] {
    EXPECT_EQ(Options::from_environment().service_level, 0);
    EXPECT_TRUE(warnings_given_once().contains("NCCL_IB_SL"));
  });
  test::in_child({{"NCCL_NET", "Socket"}},
                 [] { EXPECT_TRUE(Options::from_environment().disabled); });
}

TEST(PortChoice, PrefersAnAddressThenHardwareThenNearnessThenSpeed) {
  std::vector ports{port("a", "0000:05:00.0", 400), port("b", "0000:05:00.1", 25),
                    port("c", "0000:41:00.0", 100), port("d", "0000:42:00.0", 40),
                    port("e", "0000:43:00.0", 40),  port("f", "", 200)};
  ports[0].gids.pop_back();
  std::ranges::reverse(ports);
  std::string order;
  while (!ports.empty()) {
    const std::string device = choose_port(ports, {}, "0000:05:00.0").device;
    order += device;
    std::erase_if(ports, [&](const Port& each) { return each.device == device; });
  }
  EXPECT_EQ(order, "bcdefa");
}

TEST(PortChoice, SaysWhyNoneWillDoAndWhetherOneIsMisconfigured) {
  std::vector ports{port("a", "", 1), port("b", "", 1)};
  ports[0].active = false;
  const auto choice = [&](const Options& options) {
    return [&ports, options] { choose_port(ports, options, {}); };
  };
  EXPECT_THAT(choice({.filter = PortFilter("^b")}),
              FailsWith(ErrorCode::invalid_usage,
                        "a port 1 is not active; b port 1 is left out by NCCL_IB_HCA=^b"));
  EXPECT_THAT(choice({.gid_index = 2}),
              FailsWith(ErrorCode::system, "no GID at NCCL_IB_GID_INDEX=2"));
  ports.clear();
  EXPECT_THAT(choice({}), FailsWith(ErrorCode::invalid_usage, "there is no RDMA adapter"));
}

TEST(PortChoice, KeepsTheGidThatIsAskedForAndNeedsNoneOnInfiniBand) {
  Port only = port("a", "", 1);
  const Options options{.gid_index = 3};
  EXPECT_EQ(choose_port({only}, options, {}).gids, std::vector{only.gids[1]});
  only.gids = {gid(0, "fe80::9", 64, GidKind::infiniband)};
  EXPECT_EQ(choose_port({only}, options, {}).gids, only.gids);
}

TEST(GidPairing, GoesFromASharedSubnetDownToRoceV1) {
  std::vector own{gid(0, "192.0.2.1", 24, GidKind::roce_v1),
                  gid(1, "fe80::1"),
                  gid(2, "2001:db8:1::1"),
                  gid(4, "10.1.0.1", 16),
                  gid(5, "2001:db8:7::1"),
                  gid(9, "192.0.2.1", 25)};
  std::vector peer{gid(0, "192.0.2.2", 24, GidKind::roce_v1),
                   gid(1, "fe80::2"),
                   gid(3, "2001:db8:2::2"),
                   gid(6, "10.2.0.2", 16),
                   gid(7, "2001:db8:7::2"),
                   gid(8, "192.0.2.2", 25)};
  for (; !own.empty(); own.pop_back(), peer.pop_back()) {
    const GidPair pair = pair_gids(own, peer);
    EXPECT_EQ(pair.own.text(), own.back().text());
    EXPECT_EQ(pair.peer.text(), peer.back().text());
  }
  EXPECT_THAT(
      [] {
        pair_gids(std::vector{gid(0, "fe80::1", 64, GidKind::infiniband)},
                  std::vector{gid(0, "192.0.2.2", 24)});
      },
      FailsWith(ErrorCode::system,
                "has fe80::1 (InfiniBand), and the peer's has 192.0.2.2 (RoCE v2)"));
}

TEST(GidPairing, IsTheSameAtBothEnds) {
  std::mt19937 random(7);
  const auto table = [&] {
    std::vector gids{gid(0, "fe80::1")};
    for (int index = random() % 5; index > 0; --index) {
      const unsigned net = random() % 3;
      const unsigned host = random() % 3;
      gids.push_back(random() % 2 == 0
                         ? gid(index, formatted("10.0.{}.{}", net, host), 16 + random() % 2 * 8)
                         : gid(index, formatted("fd00:{}::{}", net, host)));
    }
    return gids;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<Gid> first = table();
    const std::vector<Gid> second = round % 4 == 0 ? first : table();
    const GidPair here = pair_gids(first, second);
    const GidPair there = pair_gids(second, first);
    ASSERT_TRUE(here.own == there.peer && here.peer == there.own) << round;
  }
}

TEST(ConnectRequest, SurvivesTheTripAndIsRefusedWhenDamaged) {
  const ConnectRequest sent{{.queue_pair = 17, .mtu_bytes = 4096, .lid = 5}, port("a", "", 1).gids};
  const std::string bytes = sent.encode();
  EXPECT_EQ(ConnectRequest::decode(bytes).gids, sent.gids);
  EXPECT_EQ(ConnectRequest::decode(bytes).encode(), bytes);
  for (const std::string& damaged : {std::string(), bytes.substr(1), bytes + "x",
                                     "x" + bytes.substr(1), ConnectRequest{sent.head, {}}.encode(),
                                     ConnectRequest{{.mtu_bytes = 8192}, sent.gids}.encode()}) {
    EXPECT_THAT([&] { ConnectRequest::decode(damaged); }, FailsWith(ErrorCode::remote, "damaged"));
  }
}

/// A queue pair with exactly the depths that were asked for, which real ones exceed.
struct StrictEnd {
  RequestQueue requests;
  std::deque<Request> posted;
  std::size_t unretired = 0;
  std::size_t receives = RequestQueue::kReceiveDepth;
  std::uint64_t retired = 0;
  std::deque<std::pair<bool, Request>> completions;  ///< True for a receive.
  std::uint32_t queued = 0;
  std::uint32_t landed = 0;
  std::uint32_t heard = 0;
  std::size_t signals = 0;

  void post(bool heartbeat) {
    std::vector<Request> batch;
    requests.take(batch, heartbeat);
    posted.insert(posted.end(), batch.begin(), batch.end());
    ASSERT_LE(unretired += batch.size(), RequestQueue::kSendDepth);
  }

  void transmit(StrictEnd& peer, std::size_t most) {
    for (; most > 0 && !posted.empty(); --most, posted.pop_front()) {
      const Request& request = posted.front();
      if (request.kind == Request::Kind::message || request.kind == Request::Kind::grant) {
        ASSERT_GT(peer.receives--, 0);
        peer.completions.emplace_back(true, request);
      }
      landed += request.kind == Request::Kind::message;
      signals += request.signalled;
      if (request.signalled) completions.emplace_back(false, request);
    }
  }

  void poll(std::size_t most) {
    for (; most > 0 && !completions.empty(); --most, completions.pop_front()) {
      const auto& [received, request] = completions.front();
      receives += received;
      if (!received) {
        unretired -= request.number - std::exchange(retired, request.number);
        requests.completed(request.number);
      } else if (request.kind == Request::Kind::grant) {
        requests.received_grant(request.immediate);
      } else {
        ASSERT_EQ(request.immediate, heard++);
        requests.received_message();
      }
    }
  }
};

TEST(RequestQueue, OverrunsNoQueueAndNeverStallsUnderAnySchedule) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::array<StrictEnd, 2> ends;
    for (int step = 0; step < 4000 && !HasFailure(); ++step) {
      const int side = random() % 2;
      StrictEnd& end = ends[side];
      // For stretches, an end is frozen and only its adapter works.
      const int action = (step / 300 + seed) % 4 == side ? 0 : random() % 4;
      if (action == 0) end.transmit(ends[1 - side], random() % 200);
      if (action == 1) end.poll(random() % 400);
      if (action == 2) end.post(random() % 2 == 0);
      for (int more = action == 3 ? random() % (1 + 2 * seed) : 0; more > 0; --more)
        end.requests.queue(
            {.immediate = end.queued++, .bytes = random() % 50 == 0 ? 200'000U : 8U});
      ASSERT_TRUE(!end.requests.flushed() || end.landed == end.queued);
    }
    for (int step = 0; step < 2000; ++step) {
      ends[step % 2].poll(SIZE_MAX);
      ends[step % 2].post(false);
      ends[step % 2].transmit(ends[1 - step % 2], SIZE_MAX);
    }
    for (int side = 0; side < 2; ++side) {
      ASSERT_TRUE(ends[side].requests.flushed());
      ASSERT_EQ(ends[side].heard, ends[1 - side].queued);
    }
  }
}

TEST(RequestQueue, SignalsFewSmallRequestsButEveryPieceOfALargeOne) {
  for (const auto& [bytes, signals] : {std::pair(8U, 4), std::pair(128U << 10, 128)}) {
    StrictEnd end;
    StrictEnd peer;
    for (int i = 0; i < 100; ++i) end.requests.queue({.bytes = bytes});
    end.post(false);
    end.transmit(peer, SIZE_MAX);
    EXPECT_EQ(end.signals, signals);
  }
}

TEST(KeepAlive, FindsACutWithinEightSecondsButNeverWithinItsTimeout) {
  for (const auto period : {1ms, 170ms, 400ms, 500ms}) {
    for (auto cut = 0ms; cut < 3s; cut += 70ms) {
      KeepAlive keep_alive(Options{}.timeout_seconds());
      auto beat = 0ms;  // When the heartbeat that is under way was sent.
      auto now = 0ms;
      for (auto health = KeepAlive::Health::healthy; health != KeepAlive::Health::lost;) {
        now += period;
        ASSERT_LE(now, cut + 8s);
        const bool acknowledged = beat != 0ms && beat < cut;
        if (acknowledged) beat = 0ms;
        health = keep_alive.take(KeepAlive::Clock::time_point(now), acknowledged, beat != 0ms);
        if (health == KeepAlive::Health::needs_heartbeat) beat = now;
      }
      EXPECT_GE(now, cut + 5s);
    }
  }
}

TEST(KeepAlive, ForgivesAPauseOfItsOwnNode) {
  KeepAlive keep_alive(5);
  for (const auto now : {0s, 600s})
    EXPECT_EQ(keep_alive.take(KeepAlive::Clock::time_point(now), false, true),
              KeepAlive::Health::healthy);
}

}  // namespace
}  // namespace riser::verbs
