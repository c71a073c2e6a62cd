#include "status/ops.hpp"

#include "base/format.hpp"
#include "base/shared_words.hpp"
#include "base/timeouts.hpp"
#include "status/finding.hpp"

namespace riser {

std::uint64_t started_count(const StatusTable& table, int rank,
                            std::optional<OpSequence> sequence) {
  if (!sequence) return table.status(rank).barriers_started;
  SequenceLog* log = table.find_log(rank, *sequence);
  return log != nullptr ? observe(log->started) : 0;
}

std::uint64_t finished_count(const StatusTable& table, int rank,
                             std::optional<OpSequence> sequence) {
  if (!sequence) return table.status(rank).barriers_finished;
  SequenceLog* log = table.find_log(rank, *sequence);
  return log != nullptr ? last_finished(*log) : 0;
}

std::vector<OpId> latest_ops(const StatusTable& table, int rank) {
  std::vector<OpId> latest;
  const auto add = [&](std::optional<OpSequence> sequence) {
    if (const std::uint64_t number = started_count(table, rank, sequence); number != 0)
      latest.push_back({rank, sequence, number});
  };
  add(std::nullopt);
  for (std::uint32_t index = 0; index < OpSequence::count(table.size()); ++index)
    add(OpSequence{index});
  return latest;
}

std::vector<OpId> open_ops(const StatusTable& table, int rank) {
  std::vector<OpId> open;
  for (const OpId& latest : latest_ops(table, rank)) {
    const std::uint64_t done = finished_count(table, rank, latest.sequence);
    if (!at_least(done, latest.number)) open.push_back({rank, latest.sequence, done + 1});
  }
  return open;
}

std::vector<OpId> counterparts(const StatusTable& table, const OpId& op) {
  const auto& [rank, sequence, number] = op;
  std::vector<OpId> all;
  if (sequence && !sequence->is_collective()) {
    if (sequence->peer() != rank)
      all.push_back({sequence->peer(), sequence->counterpart(rank), number});
    return all;
  }
  for (int peer = 0; peer < table.size(); ++peer) {
    if (peer != rank) all.push_back({peer, sequence, number});
  }
  return all;
}

bool is_started(const StatusTable& table, const OpId& op) {
  return at_least(started_count(table, op.rank, op.sequence), op.number);
}

bool is_finished(const StatusTable& table, const OpId& op) {
  return at_least(finished_count(table, op.rank, op.sequence), op.number);
}

std::optional<ccnuma::Tag> signature(const StatusTable& table, const OpId& op) {
  SequenceLog* log = op.sequence ? table.find_log(op.rank, *op.sequence) : nullptr;
  if (log == nullptr) return std::nullopt;
  ccnuma::Tag& slot = log->recent[op.number % SequenceLog::kRecent];
  // The first word has few bits of the number, so it is read between two looks at the second.
  const std::uint64_t second = observe(slot.second);
  const ccnuma::Tag tag{observe(slot.first), observe(slot.second)};
  if (tag.second != second || !belongs_to(tag, op.number)) return std::nullopt;
  return tag;
}

std::string describe(const StatusTable& table, const OpId& op) {
  const auto& [rank, sequence, number] = op;
  if (!sequence) {
    return table.status(rank).state.load().presence == Presence::joining
               ? "initialisation"
               : "the making of a communicator or region";
  }
  if (const auto tag = signature(table, op)) return describe(*tag, *sequence);
  if (sequence->is_collective()) return formatted("collective call {}", number);
  return formatted("{} rank {}, call {}", sequence->sends() ? "send to" : "recv from",
                   sequence->peer(), number);
}

bool is_frozen(const RankStatus& status) {
  return status.state.load().is_active() && seconds_since(status.heartbeat) > timeouts::kFrozen;
}

bool is_out(const RankStatus& status) {
  const RankState state = status.state;
  return state.presence != Presence::vacant && (!state.is_active() || status.failure.read());
}

std::vector<OpId> awaited(const StatusTable& table, const OpId& op) {
  std::vector<OpId> late = counterparts(table, op);
  std::erase_if(late, [&](const OpId& theirs) {
    const RankStatus& status = table.status(theirs.rank);
    return is_started(table, theirs) &&
           (is_finished(table, theirs) || !(is_frozen(status) || is_out(status)));
  });
  return late;
}

}  // namespace riser
