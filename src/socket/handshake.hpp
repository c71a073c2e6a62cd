// The three messages that open a call:
//   the caller's Hello says who calls whom, under a seal, so that a stranger gets no answer;
//   the listener's Answer proves the secret over the caller's nonce;
//   the caller's Proof does so over the listener's, on the one connection that it keeps.
// Each is a keyed hash of all that came before. What follows is neither sealed nor encrypted.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "socket/socket.hpp"

namespace riser::tcp {

using Secret = std::array<std::uint64_t, 2>;

/// Who is called. A listener that is somebody else, even in the same job, turns the caller away.
struct ServiceId {
  std::array<std::uint64_t, 2> job;
  std::uint64_t party;

  friend auto operator<=>(const ServiceId&, const ServiceId&) = default;
};

namespace handshake {

/// Covers these messages and the wire's frames.
inline constexpr std::uint8_t kVersion = 1;

enum class Kind : std::uint8_t { hello, answer, refusal, proof };

/// This much is the same in every version. A refusal is nothing more.
struct Preamble {
  std::array<char, 6> name{'r', 'i', 's', 'e', 'r', '\n'};
  std::uint8_t version = kVersion;
  Kind kind = Kind::refusal;

  [[nodiscard]] bool is_ours() const { return name == Preamble{}.name; }
};

using Nonce = std::array<std::uint64_t, 2>;

struct Hello {
  Preamble preamble;
  ServiceId callee;
  std::uint64_t caller;
  Nonce nonce;
  std::uint64_t seal;
};

struct Answer {
  Preamble preamble;
  Nonce nonce;
  std::uint64_t seal;
};

using Proof = std::uint64_t;

Hello make_hello(const Secret& secret, const ServiceId& callee, std::uint64_t caller);
Answer make_answer(const Secret& secret, const Hello& hello);
Proof make_proof(const Secret& secret, const Hello& hello, const Answer& answer);

bool is_genuine(const Secret& secret, const Hello& hello);
bool is_genuine(const Secret& secret, const Hello& hello, const Answer& answer);

/// Returns 0 or an errno. A new connection takes so few bytes whole, or not at all.
int say(const Socket& socket, std::span<const std::byte> bytes);

template <class Message>
int say(const Socket& socket, const Message& message) {
  return say(socket, std::span<const std::byte>(std::as_bytes(std::span(&message, 1))));
}

/// Reads towards the end of `message`, and never beyond. Returns 0, or an errno once the
/// connection has ended.
int hear(const Socket& socket, std::span<std::byte> message, std::size_t& heard);

/// A message that may arrive in pieces.
template <class Message>
struct Incoming {
  Message message{};
  std::size_t bytes = 0;

  int hear(const Socket& socket) {
    return handshake::hear(socket, std::as_writable_bytes(std::span(&message, 1)), bytes);
  }
  [[nodiscard]] bool has_preamble() const { return bytes >= sizeof(Preamble); }
  [[nodiscard]] bool whole() const { return bytes == sizeof message; }
};

}  // namespace handshake
}  // namespace riser::tcp
