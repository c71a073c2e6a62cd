// The first message on a connection to either listener: the bootstrap root, or rank 0.
#pragma once

#include <optional>

#include "bootstrap/connection.hpp"
#include "bootstrap/job_id.hpp"
#include "status/status_table.hpp"

namespace riser {

/// Ranks work together only if theirs are equal.
std::string library_version();

/// How a rank's error reads on the others, whose arguments were right.
Error as_seen_by_others(const Error& error);

/// What the messages between the bootstrap root and an admitted rank begin with.
enum class MessageType : std::uint8_t {
  failure,    ///< Either way: an error.
  missing,    ///< To a rank on another node: the ranks that are waited for, in words.
  directory,  ///< To a rank: the salt and the rank directory.
  contact,    ///< From a rank.
};

/// What other nodes connect to, to reach the bootstrap root.
inline tcp::ServiceId root_service_id(const JobId& id) { return {id.name, std::uint64_t{1} << 63}; }

/// It is one small write, so it arrives whole. The first four fields never change.
struct Hello {
  JobId::Token job;
  JobId::Token secret;
  Text<32> version;
  std::int32_t rank;
  std::int32_t size;
  std::uint64_t caller;
  std::uint64_t node;  ///< Only over the network.
  std::uint64_t process;
  std::uint64_t foreign_serial;  ///< Or 0.
  /// Not zero for a caller that only says why it cannot join.
  std::uint64_t join_error_code;
  Text<512> join_error;

  static Hello to(const JobId& id, int rank, int size, std::uint64_t caller);
  /// Takes what has arrived, without waiting. Nothing unless that is a hello of some version.
  static std::optional<Hello> read(const Descriptor& socket);
  static std::optional<Hello> parse(std::string_view bytes);

  [[nodiscard]] Hello with_join_error(const Error& error) const;
  [[nodiscard]] bool matches(const JobId& id) const {
    return job == id.name && secret == id.join_secret;
  }
  void send(const Connection& connection) const;
  /// With this node, and without the secret, which the handshake has proved.
  [[nodiscard]] std::string for_network() const;
};

/// What an answer begins with.
std::string proof_of(const JobId& id);
/// Shows a client that the listener holds the id, and admits or refuses it.
void send_answer(const Connection& connection, const JobId& id,
                 const std::optional<Error>& refusal);
/// Returns if the answer admits this rank.
void receive_answer(const Connection& connection, const JobId& id);

}  // namespace riser
