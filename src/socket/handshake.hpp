// The three messages that open a connection:
//   the client's Hello names both ends under a MAC, so only a holder of the secret is answered;
//   the listener's Answer proves the secret over the client's nonce;
//   the client's Proof does so over the listener's, on the one connection that it keeps.
// Each is a keyed hash of all that came before. What follows has no MAC and is not encrypted.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "socket/socket.hpp"

namespace riser::tcp {

using Secret = std::array<std::uint64_t, 2>;

/// Stands in for the secret of an id that anybody can derive. On one node, it admits only its user.
inline Secret public_secret(std::uint64_t number) { return {number, 0}; }
inline bool is_public(const Secret& secret) { return secret[1] == 0; }

/// What a client connects to. A listener for any other, even in the same job, refuses it.
struct ServiceId {
  std::array<std::uint64_t, 2> job;
  std::uint64_t number;

  friend auto operator<=>(const ServiceId&, const ServiceId&) = default;
};

namespace handshake {

/// Covers these messages, and the frames of wires and multiplexers.
inline constexpr std::uint8_t kVersion = 2;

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
  ServiceId service;
  std::uint64_t client;
  Nonce nonce;
  std::uint64_t mac;
};

struct Answer {
  Preamble preamble;
  Nonce nonce;
  std::uint64_t mac;
};

using Proof = std::uint64_t;

Hello make_hello(const Secret& secret, const ServiceId& service, std::uint64_t client);
Answer make_answer(const Secret& secret, const Hello& hello);
Proof make_proof(const Secret& secret, const Hello& hello, const Answer& answer);

bool is_authentic(const Secret& secret, const Hello& hello);
bool is_authentic(const Secret& secret, const Hello& hello, const Answer& answer);

/// Returns 0 or an errno. A new connection takes so few bytes whole, or not at all.
int send(const Socket& socket, std::span<const std::byte> bytes);

template <class Message>
int send(const Socket& socket, const Message& message) {
  return send(socket, std::span<const std::byte>(std::as_bytes(std::span(&message, 1))));
}

/// Reads towards the end of `message`, and never beyond. Returns 0, or an errno once the
/// connection has ended.
int receive(const Socket& socket, std::span<std::byte> message, std::size_t& received);

/// A message that may arrive in pieces.
template <class Message>
struct Incoming {
  Message message{};
  std::size_t bytes = 0;

  int receive(const Socket& socket) {
    return handshake::receive(socket, std::as_writable_bytes(std::span(&message, 1)), bytes);
  }
  [[nodiscard]] bool has_preamble() const { return bytes >= sizeof(Preamble); }
  [[nodiscard]] bool whole() const { return bytes == sizeof message; }
};

}  // namespace handshake
}  // namespace riser::tcp
