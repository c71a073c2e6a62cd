#include <netinet/in.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "transports/tcp/calls.hpp"

namespace riser::tcp {
namespace {

/// Of those that have not shown a genuine hello. A true caller that is dropped calls again.
constexpr std::ptrdiff_t kMostStrangers = 128;
constexpr double kStrangerSeconds = 10;
constexpr int kMostAcceptsAtOnce = 256;

/// Other failures of accept() are the caller's, or its network's.
bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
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

Listener::Listener(std::uint16_t port) : socket_(open_socket(AF_INET6)) {
  Address everywhere{{}, port};
  if (!socket_) {
    socket_ = open_socket(AF_INET);
    everywhere.ip[10] = everywhere.ip[11] = 0xff;
  }
  if (!socket_) fail(ErrorCode::system, "cannot listen: this kernel has neither IPv4 nor IPv6");
  // Kernels before 5.7 refuse this to ordinary users, which leaves the handshake as the guard.
  if (port == 0 && confined_to_loopback())
    setsockopt(socket_.get(), SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo");
  const std::string action = port == 0 ? "listen on TCP" : formatted("listen on TCP port {}", port);
  SystemAddress own(everywhere);
  if (bind(socket_.get(), own.get(), own.length) != 0 || listen(socket_.get(), SOMAXCONN) != 0)
    fail_with_errno(action);
}

Listener::~Listener() = default;

std::uint16_t Listener::port() const { return own_address(socket_).port; }

void Listener::serve(Visitor& visitor, const Directory& directory, std::vector<Call>& calls) {
  const bool kept =
      visitor.is_stranger() ? visitor.greet(directory) : visitor.proof.hear(visitor.socket) == 0;
  if (kept && !visitor.proof.whole()) return;
  Socket socket = std::move(visitor.socket);
  const handshake::Hello& hello = visitor.hello.message;
  // The extension may have been withdrawn since the hello.
  if (kept && visitor.proof.message == visitor.expected && directory(hello.callee))
    calls.push_back({std::move(socket), hello.callee, hello.caller});
}

void Listener::make_room() {
  std::erase_if(visitors_, [](const Visitor& visitor) { return !visitor.socket; });
  if (std::ranges::count_if(visitors_, &Visitor::is_stranger) > kMostStrangers)
    visitors_.erase(std::ranges::find_if(visitors_, &Visitor::is_stranger));
}

std::vector<Listener::Call> Listener::poll(const Directory& directory) {
  std::vector<Call> calls;
  for (Visitor& visitor : visitors_) serve(visitor, directory, calls);
  make_room();
  for (int turn = 0; turn < kMostAcceptsAtOnce; ++turn) {
    reserve_standard_descriptors();
    const int result = accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (result < 0) {
      const int error = errno;
      // accept() wants a free descriptor even when nobody is calling.
      pollfd waiting{socket_.get(), POLLIN, 0};
      if (is_shortage(error) && calls.empty() && ::poll(&waiting, 1, 0) > 0)
        fail(ErrorCode::system, "cannot take a TCP connection: {}", cause_of(error));
      break;
    }
    visitors_.push_back({Socket({result, "take a TCP connection"})});
    serve(visitors_.back(), directory, calls);
    make_room();
  }
  return calls;
}

void Listener::watch(std::vector<pollfd>& watched) const {
  watched.push_back({socket_.get(), POLLIN, 0});
  for (const Visitor& visitor : visitors_) watched.push_back({visitor.socket.get(), POLLIN, 0});
}

}  // namespace riser::tcp
