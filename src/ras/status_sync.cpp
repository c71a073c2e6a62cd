#include "ras/status_sync.hpp"

#include "collectives/signature.hpp"
#include "status/ops.hpp"

namespace riser {
namespace {

/// After the rank, its remote_heartbeat and any wait distance, a message has any number of parts.
enum class Part : std::uint8_t { calls, status };

/// What a rank's own node says outranks what another has presumed.
int weight_of(Presence presence) {
  switch (presence) {
    case Presence::vacant:
    case Presence::joining:
    case Presence::running:
      return static_cast<int>(presence);
    case Presence::unreachable:
      return 3;
    case Presence::vanished:
      return 4;
    default:
      return 5;
  }
}

void advance_state(RankStatus& status, RankState state) {
  for (RankState seen = status.state; weight_of(state.presence) > weight_of(seen.presence);) {
    if (status.state.compare_exchange_weak(seen, state)) return;
  }
}

void keep_signature(SequenceLog& log, const ccnuma::Tag& tag) {
  const std::uint32_t number = Signature::unpack(tag).number;
  ccnuma::Tag& slot = log.recent[number % SequenceLog::kRecent];
  const ccnuma::Tag held{0, std::atomic_ref(slot.second).load()};
  if (held.second != 0 && static_cast<std::int32_t>(number - Signature::unpack(held).number) <= 0)
    return;
  std::atomic_ref(slot.first) = tag.first;
  std::atomic_ref(slot.second) = tag.second;
}

}  // namespace

StatusSync::StatusSync(const StatusTable& table, const RankDirectory& directory, int own_node,
                       int other_node)
    : table_(&table),
      directory_(&directory),
      own_node_(own_node),
      other_node_(other_node),
      known_(table.size()) {}

StatusSync::Lifecycle StatusSync::lifecycle_of(int rank) const {
  const RankStatus& status = table_->status(rank);
  return {status.state, status.failure.is_posted(), status.child_changes};
}

StatusSync::Calls StatusSync::calls_of(int rank, OpSequence sequence) const {
  const std::uint64_t started = started_count(*table_, rank, sequence);
  if (started == 0) return {};
  return {{started, finished_count(*table_, rank, sequence)},
          signature(*table_, {rank, sequence, started}).has_value()};
}

void StatusSync::send_updates(Scope scope, const std::function<void(const std::string&)>& post) {
  // Whoever learns that this node has left must already have what it knew of the others.
  for (int rank = 0; rank < table_->size(); ++rank) {
    if (directory_->node_of(rank) != own_node_) send_rank(rank, scope, post);
  }
  for (const int rank : directory_->ranks_on(own_node_)) send_rank(rank, scope, post);
}

void StatusSync::send_rank(int rank, Scope scope,
                           const std::function<void(const std::string&)>& post) {
  const RankStatus& status = table_->status(rank);
  Known& known = known_[rank];
  const int node = directory_->node_of(rank);
  const std::uint64_t revision = status.revision;
  const Lifecycle lifecycle = lifecycle_of(rank);
  if (node == other_node_ && !lifecycle.state.is_presumed()) return;
  const bool own = node == own_node_;
  const bool thorough =
      lifecycle != known.lifecycle ||
      (own ? scope == Scope::all : scope >= Scope::relayed && revision != known.revision);
  if (!thorough && scope != Scope::all) return;

  const std::uint64_t remote_heartbeat = own ? status.heartbeat : status.remote_heartbeat;
  MessageWriter message;
  message.put(static_cast<std::uint16_t>(rank));
  message.put(remote_heartbeat);
  const WaitDistance wait_distance = status.wait_distance.load();
  message.put(static_cast<std::uint8_t>(wait_distance.distance != 0));
  if (wait_distance.distance != 0) message.put(wait_distance);
  const std::size_t heading_bytes = message.bytes().size();
  if (thorough) {
    const Count barriers{status.barriers_started, status.barriers_finished};
    write_calls(rank, message);
    if (lifecycle != known.lifecycle || barriers != known.barriers)
      write_status(rank, lifecycle, barriers, message);
    known.revision = revision;
  }
  if (message.bytes().size() == heading_bytes && remote_heartbeat <= known.remote_heartbeat) return;
  known.remote_heartbeat = std::max(known.remote_heartbeat, remote_heartbeat);
  post(message.bytes());
}

void StatusSync::write_calls(int rank, MessageWriter& message) {
  for (OpSequence sequence{0}; sequence.index < OpSequence::count(table_->size());
       ++sequence.index) {
    const Calls calls = calls_of(rank, sequence);
    if (calls == Calls{}) continue;
    Calls& known = known_[rank].calls[sequence.index];
    if (calls == known) continue;
    const std::uint64_t unknown = std::min<std::uint64_t>(
        calls.count.started - known.count.started + (known.signed_last ? 0 : 1),
        SequenceLog::kRecent);
    std::vector<ccnuma::Tag> tags;
    for (std::uint64_t back = 0; back < unknown; ++back) {
      if (const auto tag = signature(*table_, {rank, sequence, calls.count.started - back}))
        tags.push_back(*tag);
    }
    message.put(Part::calls);
    message.put(static_cast<std::uint16_t>(sequence.index));
    message.put(calls.count);
    message.put(static_cast<std::uint16_t>(tags.size()));
    for (const ccnuma::Tag& tag : tags) message.put(tag);
    known = calls;
  }
}

void StatusSync::write_status(int rank, const Lifecycle& lifecycle, const Count& barriers,
                              MessageWriter& message) {
  const RankStatus& status = table_->status(rank);
  message.put(Part::status);
  message.put(lifecycle);
  message.put(barriers);
  message.put_text(status.device.get());
  message.put_error(lifecycle.failed != 0 ? status.failure.read() : std::nullopt);
  message.put(status.mismatched_call.load());
  const std::uint64_t child = status.child;
  message.put(child);
  message.put(status.child_port.load());
  message.put_error(child != 0 ? status.child_failure.read() : std::nullopt);
  known_[rank].lifecycle = lifecycle;
  known_[rank].barriers = barriers;
}

StatusSync::Update StatusSync::receive(std::string_view message) {
  MessageReader reader(message);
  const int rank = reader.take_below(table_->size());
  // The other end sends this node's ranks only when it has marked them as lost.
  if (directory_->node_of(rank) == own_node_) return Update::presumed_lost;
  RankStatus& status = table_->status(rank);
  const auto remote_heartbeat = reader.take<std::uint64_t>();
  known_[rank].remote_heartbeat = std::max(known_[rank].remote_heartbeat, remote_heartbeat);
  const WaitDistance wait_distance =
      reader.take<std::uint8_t>() != 0 ? reader.take<WaitDistance>() : WaitDistance{};
  if (remote_heartbeat > status.remote_heartbeat) {
    status.wait_distance.store(wait_distance);
    status.remote_heartbeat = remote_heartbeat;
    status.heartbeat = node_time();
  }
  if (reader.at_end()) return Update::routine;

  Update update = Update::routine;
  while (!reader.at_end()) {
    const auto part = reader.take<Part>();
    if (part == Part::calls) {
      read_calls(rank, reader);
    } else if (part == Part::status) {
      update = read_status(rank, reader);
    } else {
      MessageReader::refuse();
    }
  }
  ++status.revision;
  return update;
}

void StatusSync::read_calls(int rank, MessageReader& message) {
  const OpSequence sequence{
      static_cast<std::uint32_t>(message.take_below(OpSequence::count(table_->size())))};
  SequenceLog& log = table_->use_log(rank, sequence);
  Calls theirs{message.take<Count>(), false};
  for (int tags = message.take_below(SequenceLog::kRecent + 1); tags > 0; --tags) {
    const auto tag = message.take<ccnuma::Tag>();
    keep_signature(log, tag);
    theirs.signed_last = theirs.signed_last || belongs_to(tag, theirs.count.started);
  }
  raise_count(std::atomic_ref(log.finished), theirs.count.finished);
  raise_count(std::atomic_ref(log.started), theirs.count.started);
  // Two ends that each took the other's older count for its latest would repeat it for ever.
  if (theirs.count == calls_of(rank, sequence).count) {
    Calls& known = known_[rank].calls[sequence.index];
    theirs.signed_last |= known.signed_last && known.count.started == theirs.count.started;
    known = theirs;
  }
}

StatusSync::Update StatusSync::read_status(int rank, MessageReader& message) {
  const auto lifecycle = message.take<Lifecycle>();
  const auto barriers = message.take<Count>();
  const std::string device = message.take_text();
  const std::optional<Error> failure = message.take_error();
  const auto mismatched_call = message.take<std::uint64_t>();
  const auto child = message.take<std::uint64_t>();
  const auto child_port = message.take<std::uint64_t>();
  const std::optional<Error> child_failure = message.take_error();
  if (lifecycle.state.presence > Presence::unreachable) MessageReader::refuse();

  RankStatus& status = table_->status(rank);
  const Lifecycle before = lifecycle_of(rank);
  if (status.device.get().empty()) status.device.set(device);
  raise_count(status.barriers_finished, barriers.finished);
  raise_count(status.barriers_started, barriers.started);
  if (lifecycle.child_changes > before.child_changes) {
    status.child = 0;
    if (child_failure) status.child_failure.post(*child_failure);
    status.child = child;
    status.child_port = child_port;
    status.child_changes = lifecycle.child_changes;
  }
  if (failure && before.failed == 0) {
    status.mismatched_call = mismatched_call;
    status.failure.post_first(*failure);
  }
  advance_state(status, lifecycle.state);

  const Lifecycle after = lifecycle_of(rank);
  if (after == lifecycle && barriers == Count{status.barriers_started, status.barriers_finished}) {
    known_[rank].lifecycle = lifecycle;
    known_[rank].barriers = barriers;
  }
  return after != before ? Update::lifecycle : Update::routine;
}

}  // namespace riser
