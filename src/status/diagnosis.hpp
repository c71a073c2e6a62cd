// Finds in a status table what is wrong with a job, and puts it in words.
#pragma once

#include <optional>
#include <string>

#include "status/finding.hpp"
#include "status/ops.hpp"

namespace riser {

/// What breaks a rank.
struct Diagnosis {
  Error own;        ///< For the rank's caller.
  Error for_peers;  ///< For the ranks that need this one. It names the rank at the root.
  std::uint64_t mismatched_call = 0;  ///< As in RankStatus.
};

/// A call of this rank that differs from a peer's of the same number.
std::optional<Diagnosis> find_mismatch(const StatusTable& table, int rank);
Diagnosis mismatch(int rank, const Finding& finding);

/// A mismatch that other ranks have found in a collective that this one has started too. The odd
/// rank's journal may still be on its way from another node.
std::optional<Diagnosis> find_reported_mismatch(const StatusTable& table, int rank);

/// A rank that was killed, which breaks every other.
std::optional<Diagnosis> find_killed_rank(const StatusTable& table);

/// A rank that is out, and has not done its part in something that this one has started.
std::optional<Diagnosis> find_absence(const StatusTable& table, int rank);

/// Why a rank is out, or nothing if it is not.
std::optional<Error> reason_for_absence(const StatusTable& table, int rank);

/// How a rank that is no longer active went, as in "was killed by signal 9".
std::string describe_departure(RankState state);

/// Follows who waits for whom from this operation, and names the ranks at the end of that.
std::string blame(const StatusTable& table, const OpId& stalled);

/// Spells out who waits for whom.
Error deadlock_error(const StatusTable& table, const OpId& stalled);

/// As in "rank 1, rank 3", with a limit on how many are named.
std::string name_ranks(std::span<const OpId> ops);

}  // namespace riser
