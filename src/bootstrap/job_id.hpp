#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace riser {

/// What an ncclUniqueId holds. Making one starts nothing: rank 0 listens once it initialises.
struct JobId {
  static constexpr std::size_t kEncodedBytes = 128;
  using Token = std::array<std::uint64_t, 2>;

  std::uint64_t magic;
  std::uint64_t machine;  ///< Stands for the running kernel and the network namespace.
  Token name;             ///< Names rank 0's socket, so anyone on the machine can read it.
  Token join_secret;      ///< A rank shows this to rank 0,
  Token root_secret;      ///< and rank 0 answers with this.

  static JobId create();
  /// The id that every process with this key gets. It is no secret, so it relies on ranks
  /// accepting only their own user.
  static JobId derive(std::string_view key);

  /// Fails unless the bytes came from encode() on this machine.
  static JobId decode(std::span<const std::byte, kEncodedBytes> bytes);
  void encode(std::span<std::byte, kEncodedBytes> bytes) const;
};

}  // namespace riser
