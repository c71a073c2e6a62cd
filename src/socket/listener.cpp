#include <netinet/in.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "socket/connect.hpp"

namespace riser::tcp {
namespace {

/// Of those that have not shown an authentic hello. A real client that is dropped connects again.
constexpr std::ptrdiff_t kMostAwaitingHello = 128;
constexpr int kMostAcceptsAtOnce = 256;
/// A port that the system picks for one address may be taken at another.
constexpr int kMostPortsTried = 64;

/// Other failures of accept() are the client's, or its network's.
bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

std::vector<Address> usual_addresses() {
  if (interfaces_are_limited()) return local_addresses();
  // An IPv6 socket takes IPv4 too, so the second is only for a kernel without IPv6.
  return {Address{}, Address{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 0}};
}

}  // namespace

struct Listener::PendingConnection {
  Socket socket;
  Deadline hello_deadline{timeouts::kHello};
  handshake::Incoming<handshake::Hello> hello{};
  /// Set once it has been answered. It may then count on the connection, and so is never dropped.
  std::optional<handshake::Proof> expected{};
  handshake::Incoming<handshake::Proof> proof{};

  [[nodiscard]] bool awaits_hello() const { return !expected; }

  /// Says whether to keep the connection.
  bool receive_hello(const SecretLookup& secret_of) {
    if (hello.receive(socket) != 0) return false;
    const handshake::Preamble& preamble = hello.message.preamble;
    if (hello.has_preamble() && !preamble.is_ours()) return false;
    if (hello.has_preamble() && preamble.version != handshake::kVersion) return refuse();
    if (!hello.whole()) return !hello_deadline.passed();
    const std::optional<Secret> secret = secret_of(hello.message.service);
    if (!secret || !handshake::is_authentic(*secret, hello.message)) return refuse();
    const handshake::Answer answer = handshake::make_answer(*secret, hello.message);
    expected = handshake::make_proof(*secret, hello.message, answer);
    return handshake::send(socket, answer) == 0;
  }

  [[nodiscard]] bool refuse() const {
    handshake::send(socket, handshake::Preamble{});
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

void Listener::serve(PendingConnection& pending, const SecretLookup& secret_of,
                     std::vector<Accepted>& accepted) {
  const bool kept = pending.awaits_hello() ? pending.receive_hello(secret_of)
                                           : pending.proof.receive(pending.socket) == 0;
  if (kept && !pending.proof.whole()) return;
  Socket socket = std::move(pending.socket);
  const handshake::Hello& hello = pending.hello.message;
  // The service id may have been withdrawn since the hello.
  if (kept && pending.proof.message == pending.expected && secret_of(hello.service))
    accepted.push_back({std::move(socket), hello.service, hello.client});
}

void Listener::make_room() {
  std::erase_if(pending_, [](const PendingConnection& pending) { return !pending.socket; });
  if (std::ranges::count_if(pending_, &PendingConnection::awaits_hello) > kMostAwaitingHello)
    pending_.erase(std::ranges::find_if(pending_, &PendingConnection::awaits_hello));
}

void Listener::accept_from(const Socket& socket, const SecretLookup& secret_of,
                           std::vector<Accepted>& accepted) {
  for (int turn = 0; turn < kMostAcceptsAtOnce; ++turn) {
    // accept() wants a free descriptor even when nobody is connecting.
    if (pollfd waiting{socket.get(), POLLIN, 0}; ::poll(&waiting, 1, 0) <= 0) return;
    reserve_standard_descriptors();
    const int result = accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (result < 0) {
      if (const int error = errno; is_shortage(error) && accepted.empty())
        fail(ErrorCode::system, "cannot take a TCP connection: {}", cause_of(error));
      return;
    }
    pending_.push_back({Socket({result, "take a TCP connection"})});
    serve(pending_.back(), secret_of, accepted);
    make_room();
  }
}

std::vector<Listener::Accepted> Listener::poll(const SecretLookup& secret_of) {
  std::vector<Accepted> accepted;
  for (PendingConnection& pending : pending_) serve(pending, secret_of, accepted);
  make_room();
  for (const Socket& socket : sockets_) accept_from(socket, secret_of, accepted);
  return accepted;
}

std::size_t Listener::pending_count() const { return pending_.size(); }

void Listener::watch(std::vector<pollfd>& watched) const {
  for (const Socket& socket : sockets_) watched.push_back({socket.get(), POLLIN, 0});
  for (const PendingConnection& pending : pending_)
    watched.push_back({pending.socket.get(), POLLIN, 0});
}

}  // namespace riser::tcp
