// What a rank and the bootstrap root tell each other.
#pragma once

#include <optional>

#include "bootstrap/job_id.hpp"
#include "bootstrap/rank_directory.hpp"
#include "socket/multiplexer.hpp"

namespace riser {

/// Ranks work together only if theirs are equal.
std::string library_version();

/// How a rank's error reads on the others, whose arguments were right.
Error as_seen_by_others(const Error& error);

Error cannot_join(int rank, const Error& cause);

/// The bootstrap root of an id, as its own node reaches it, or else as others do.
Target root_of(const JobId& id, bool is_local);

/// What the messages after the hello begin with.
enum class MessageType : std::uint8_t {
  failure,    ///< Either way: an error.
  table,      ///< To a rank on the bootstrap root's node, with the status table's descriptor.
  missing,    ///< To a rank on another node: the ranks that are waited for, in words.
  directory,  ///< To a rank: the salt and the rank directory.
  contact,    ///< From a rank.
};

std::string failure_message(const Error& error);

/// A rank's first message. Every version begins it with the first two members.
struct Hello {
  std::string version = library_version();
  std::int32_t rank = 0;
  std::int32_t size = 0;
  std::uint64_t caller = 0;
  std::uint64_t node = 0;            ///< Only over the network.
  std::uint32_t foreign_serial = 0;  ///< Only on the root's node: each may have had an id made.
  RankAddress address = {};
  std::optional<Error> join_error = {};  ///< For a caller that only says why it cannot join.

  static auto fields(auto& self) {
    return std::tie(self.size, self.caller, self.node, self.foreign_serial, self.address);
  }

  /// For the bootstrap root of this id.
  [[nodiscard]] std::string write(const JobId& id, bool is_local) const;
  /// Nothing unless it is a hello of some version.
  static std::optional<Hello> read(std::string_view bytes);
};

}  // namespace riser
