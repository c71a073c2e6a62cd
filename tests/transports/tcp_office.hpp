// Places and answers TCP calls in one thread.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

#include "socket/calls.hpp"
#include "tests/support/network.hpp"

namespace riser::tcp {

inline constexpr ServiceId kCallee{{11, 22}, 3};
inline constexpr Secret kSecret{0x0123456789abcdef, 0x1032547698badcfe};
inline constexpr std::uint64_t kCaller = 7;

inline Address at(const std::string& host, std::uint16_t port = 1) {
  return resolve(host + ":" + std::to_string(port), "a test's address").at(0);
}

/// A listener that serves one service id, and keeps its calls.
struct Office {
  ServiceId service_id = kCallee;
  Secret secret = kSecret;
  Listener listener{};
  std::vector<Listener::Call> calls{};

  void serve() {
    const auto directory = [&](const ServiceId& asked) {
      return asked == service_id ? std::optional(secret) : std::nullopt;
    };
    for (Listener::Call& call : listener.poll(directory)) calls.push_back(std::move(call));
  }

  [[nodiscard]] Address address() const { return at("127.0.0.1", listener.port()); }

  [[nodiscard]] std::size_t visitors() const { return listener.visitors(); }

  void settle() {
    ASSERT_TRUE(test::eventually([&] { return serve(), visitors() == 0; }));
  }
};

inline Socket finish(Dial dial, const std::vector<Office*>& offices) {
  Socket socket;
  EXPECT_TRUE(test::eventually([&] {
    for (Office* office : offices) office->serve();
    socket = dial.poll();
    return static_cast<bool>(socket);
  }));
  return socket;
}

inline Socket call(const std::vector<Address>& addresses, const std::vector<Office*>& offices,
                   double patience_seconds = 60) {
  return finish({addresses, kCallee, kSecret, kCaller, patience_seconds}, offices);
}

inline auto GoesUnanswered(bool refused, bool unheard, const testing::Matcher<std::string>& text) {
  return testing::Throws<Unanswered>(testing::AllOf(testing::Field(&Unanswered::refused, refused),
                                                    testing::Field(&Unanswered::unheard, unheard),
                                                    testing::Property(&Unanswered::what, text)));
}

/// The caller's end and the callee's.
inline std::pair<Socket, Socket> connected(const test::Network* network = nullptr, int from = 0,
                                           int to = 1) {
  if (network != nullptr) network->enter(to);
  Office office;
  if (network != nullptr) network->enter(from);
  const std::string host = network != nullptr ? network->address(to) : "127.0.0.1";
  Socket socket = call({at(host, office.listener.port())}, {&office});
  office.settle();
  return {std::move(socket), std::move(office.calls.at(0).socket)};
}

}  // namespace riser::tcp
