// Reads from a status table how far each rank has come, and who waits for whom.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "status/status_table.hpp"

namespace riser {

/// Something that a rank does together with others: a call on an op sequence, or else a barrier.
struct OpId {
  int rank;
  std::optional<OpSequence> sequence;
  std::uint64_t number;

  friend bool operator==(const OpId&, const OpId&) = default;
};

/// Counters may wrap.
constexpr bool at_least(std::uint64_t count, std::uint64_t number) {
  return static_cast<std::int64_t>(count - number) >= 0;
}

std::uint64_t started_count(const StatusTable& table, int rank, std::optional<OpSequence> sequence);
std::uint64_t finished_count(const StatusTable& table, int rank,
                             std::optional<OpSequence> sequence);

/// The last operation that a rank has started in each sequence that it uses.
std::vector<OpId> latest_ops(const StatusTable& table, int rank);
/// The first that it has started and not finished, in each sequence that has one.
std::vector<OpId> open_ops(const StatusTable& table, int rank);

/// The same operation, as each of the other ranks that take part in it should have it.
std::vector<OpId> counterparts(const StatusTable& table, const OpId& op);

bool is_started(const StatusTable& table, const OpId& op);
bool is_finished(const StatusTable& table, const OpId& op);

/// Nothing for a barrier, and for a call that the journal does not hold.
std::optional<ccnuma::Tag> signature(const StatusTable& table, const OpId& op);

/// As in "allreduce(count 8, float, sum) by ring, call 3".
std::string describe(const StatusTable& table, const OpId& op);

/// Whether a rank that should be running has shown no sign of life for a while.
bool is_frozen(const RankStatus& status);
/// Whether a rank will never finish anything more.
bool is_out(const RankStatus& status);

/// The counterparts that hold an operation up: those that have not started, and those unfinished
/// on a rank that is frozen or out.
std::vector<OpId> awaited(const StatusTable& table, const OpId& op);

}  // namespace riser
