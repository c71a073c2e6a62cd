#include "socket/handshake.hpp"

#include <cerrno>
#include <type_traits>

#include "socket/siphash.hpp"

namespace riser::tcp::handshake {
namespace {

Nonce fresh_nonce() { return {random_number(), random_number()}; }

/// The kind keeps one message's MAC from serving as another's.
std::uint64_t mac_of(Kind kind, const Secret& secret, const Hello& hello,
                     const Nonce& listener_nonce = {}) {
  struct Transcript {
    Preamble preamble;
    Hello hello;
    Nonce listener_nonce;
  } transcript{{.kind = kind}, hello, listener_nonce};
  static_assert(std::has_unique_object_representations_v<Transcript>);
  transcript.hello.mac = 0;
  return siphash(secret, std::as_bytes(std::span(&transcript, 1)));
}

}  // namespace

Hello make_hello(const Secret& secret, const ServiceId& service, std::uint64_t client) {
  Hello hello{{.kind = Kind::hello}, service, client, fresh_nonce(), 0};
  hello.mac = mac_of(Kind::hello, secret, hello);
  return hello;
}

Answer make_answer(const Secret& secret, const Hello& hello) {
  const Nonce nonce = fresh_nonce();
  return {{.kind = Kind::answer}, nonce, mac_of(Kind::answer, secret, hello, nonce)};
}

Proof make_proof(const Secret& secret, const Hello& hello, const Answer& answer) {
  return mac_of(Kind::proof, secret, hello, answer.nonce);
}

bool is_authentic(const Secret& secret, const Hello& hello) {
  return hello.mac == mac_of(Kind::hello, secret, hello);
}

bool is_authentic(const Secret& secret, const Hello& hello, const Answer& answer) {
  return answer.mac == mac_of(Kind::answer, secret, hello, answer.nonce);
}

int send(const Socket& socket, std::span<const std::byte> bytes) {
  const ssize_t sent = ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (sent < 0) return errno;
  return std::cmp_equal(sent, bytes.size()) ? 0 : ENOBUFS;
}

int receive(const Socket& socket, std::span<std::byte> message, std::size_t& received) {
  const ssize_t count = recv(socket.get(), message.data() + received, message.size() - received, 0);
  if (count < 0) return errno == EAGAIN || errno == EINTR ? 0 : errno;
  received += count;
  return count == 0 ? ECONNRESET : 0;
}

}  // namespace riser::tcp::handshake
