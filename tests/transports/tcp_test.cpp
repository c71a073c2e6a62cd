// What is the TCP wire's own: frames and liveness. wire_test.cpp has what all wires do.
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <unistd.h>

#include <chrono>
#include <random>
#include <thread>

#include "tests/support/errors.hpp"
#include "tests/support/network.hpp"
#include "tests/support/sanitizers.hpp"
#include "tests/transports/tcp_server.hpp"
#include "transports/net/tcp/tcp_wire.hpp"

namespace riser::tcp {
namespace {

using namespace std::chrono_literals;
using net::Notice;
using test::eventually;
using test::FailsWith;
using test::in_child;
using test::Network;
using testing::ElementsAre;
using testing::HasSubstr;
using Strings = std::vector<std::string>;

/// Two wires, with memory for the client to copy to the server.
struct Link {
  explicit Link(std::pair<Socket, Socket> ends, std::size_t bytes = 4096)
      : client(std::move(ends.first)),
        server(std::move(ends.second)),
        source(bytes),
        target(bytes) {
    for (std::size_t i = 0; i < bytes; ++i) source[i] = static_cast<std::byte>(1 + i % 251);
  }

  /// More than the kernels' buffers hold.
  void flood() {
    for (int i = 0; i < 20'000; ++i) client.write(from, to, 0, source.size(), 0);
  }

  void progress() {
    client.progress(returned);
    server.progress(arrived);
  }

  TcpWire client;
  TcpWire server;
  std::vector<std::byte> source;
  std::vector<std::byte> target;
  net::Area from = client.send_from(source);
  net::Area to = server.receive_into(target);
  std::vector<Notice> arrived;
  std::vector<Notice> returned;
};

/// Polls until the wire throws.
void exhaust(TcpWire& wire, std::vector<Notice>& arrived) {
  EXPECT_TRUE(eventually([&] { return wire.progress(arrived), false; }));
}

TEST(TcpWire, FramesOfAnySizeSurviveAnyCuts) {
  // The bytes go through this test, which hands them on in pieces of its own choosing.
  auto [client, tap] = connected();
  auto [spout, server] = connected();
  Link link({std::move(client), std::move(server)}, 2 << 20);
  std::mt19937 random(1);
  const auto some = [&](int most_bits) { return random() % (2U << random() % most_bits); };
  std::vector<Notice> notices;
  Strings control_messages;
  for (std::size_t offset = 0; offset < link.source.size();) {
    const std::size_t bytes = std::min<std::size_t>(some(16), link.source.size() - offset);
    link.client.write(link.from, link.to, offset, bytes, notices.emplace_back(random()));
    offset += bytes;
    if (random() % 2 == 0) link.client.notify(notices.emplace_back(random()));
    if (random() % 8 == 0)
      link.client.post(control_messages.emplace_back(some(16), 'a' + offset % 26));
  }
  link.client.post(control_messages.emplace_back(64 << 10, 'z'));
  Strings taken;
  for (std::vector<std::byte> piece; taken.size() < control_messages.size();) {
    if (piece.empty()) {
      piece.resize(1 + some(14));
      piece.resize(std::max<ssize_t>(0, recv(tap.get(), piece.data(), piece.size(), 0)));
    }
    const ssize_t sent = send(spout.get(), piece.data(), piece.size(), 0);
    piece.erase(piece.begin(), piece.begin() + std::max<ssize_t>(0, sent));
    link.progress();
    while (auto control_message = link.server.take_control_message())
      taken.push_back(*control_message);
  }
  EXPECT_EQ(link.arrived, notices);
  EXPECT_TRUE(taken == control_messages);
  EXPECT_TRUE(link.target == link.source);
  EXPECT_THAT([&] { link.client.post(std::string((64 << 10) + 1, 'x')); },
              FailsWith(ErrorCode::internal, "over the limit"));
}

TEST(TcpWire, MalformedFramesWriteNothing) {
  struct Frame {
    std::uint64_t offset;
    std::uint64_t bytes;
    Notice notice;
    std::uint32_t key;
  };
  for (Frame frame : std::initializer_list<Frame>{{0, 1, 0, 0},
                                                  {0, (64 << 10) + 1, 0, 1},
                                                  {0, 1, 0, 3},
                                                  {0, 65, 0, 2},
                                                  {64, 1, 0, 2},
                                                  {65, 0, 0, 2},
                                                  {UINT64_MAX, 2, 0, 2},
                                                  {1, UINT64_MAX, 0, 2}}) {
    auto [raw, server] = connected();
    TcpWire wire(std::move(server));
    std::array<std::uint8_t, 192> memory{};
    frame.offset +=
        wire.receive_into(std::as_writable_bytes(std::span(memory).subspan(64, 64))).address;
    const Frame filler{UINT64_MAX, UINT64_MAX, UINT32_MAX, UINT32_MAX};
    handshake::send(raw, std::array{Frame{0, 0, 5, 0}, frame, filler, filler, filler});
    std::vector<Notice> arrived;
    EXPECT_THAT([&] { exhaust(wire, arrived); },
                FailsWith(ErrorCode::remote, frame.key < 2 ? "malformed" : "outside the memory"));
    EXPECT_THAT(arrived, ElementsAre(5));
    EXPECT_THAT(memory, testing::Each(0));
  }
}

TEST(TcpWire, WhatWasDeliveredOutlivesAResetAndSendingThenRaisesNoSignal) {
  auto [client, server] = connected();
  TcpWire survivor(std::move(client));
  std::vector<Notice> arrived;
  {
    TcpWire leaver(std::move(server));
    survivor.notify(1);  // Left unread, it turns the close into a reset.
    survivor.send();
    leaver.notify(2);
    EXPECT_FALSE(leaver.delivered());
    leaver.send();
    ASSERT_TRUE(eventually([&] { return leaver.delivered() && survivor.delivered(); }));
  }
  for (int i = 0; i < 3; ++i) {
    survivor.notify(3);
    survivor.send();
  }
  EXPECT_THROW(exhaust(survivor, arrived), net::Closed);
  EXPECT_THAT(arrived, ElementsAre(2));
}

TEST(TcpLiveness, ACutShowsWhetherTheWireIsIdleSendingOrBlocked) {
  RISER_NEED_NETWORK();
  const Network network(2);
  in_child({}, [&] {
    Link idle(connected(&network));
    Link sending(connected(&network));
    Link blocked(connected(&network));
    network.enter(1);
    const TestServer frozen;
    network.enter(0);
    AsyncConnect connecting(std::array{at(network.address(1), frozen.listener.port())}, kService,
                            kSecret, kClient, 0);
    connecting.wait_for_unresponsive();
    blocked.flood();
    for (const Deadline full(0.5); !full.passed(); std::this_thread::sleep_for(10ms)) {
      blocked.client.send();
      ASSERT_FALSE(connecting.poll());
    }
    ASSERT_FALSE(blocked.client.flushed());
    network.cut(1);
    sending.client.notify(1);
    std::set alive{&idle.client, &idle.server, &sending.client, &sending.server, &blocked.client};
    const std::jthread client([&] {
      EXPECT_THAT([&] { finish(std::move(connecting), {}); },
                  FailsToConnect(false, false, HasSubstr(network.address(1))));
    });
    // Twice a second for 8 s. A busy machine can only make this longer.
    for (int turn = 0; turn <= 16 && !alive.empty(); ++turn) {
      std::erase_if(alive, [&](TcpWire* wire) {
        try {
          wire->progress(idle.arrived);
          return false;
        } catch (const Error& error) {
          EXPECT_EQ(dynamic_cast<const net::Closed*>(&error), nullptr);
          EXPECT_THAT(error.what(), HasSubstr("10.77.0."));
          return true;
        }
      });
      std::this_thread::sleep_for(500ms);
    }
    EXPECT_EQ(alive.size(), 0);
    EXPECT_FALSE(sending.client.delivered());
  });
}

TEST(TcpLiveness, BothEndsLimitTheirBackOff) {
  const auto ends = connected();
  for (const int socket : {ends.first.get(), ends.second.get()}) {
    constexpr int kRtoMaxMs = 44;
    int limit_ms = 0;
    socklen_t length = sizeof limit_ms;
    if (getsockopt(socket, IPPROTO_TCP, kRtoMaxMs, &limit_ms, &length) != 0)
      GTEST_SKIP() << "this needs Linux 6.15";
    EXPECT_EQ(limit_ms, 2000);
  }
}

TEST(TcpLiveness, NeitherLossNorAFrozenPeerIsAFailure) {
  RISER_NEED_NETWORK();
  const Network network(3);
  in_child({}, [&] {
    Link busy(connected(&network, 0, 1), 64 << 10);
    Link lossy_idle(connected(&network, 0, 1));
    Link lossy_frozen(connected(&network, 0, 1));
    Link frozen(connected(&network, 0, 2));
    network.lose(1, 0.05);
    lossy_frozen.flood();
    frozen.flood();
    std::size_t written = 0;
    // Longer than both a KeepAlive and the kernel would wait.
    for (const Deadline end(10); !end.passed(); std::this_thread::sleep_for(20ms)) {
      busy.client.write(busy.from, busy.to, 0, busy.source.size(), written++);
      busy.progress();
      lossy_idle.progress();
      for (Link* link : {&lossy_frozen, &frozen}) link->client.progress(link->returned);
    }
    EXPECT_FALSE(frozen.client.flushed());
    EXPECT_TRUE(eventually([&] {
      busy.progress();
      frozen.progress();
      return busy.arrived.size() == written && frozen.client.delivered();
    }));
    EXPECT_TRUE(busy.target == busy.source && frozen.target == frozen.source);
  });
}

}  // namespace
}  // namespace riser::tcp
