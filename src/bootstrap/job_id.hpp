#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace riser {

/// What an ncclUniqueId holds. An id starts one communicator.
struct JobId {
  static constexpr std::size_t kEncodedBytes = 128;
  using Token = std::array<std::uint64_t, 2>;

  std::uint64_t magic;
  std::uint64_t machine;  ///< Stands for the running kernel and the network namespace.
  Token name;             ///< Names rank 0's socket, so anyone on the machine can read it.
  Token registrar;        ///< Likewise for the registrar's socket.
  Token join_secret;      ///< A rank shows this to a listener,
  Token root_secret;      ///< and the listener answers with this.

  std::uint64_t creator = 0;  ///< Its process, for messages.

  /// This process admits the ranks, from a thread, so it must live until all have joined.
  static JobId create();
  /// Starts nothing: rank 0 admits the ranks, and they wait for it to come.
  static JobId without_creator();
  /// The id without a creator that every process with this key gets. It is no secret, so it relies
  /// on ranks accepting only their own user.
  static JobId derive(std::string_view key);
  /// The id without a creator that every holder of this id gets for this key.
  [[nodiscard]] JobId child(std::string_view key) const;

  [[nodiscard]] bool has_creator() const { return registrar != name; }

  /// Fails unless the bytes came from encode() on this machine.
  static JobId decode(std::span<const std::byte, kEncodedBytes> bytes);
  void encode(std::span<std::byte, kEncodedBytes> bytes) const;
};

JobId::Token random_token();
std::string spell(const JobId::Token& token);

}  // namespace riser
