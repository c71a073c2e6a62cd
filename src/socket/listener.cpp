#include <netinet/in.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "socket/calls.hpp"

namespace riser::tcp {
namespace {

/// Of those that have not shown a genuine hello. A true caller that is dropped calls again.
constexpr std::ptrdiff_t kMostStrangers = 128;
constexpr double kStrangerSeconds = 10;
constexpr int kMostAcceptsAtOnce = 256;
/// A port that the system picks for one address may be taken at another.
constexpr int kMostPortsTried = 64;

/// Other failures of accept() are the caller's, or its network's.
bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

std::vector<Address> usual_addresses() {
  if (interfaces_are_limited()) return local_addresses();
  // An IPv6 socket takes IPv4 too, so the second is only for a kernel without IPv6.
  return {Address{}, Address{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 0}};
}

}  // namespace

struct Listener::Visitor {
  Socket socket;
  Deadline welcome{kStrangerSeconds};
  handshake::Incoming<handshake::Hello> hello{};
  /// Set once it has been answered. It may then count on the call, and so is never dropped.
  std::optional<handshake::Proof> expected{};
  handshake::Incoming<handshake::Proof> proof{};

  [[nodiscard]] bool is_stranger() const { return !expected; }

  /// Says whether to keep the connection.
  bool greet(const Directory& directory) {
    if (hello.hear(socket) != 0) return false;
    const handshake::Preamble& preamble = hello.message.preamble;
    if (hello.has_preamble() && !preamble.is_ours()) return false;
    if (hello.has_preamble() && preamble.version != handshake::kVersion) return refuse();
    if (!hello.whole()) return !welcome.passed();
    const std::optional<Secret> secret = directory(hello.message.callee);
    if (!secret || !handshake::is_genuine(*secret, hello.message)) return refuse();
    const handshake::Answer answer = handshake::make_answer(*secret, hello.message);
    expected = handshake::make_proof(*secret, hello.message, answer);
    return handshake::say(socket, answer) == 0;
  }

  [[nodiscard]] bool refuse() const {
    handshake::say(socket, handshake::Preamble{});
    return false;
  }
};

Listener::Listener(std::uint16_t port) : Listener(usual_addresses(), port) {}

Listener::Listener(std::span<const Address> addresses, std::uint16_t port) {
  int error = listen_at(addresses, port);
  for (int tried = 1; error == EADDRINUSE && port == 0 && tried < kMostPortsTried; ++tried) {
    sockets_.clear();
    error = listen_at(addresses, port);
  }
  if (error == 0 && !sockets_.empty()) return;
  std::vector<std::string> hosts;
  for (const Address& address : addresses) hosts.push_back(address.host());
  fail(ErrorCode::system, "cannot listen on TCP{} at {}: {}",
       port == 0 ? "" : formatted(" port {}", port), join(hosts, ", "),
       error != 0 ? cause_of(error) : "this node has no such address");
}

int Listener::listen_at(std::span<const Address> addresses, std::uint16_t port) {
  for (Address address : addresses) {
    const auto covers = [&](const Socket& socket) {
      const Address bound = own_address(socket);
      return bound.ip == address.ip || bound.is_unspecified();
    };
    if (std::ranges::any_of(sockets_, covers)) continue;
    address.port = sockets_.empty() ? port : this->port();
    SystemAddress own(address);
    Socket socket = open_socket(own.family());
    if (!socket) continue;
    if (bind(socket.get(), own.get(), own.length) == 0 && listen(socket.get(), SOMAXCONN) == 0) {
      sockets_.push_back(std::move(socket));
    } else if (errno != EADDRNOTAVAIL) {
      return errno;
    }
  }
  return 0;
}

void Listener::extend(std::span<const Address> addresses) {
  if (const int error = listen_at(addresses, port()); error != 0)
    fail(ErrorCode::system, "cannot listen on TCP port {}: {}", port(), cause_of(error));
}

Listener::~Listener() = default;

std::uint16_t Listener::port() const { return own_address(sockets_.front()).port; }

void Listener::serve(Visitor& visitor, const Directory& directory, std::vector<Call>& calls) {
  const bool kept =
      visitor.is_stranger() ? visitor.greet(directory) : visitor.proof.hear(visitor.socket) == 0;
  if (kept && !visitor.proof.whole()) return;
  Socket socket = std::move(visitor.socket);
  const handshake::Hello& hello = visitor.hello.message;
  // The service id may have been withdrawn since the hello.
  if (kept && visitor.proof.message == visitor.expected && directory(hello.callee))
    calls.push_back({std::move(socket), hello.callee, hello.caller});
}

void Listener::make_room() {
  std::erase_if(visitors_, [](const Visitor& visitor) { return !visitor.socket; });
  if (std::ranges::count_if(visitors_, &Visitor::is_stranger) > kMostStrangers)
    visitors_.erase(std::ranges::find_if(visitors_, &Visitor::is_stranger));
}

void Listener::accept_from(const Socket& socket, const Directory& directory,
                           std::vector<Call>& calls) {
  for (int turn = 0; turn < kMostAcceptsAtOnce; ++turn) {
    // accept() wants a free descriptor even when nobody is calling.
    if (pollfd waiting{socket.get(), POLLIN, 0}; ::poll(&waiting, 1, 0) <= 0) return;
    reserve_standard_descriptors();
    const int result = accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (result < 0) {
      if (const int error = errno; is_shortage(error) && calls.empty())
        fail(ErrorCode::system, "cannot take a TCP connection: {}", cause_of(error));
      return;
    }
    visitors_.push_back({Socket({result, "take a TCP connection"})});
    serve(visitors_.back(), directory, calls);
    make_room();
  }
}

std::vector<Listener::Call> Listener::poll(const Directory& directory) {
  std::vector<Call> calls;
  for (Visitor& visitor : visitors_) serve(visitor, directory, calls);
  make_room();
  for (const Socket& socket : sockets_) accept_from(socket, directory, calls);
  return calls;
}

std::size_t Listener::visitors() const { return visitors_.size(); }

void Listener::watch(std::vector<pollfd>& watched) const {
  for (const Socket& socket : sockets_) watched.push_back({socket.get(), POLLIN, 0});
  for (const Visitor& visitor : visitors_) watched.push_back({visitor.socket.get(), POLLIN, 0});
}

}  // namespace riser::tcp
