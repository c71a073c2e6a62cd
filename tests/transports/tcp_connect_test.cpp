// How TCP finds and admits a peer.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <numeric>
#include <random>
#include <thread>

#include "socket/siphash.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/network.hpp"
#include "tests/support/sanitizers.hpp"
#include "tests/transports/tcp_server.hpp"

namespace riser::tcp {
namespace {

using namespace std::chrono_literals;
using test::Addressing;
using test::eventually;
using test::FailsWith;
using test::in_child;
using test::Network;
using testing::ElementsAre;
using testing::HasSubstr;
using Strings = std::vector<std::string>;

Strings hosts_of(const std::vector<Address>& addresses) {
  Strings hosts;
  for (const Address& address : addresses) hosts.push_back(address.host());
  return hosts;
}

/// A connection without a handshake.
Socket connect_raw(const Address& address) {
  SystemAddress peer(address);
  Socket socket = open_socket(peer.family());
  EXPECT_TRUE(connect(socket.get(), peer.get(), peer.length) == 0 || errno == EINPROGRESS);
  pollfd connected{socket.get(), POLLOUT, 0};
  EXPECT_EQ(poll(&connected, 1, 60'000), 1);
  return socket;
}

/// A port on loopback that is taken, and that nobody listens on yet.
Socket reserve_port() {
  Socket socket = open_socket(AF_INET);
  Address any = at("127.0.0.1");
  any.port = 0;
  SystemAddress own(any);
  EXPECT_EQ(bind(socket.get(), own.get(), own.length), 0);
  return socket;
}

TEST(SipHash, GivesThePublishedVectors) {
  std::array<std::uint8_t, 63> message{};
  std::iota(message.begin(), message.end(), 0);
  const std::map<std::size_t, std::uint64_t> vectors{
      {0, 0x726fdb47dd0e0e31}, {1, 0x74f839c593dc67fd},  {7, 0xab0200f58b01d137},
      {8, 0x93f5f5799a932462}, {15, 0xa129ca6149be45e5}, {63, 0x958a324ceb064572}};
  for (const auto& [length, hash] : vectors) {
    EXPECT_EQ(siphash({0x0706050403020100, 0x0f0e0d0c0b0a0908},
                      std::as_bytes(std::span(message).first(length))),
              hash);
  }
}

TEST(TcpAddresses, AreReadAndWritten) {
  for (const std::string text : {"192.0.2.1:5000", "[2001:db8::1]:65535", "[::1]:1"})
    EXPECT_EQ(resolve(text, "V").at(0).text(), text);
  EXPECT_TRUE(at("[::ffff:192.0.2.1]").is_ipv4());
  EXPECT_FALSE(at("[2001:db8::1]").is_ipv4());
  EXPECT_TRUE(at("localhost").is_loopback());
  for (const std::string text : {"", "node0", ":80", "192.0.2.1:", "192.0.2.1:0", "192.0.2.1:65536",
                                 "192.0.2.1:-1", "192.0.2.1:80x", "::1:80", "[::1]", "[::1:80"}) {
    EXPECT_THAT(
        [&] { resolve(text, "NCCL_COMM_ID"); },
        FailsWith(ErrorCode::invalid_usage, "NCCL_COMM_ID is \"" + text + "\", but it must"));
  }
  EXPECT_THAT([] { at("[fe80::1]"); }, FailsWith(ErrorCode::invalid_usage, "link-local"));
}

TEST(TcpAddresses, FollowTheSettingsWithTheMostPromisingFirst) {
  RISER_NEED_NETWORK();
  const Network network(1, Addressing::misleading);
  // An interface without a carrier never confirms its IPv6 address.
  network.run(0, R"(ip address add fd77::1/64 dev eth0 nodad
                    ip address add fe80::1/64 dev eth0 nodad
                    ip address add 10.78.0.1/24 dev dead0
                    ip link add eth01 type veth peer name down0
                    ip address add 10.1.0.1/24 dev eth01
                    ip address add fd01::1/64 dev eth01
                    ip address add 10.2.0.1/24 dev down0
                    ip link set eth01 up)");
  const auto with = [&](const test::Environment& environment, const std::function<void()>& body) {
    in_child(environment, [&] { network.enter(0), body(); });
  };
  const std::map<std::string, Strings> expected{
      {"",
       {"192.168.77.1", "10.77.0.1", "fd77::1", "10.78.0.1", "172.17.0.1", "10.1.0.1", "127.0.0.1",
        "::1"}},
      {"eth", {"10.77.0.1", "fd77::1", "10.1.0.1"}},
      {"=eth0", {"10.77.0.1", "fd77::1"}},
      {"=lo,docker0", {"172.17.0.1", "127.0.0.1", "::1"}},
      {"^d,eth0", {"127.0.0.1", "::1"}},
      {"^=dead0,eth0,lo,docker", {"172.17.0.1", "10.1.0.1"}}};
  for (const auto& entry : expected) {
    with({{"NCCL_SOCKET_IFNAME", entry.first}},
         [&] { EXPECT_EQ(hosts_of(local_addresses()), entry.second); });
  }
  with({{"NCCL_SOCKET_FAMILY", "AF_INET6"}},
       [] { EXPECT_THAT(hosts_of(local_addresses()), ElementsAre("fd77::1", "::1")); });
  const std::map<test::Environment, std::string> errors{
      {{{"NCCL_SOCKET_IFNAME", "=eth"}}, "matches NCCL_SOCKET_IFNAME==eth; this node has lo ("},
      {{{"NCCL_SOCKET_IFNAME", "dead"}, {"NCCL_SOCKET_FAMILY", "AF_INET6"}}, "FAMILY=AF_INET6"}};
  with({{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_SOCKET_FAMILY", "6"}},
       [] { EXPECT_THAT(hosts_of(local_addresses()), ElementsAre("127.0.0.1", "::1")); });
  for (const auto& entry : errors) {
    with(entry.first, [&] {
      EXPECT_THAT([] { local_addresses(); }, FailsWith(ErrorCode::invalid_usage, entry.second));
    });
  }
  with({}, [] {
    const std::array offered{at("127.0.1.1"), at("172.17.0.1"), at("192.0.2.1"),
                             at("[fd78::2]"), at("10.77.0.2"),  at("[fd77::2]")};
    EXPECT_THAT(
        hosts_of(connect_order(offered)),
        ElementsAre("10.77.0.2", "fd77::2", "192.0.2.1", "fd78::2", "127.0.1.1", "172.17.0.1"));
  });
}

TEST(TcpConnections, OnlyOneOfSeveralGoodAddressesIsAccepted) {
  TestServer server;
  const std::vector addresses(3, server.address());
  AsyncConnect connecting(addresses, kService, kSecret, kClient, 0);
  ASSERT_TRUE(eventually([&] {
    std::vector<pollfd> watched;
    EXPECT_FALSE(connecting.poll());
    connecting.watch(watched);
    return std::ranges::count(watched, POLLIN, &pollfd::events) == 3;
  }));
  const Socket socket = finish(std::move(connecting), {&server});
  server.settle();
  ASSERT_EQ(server.connections.size(), 1);
  EXPECT_EQ(server.connections[0].service, kService);
  EXPECT_EQ(server.connections[0].client, kClient);
  EXPECT_EQ(peer_address(server.connections[0].socket), own_address(socket));
}

TEST(TcpConnections, WrongListenersAreNamedAndPassedOver) {
  TestServer other_rank{.service_id = {kService.job, kService.number + 1}};
  TestServer other_secret{.secret = {kSecret[0], kSecret[1] ^ 1}};
  TestServer right;
  const Socket nobody = reserve_port();
  const std::vector servers{&other_rank, &other_secret, &right};
  std::vector addresses{other_rank.address(), own_address(nobody), other_secret.address()};
  EXPECT_THAT([&] { connect_to(addresses, servers); },
              FailsToConnect(true, false,
                             addresses[0].text() + " is another job or rank; " +
                                 addresses[1].text() + " has nobody listening; " +
                                 addresses[2].text() + " is another job or rank"));
  addresses.push_back(right.address());
  const Socket socket = connect_to(addresses, servers);
  for (TestServer* server : servers) {
    server->settle();
    EXPECT_EQ(server->connections.size(), server == &right);
  }
  EXPECT_THAT([] { connect_to({}, {}); }, FailsToConnect(false, false, HasSubstr("no address")));
}

TEST(TcpConnections, AListenerThatIsNotPolledIsUnresponsive) {
  const TestServer frozen;
  EXPECT_THAT([&] { connect_to({frozen.address()}, {}, 0.2); },
              FailsToConnect(false, true, HasSubstr("said nothing")));
}

TEST(TcpConnections, AnUnresponsivePeerMayBeWaitedForOnOneConnection) {
  TestServer frozen;
  AsyncConnect connecting(std::array{frozen.address()}, kService, kSecret, kClient, 0.2);
  connecting.wait_for_unresponsive();
  for (const Deadline end(0.4); !end.passed(); std::this_thread::sleep_for(10ms))
    ASSERT_FALSE(connecting.poll());
  frozen.serve();
  EXPECT_EQ(frozen.pending_count(), 1);
  EXPECT_TRUE(finish(std::move(connecting), {&frozen}));
}

TEST(TcpConnections, AnImpostorIsNotTakenAndNeverSeesTheSecret) {
  using handshake::Answer;
  using handshake::Hello;
  const auto play = [](const std::function<Answer(const Hello&)>& reply) {
    const Socket listening = reserve_port();
    ASSERT_EQ(listen(listening.get(), 1), 0);
    AsyncConnect connecting(std::array{own_address(listening)}, kService, kSecret, kClient, 60);
    int accepted = -1;
    ASSERT_TRUE(eventually([&] {
      return !connecting.poll() &&
             (accepted = accept4(listening.get(), nullptr, nullptr, SOCK_NONBLOCK)) >= 0;
    }));
    const Socket socket({accepted, "accept"});
    handshake::Incoming<Hello> hello;
    ASSERT_TRUE(eventually(
        [&] { return !connecting.poll() && hello.receive(socket) == 0 && hello.whole(); }));
    for (const std::uint64_t& half : kSecret)
      EXPECT_EQ(memmem(&hello.message, sizeof hello.message, &half, sizeof half), nullptr);
    handshake::send(socket, reply(hello.message));
    finish(std::move(connecting), {});
  };
  const std::vector<std::pair<std::function<Answer(const Hello&)>, std::string>> impostors{
      {[](const Hello& hello) { return make_answer({1, 2}, hello); }, "lacks the job's secret"},
      {[](const Hello& hello) { return Answer{{.kind = handshake::Kind::answer}, {}, hello.mac}; },
       "lacks the job's secret"},
      {[](const Hello&) {
         return make_answer(kSecret, handshake::make_hello(kSecret, kService, kClient));
       },
       "lacks the job's secret"},
      {[](const Hello&) { return Answer{{.version = 200}, {}, 0}; }, "speaks version 200"},
      {[](const Hello&) { return Answer{{.name = {'S', 'S', 'H'}}, {}, 0}; }, "another program"}};
  for (const auto& impostor : impostors) {
    EXPECT_THAT([&] { play(impostor.first); },
                FailsToConnect(true, false, HasSubstr(impostor.second)));
  }
}

TEST(TcpConnections, AChangedHelloIsRefusedAndAReplayedOneIsNotTaken) {
  TestServer server;
  const auto answer_to = [&](const Socket& socket, const handshake::Hello& hello) {
    handshake::Incoming<handshake::Answer> answer;
    handshake::send(socket, hello);
    EXPECT_TRUE(
        eventually([&] { return server.serve(), answer.receive(socket) != 0 || answer.whole(); }));
    return answer;
  };
  const handshake::Hello hello = handshake::make_hello(kSecret, kService, kClient);
  for (std::size_t index = 0; index < sizeof hello; ++index) {
    handshake::Hello changed = hello;
    reinterpret_cast<unsigned char*>(&changed)[index] ^= 1;
    EXPECT_LE(answer_to(connect_raw(server.address()), changed).bytes, sizeof(handshake::Preamble));
  }
  const Socket first = connect_raw(server.address());
  const Socket replay = connect_raw(server.address());
  const handshake::Proof proof = make_proof(kSecret, hello, answer_to(first, hello).message);
  EXPECT_TRUE(answer_to(replay, hello).whole());
  handshake::send(replay, proof);
  handshake::send(first, proof);
  server.settle();
  ASSERT_EQ(server.connections.size(), 1);
  EXPECT_EQ(peer_address(server.connections[0].socket), own_address(first));
}

TEST(TcpConnections, PendingConnectionsNeitherHoldUpNorFillAListener) {
  TestServer server;
  std::vector<Socket> unauthenticated;
  const std::array<std::string_view, 3> openings{"", "ris", "GET / HTTP/1.1\r\n\r\n"};
  for (int i = 0; i < 300; ++i) {
    const std::string_view opening = openings.at(i % openings.size());
    unauthenticated.push_back(connect_raw(server.address()));
    EXPECT_EQ(send(unauthenticated.back().get(), opening.data(), opening.size(), 0),
              opening.size());
    server.serve();
    ASSERT_LE(server.pending_count(), 128);
  }
  const Socket socket = connect_to({server.address()}, {&server});
  unauthenticated.clear();
  server.settle();
  EXPECT_EQ(server.connections.size(), 1);
}

TEST(TcpConnections, AListenerOutOfDescriptorsSaysSoAndRecovers) {
  if (test::kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  in_child({}, [] {
    TestServer server;
    AsyncConnect connecting(std::array{server.address()}, kService, kSecret, kClient, 60);
    EXPECT_FALSE(connecting.poll());
    rlimit usual{};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
    const rlimit few{3, usual.rlim_max};
    std::optional<Error> error;
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
    try {
      EXPECT_TRUE(eventually([&] { return server.serve(), false; }));
    } catch (const Error& thrown) {
      ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
      error = thrown;
    }
    EXPECT_THAT(error->what(), HasSubstr("Too many open files"));
    EXPECT_TRUE(finish(std::move(connecting), {&server}));
  });
}

TEST(TcpConnections, SocketsStayOutOfChildren) {
  const auto ends = connected();
  for (const int socket : {ends.first.get(), ends.second.get()}) {
    EXPECT_EQ(fcntl(socket, F_GETFD), FD_CLOEXEC);
    in_child({}, [&] { EXPECT_EQ(fcntl(socket, F_GETFD), -1); });
  }
}

TEST(TcpConnections, FindTheWayBetweenNodes) {
  RISER_NEED_NETWORK();
  for (const auto addressing : {Addressing::ipv4, Addressing::ipv6, Addressing::misleading}) {
    const Network network(2, addressing);
    in_child({}, [&] {
      network.enter(1);
      TestServer server;
      const std::uint16_t port = server.listener.port();
      std::vector<Address> offered = local_addresses();
      for (Address& address : offered) address.port = port;
      EXPECT_THAT([&] { Listener{port}; }, FailsWith(ErrorCode::system, std::to_string(port)));
      network.enter(0);
      // Where the addresses overlap, they lead to this rank of the same job.
      TestServer neighbour{.service_id = {kService.job, 0}, .listener = Listener(port)};
      std::ranges::rotate(offered, offered.end() - 1);
      EXPECT_EQ(peer_address(connect_to(offered, {&neighbour, &server})),
                at(network.address(1), port));

      network.cut(1);
      EXPECT_THAT([&] { connect_to(offered, {&neighbour, &server}, 0.3); },
                  FailsToConnect(false, false, HasSubstr(network.address(1))));
    });
  }
}

TEST(TcpConnections, AProcessConfinedToLoopbackCannotBeReachedFromOutside) {
  RISER_NEED_NETWORK();
  const Network network(2);
  in_child({{"NCCL_SOCKET_IFNAME", "lo"}}, [&] {
    EXPECT_THAT([&] { connected(&network); }, FailsToConnect(true, false, HasSubstr("nobody")));
  });
}

}  // namespace
}  // namespace riser::tcp
