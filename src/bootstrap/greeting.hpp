// The first words on a connection to either listener: the registrar, or rank 0.
#pragma once

#include <optional>

#include "bootstrap/connection.hpp"
#include "bootstrap/job_id.hpp"
#include "watch/board.hpp"

namespace riser {

/// Ranks work together only if theirs are equal.
std::string library_version();

/// It is one small write, so it arrives whole. The first four fields never change.
struct Greeting {
  JobId::Token job;
  JobId::Token secret;
  Text<32> version;
  std::int32_t rank;
  std::int32_t size;
  std::uint64_t caller;
  /// Not zero for a caller that only says why it cannot join.
  std::uint64_t complaint_code;
  Text<512> complaint;

  static Greeting to(const JobId& id, int rank, int size, std::uint64_t caller);
  /// Takes what has arrived, without waiting. Nothing unless that is a greeting of some version.
  static std::optional<Greeting> read(const Descriptor& socket);

  [[nodiscard]] Greeting with_complaint(const Error& error) const;
  [[nodiscard]] bool opens(const JobId& id) const {
    return job == id.name && secret == id.join_secret;
  }
  void send(const Connection& connection) const;
};

/// Shows a caller that the listener holds the id, and admits or refuses it.
void send_answer(const Connection& connection, const JobId& id,
                 const std::optional<Error>& refusal);
/// Returns if the answer admits this rank.
void receive_answer(const Connection& connection, const JobId& id);

}  // namespace riser
