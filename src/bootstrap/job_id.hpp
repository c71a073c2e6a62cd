#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "socket/handshake.hpp"

namespace riser {

/// What an ncclUniqueId holds. An id starts one communicator.
struct JobId {
  static constexpr std::size_t kEncodedBytes = 128;
  using Token = std::array<std::uint64_t, 2>;

  std::uint64_t node;  ///< Where the bootstrap root is, or 0 if that is not known.
  Token name;
  std::uint64_t root;  ///< The bootstrap root's Unix name, which anyone on the node can read.
  Token secret;        ///< Both ends of each connection prove that they hold it.

  std::uint32_t creator = 0;  ///< Its process.
  /// Where other nodes reach the bootstrap root, the best address first.
  std::uint16_t port = 0;
  std::vector<tcp::Address> addresses = {};
  /// Tells apart the ids that at() has made of one address, and the processes that made them.
  std::uint32_t serial = 0;

  /// For the caller of an API: that of NCCL_COMM_ID if it is set, and else create_open().
  static JobId issue();
  /// As create(), but open to other nodes if this one has a network.
  static JobId create_open();
  /// For one node. This process admits the ranks, from its event loop, so it must live until all
  /// have joined.
  static JobId create();
  /// Starts nothing: rank 0 admits the ranks, and they wait for it to come.
  static JobId without_creator();
  /// The id without a creator that every process of this node with this key gets. It is no
  /// secret, so it relies on ranks accepting only their own user.
  static JobId derive(std::string_view key);
  /// The id without a creator whose rank 0 listens at "host:port". It is no secret either. Errors
  /// name `variable`.
  static JobId at(std::string_view address, std::string_view variable);
  /// The id without a creator, on this node, that every holder of this id gets for this key.
  [[nodiscard]] JobId child(std::string_view key) const;

  /// Whether another process made it with at(). It then joins only holders of the same serial.
  [[nodiscard]] bool is_foreign() const;
  [[nodiscard]] bool has_creator() const { return creator != 0; }

  /// Fails unless the bytes came from encode().
  static JobId decode(std::span<const std::byte, kEncodedBytes> bytes);
  /// Keeps as many addresses as fit.
  void encode(std::span<std::byte, kEncodedBytes> bytes) const;

  friend bool operator==(const JobId&, const JobId&) = default;
};

/// What a job's ranks connect to.
enum class ServiceKind : std::uint8_t { root, tree, ras, proxy, speed_test };

/// `number` tells apart those of one kind, and has 56 bits.
inline tcp::ServiceId service_of(const JobId& id, ServiceKind kind, std::uint64_t number = 0) {
  return {id.name, number << 8 | static_cast<std::uint8_t>(kind)};
}

/// Stands for the running kernel and the calling thread's network namespace. It is never 0.
std::uint64_t this_node();

JobId::Token random_token();
std::string spell(const JobId::Token& token);

}  // namespace riser
