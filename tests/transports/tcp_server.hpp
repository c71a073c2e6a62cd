// Makes and accepts TCP connections in one thread.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

#include "socket/connect.hpp"
#include "tests/support/network.hpp"

namespace riser::tcp {

inline constexpr ServiceId kService{{11, 22}, 3};
inline constexpr Secret kSecret{0x0123456789abcdef, 0x1032547698badcfe};
inline constexpr std::uint64_t kClient = 7;

inline Address at(const std::string& host, std::uint16_t port = 1) {
  return resolve(host + ":" + std::to_string(port), "a test's address").at(0);
}

/// A listener that serves one service id, and keeps its connections.
struct TestServer {
  ServiceId service_id = kService;
  Secret secret = kSecret;
  Listener listener{};
  std::vector<Listener::Accepted> connections{};

  void serve() {
    const auto secret_of = [&](const ServiceId& asked) {
      return asked == service_id ? std::optional(secret) : std::nullopt;
    };
    for (Listener::Accepted& accepted : listener.poll(secret_of))
      connections.push_back(std::move(accepted));
  }

  [[nodiscard]] Address address() const { return at("127.0.0.1", listener.port()); }

  [[nodiscard]] std::size_t pending_count() const { return listener.pending_count(); }

  void settle() {
    ASSERT_TRUE(test::eventually([&] { return serve(), pending_count() == 0; }));
  }
};

inline Socket finish(AsyncConnect connecting, const std::vector<TestServer*>& servers) {
  Socket socket;
  EXPECT_TRUE(test::eventually([&] {
    for (TestServer* server : servers) server->serve();
    socket = connecting.poll();
    return static_cast<bool>(socket);
  }));
  return socket;
}

inline Socket connect_to(const std::vector<Address>& addresses,
                         const std::vector<TestServer*>& servers, double timeout_seconds = 60) {
  return finish({addresses, kService, kSecret, kClient, timeout_seconds}, servers);
}

inline auto FailsToConnect(bool refused, bool unresponsive,
                           const testing::Matcher<std::string>& text) {
  return testing::Throws<ConnectError>(
      testing::AllOf(testing::Field(&ConnectError::refused, refused),
                     testing::Field(&ConnectError::unresponsive, unresponsive),
                     testing::Property(&ConnectError::what, text)));
}

/// The client's end and the server's.
inline std::pair<Socket, Socket> connected(const test::Network* network = nullptr, int from = 0,
                                           int to = 1) {
  if (network != nullptr) network->enter(to);
  TestServer server;
  if (network != nullptr) network->enter(from);
  const std::string host = network != nullptr ? network->address(to) : "127.0.0.1";
  Socket socket = connect_to({at(host, server.listener.port())}, {&server});
  server.settle();
  return {std::move(socket), std::move(server.connections.at(0).socket)};
}

}  // namespace riser::tcp
