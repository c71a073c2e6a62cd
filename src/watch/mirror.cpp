#include "watch/mirror.hpp"

#include "exec/signature.hpp"
#include "watch/progress.hpp"

namespace riser {
namespace {

/// After the rank, its pulse and any blockage, a letter has any number of parts.
enum class Part : std::uint8_t { calls, seat };

/// Zero stands for unwritten, since a counter may start anywhere.
template <class Atomic>
void raise_count(Atomic&& counter, std::uint64_t value) {
  for (std::uint64_t seen = counter; value != seen && (seen == 0 || at_least(value, seen));) {
    if (counter.compare_exchange_weak(seen, value)) return;
  }
}

/// What a rank's own node says outranks what another has guessed.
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

void advance_standing(Seat& seat, Standing standing) {
  for (Standing seen = seat.standing; weight_of(standing.presence) > weight_of(seen.presence);) {
    if (seat.standing.compare_exchange_weak(seen, standing)) return;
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

void introduce(Seat& seat, std::uint32_t process, std::string_view address) {
  if (seat.standing.load().presence != Presence::vacant) return;
  seat.process.pid = process;
  seat.address.set(address);
  seat.remote = 1;
  seat.heartbeat = board_time();
  raise_count(seat.meetings_started, 1);
  advance_standing(seat, {Presence::joining, 0});
}

Mirror::Mirror(const Board& board, const Roster& roster, int own_node, int other_node)
    : board_(&board),
      roster_(&roster),
      own_node_(own_node),
      other_node_(other_node),
      known_(board.size()) {}

Mirror::Fate Mirror::fate_of(int rank) const {
  const Seat& seat = board_->seat(rank);
  return {seat.standing, seat.failure.is_posted(), seat.child_changes};
}

Mirror::Calls Mirror::calls_of(int rank, OpSequence sequence) const {
  const std::uint64_t started = started_count(*board_, rank, sequence);
  if (started == 0) return {};
  return {{started, finished_count(*board_, rank, sequence)},
          signature(*board_, {rank, sequence, started}).has_value()};
}

void Mirror::tell(Scope scope, const std::function<void(const std::string&)>& post) {
  // Whoever hears that this node has left must have heard what it knew of the others.
  for (int rank = 0; rank < board_->size(); ++rank) {
    if (roster_->node_of(rank) != own_node_) tell_of(rank, scope, post);
  }
  for (const int rank : roster_->ranks_on(own_node_)) tell_of(rank, scope, post);
}

void Mirror::tell_of(int rank, Scope scope, const std::function<void(const std::string&)>& post) {
  const Seat& seat = board_->seat(rank);
  Known& known = known_[rank];
  const int node = roster_->node_of(rank);
  const std::uint64_t revision = seat.revision;
  const Fate fate = fate_of(rank);
  if (node == other_node_ && !fate.standing.is_guess()) return;
  const bool own = node == own_node_;
  const bool thorough =
      fate != known.fate ||
      (own ? scope == Scope::all : scope >= Scope::relayed && revision != known.revision);
  if (!thorough && scope != Scope::all) return;

  const std::uint64_t pulse = own ? seat.heartbeat : seat.pulse;
  LetterWriter letter;
  letter.put(static_cast<std::uint16_t>(rank));
  letter.put(pulse);
  const Blockage blockage = seat.blockage.load();
  letter.put(static_cast<std::uint8_t>(blockage.distance != 0));
  if (blockage.distance != 0) letter.put(blockage);
  const std::size_t heading_bytes = letter.bytes().size();
  if (thorough) {
    const Count meetings{seat.meetings_started, seat.meetings_finished};
    write_calls(rank, letter);
    if (fate != known.fate || meetings != known.meetings) write_seat(rank, fate, meetings, letter);
    known.revision = revision;
  }
  if (letter.bytes().size() == heading_bytes && pulse <= known.pulse) return;
  known.pulse = std::max(known.pulse, pulse);
  post(letter.bytes());
}

void Mirror::write_calls(int rank, LetterWriter& letter) {
  for (OpSequence sequence{0}; sequence.index < OpSequence::count(board_->size());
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
      if (const auto tag = signature(*board_, {rank, sequence, calls.count.started - back}))
        tags.push_back(*tag);
    }
    letter.put(Part::calls);
    letter.put(static_cast<std::uint16_t>(sequence.index));
    letter.put(calls.count);
    letter.put(static_cast<std::uint16_t>(tags.size()));
    for (const ccnuma::Tag& tag : tags) letter.put(tag);
    known = calls;
  }
}

void Mirror::write_seat(int rank, const Fate& fate, const Count& meetings, LetterWriter& letter) {
  const Seat& seat = board_->seat(rank);
  letter.put(Part::seat);
  letter.put(fate);
  letter.put(meetings);
  letter.put_text(seat.device.get());
  letter.put_error(fate.failed != 0 ? seat.failure.read() : std::nullopt);
  letter.put(seat.disputed_call.load());
  const std::uint64_t child = seat.child;
  letter.put(child);
  letter.put(seat.child_port.load());
  letter.put_error(child != 0 ? seat.child_failure.read() : std::nullopt);
  known_[rank].fate = fate;
  known_[rank].meetings = meetings;
}

Mirror::News Mirror::hear(std::string_view letter) {
  LetterReader reader(letter);
  const int rank = reader.take_below(board_->size());
  // The other end speaks of this node's ranks only to say that it has given up on them.
  if (roster_->node_of(rank) == own_node_) return News::disowned;
  Seat& seat = board_->seat(rank);
  const auto pulse = reader.take<std::uint64_t>();
  known_[rank].pulse = std::max(known_[rank].pulse, pulse);
  const Blockage blockage = reader.take<std::uint8_t>() != 0 ? reader.take<Blockage>() : Blockage{};
  if (pulse > seat.pulse) {
    seat.blockage.store(blockage);
    seat.pulse = pulse;
    seat.heartbeat = board_time();
  }
  if (reader.at_end()) return News::routine;

  News news = News::routine;
  while (!reader.at_end()) {
    const auto part = reader.take<Part>();
    if (part == Part::calls) {
      read_calls(rank, reader);
    } else if (part == Part::seat) {
      news = read_seat(rank, reader);
    } else {
      LetterReader::refuse();
    }
  }
  ++seat.revision;
  return news;
}

void Mirror::read_calls(int rank, LetterReader& letter) {
  const OpSequence sequence{
      static_cast<std::uint32_t>(letter.take_below(OpSequence::count(board_->size())))};
  SequenceLog& log = board_->use_log(rank, sequence);
  Calls theirs{letter.take<Count>(), false};
  for (int tags = letter.take_below(SequenceLog::kRecent + 1); tags > 0; --tags) {
    const auto tag = letter.take<ccnuma::Tag>();
    keep_signature(log, tag);
    theirs.signed_last = theirs.signed_last || belongs_to(tag, theirs.count.started);
  }
  raise_count(std::atomic_ref(log.finished), theirs.count.finished);
  raise_count(std::atomic_ref(log.started), theirs.count.started);
  // Two ends that each took the other's older word for its latest would repeat themselves for ever.
  if (theirs.count == calls_of(rank, sequence).count) {
    Calls& known = known_[rank].calls[sequence.index];
    theirs.signed_last |= known.signed_last && known.count.started == theirs.count.started;
    known = theirs;
  }
}

Mirror::News Mirror::read_seat(int rank, LetterReader& letter) {
  const auto fate = letter.take<Fate>();
  const auto meetings = letter.take<Count>();
  const std::string device = letter.take_text();
  const std::optional<Error> failure = letter.take_error();
  const auto disputed_call = letter.take<std::uint64_t>();
  const auto child = letter.take<std::uint64_t>();
  const auto child_port = letter.take<std::uint64_t>();
  const std::optional<Error> child_failure = letter.take_error();
  if (fate.standing.presence > Presence::unreachable) LetterReader::refuse();

  Seat& seat = board_->seat(rank);
  const Fate before = fate_of(rank);
  if (seat.device.get().empty()) seat.device.set(device);
  raise_count(seat.meetings_finished, meetings.finished);
  raise_count(seat.meetings_started, meetings.started);
  if (fate.child_changes > before.child_changes) {
    seat.child = 0;
    if (child_failure) seat.child_failure.post(*child_failure);
    seat.child = child;
    seat.child_port = child_port;
    seat.child_changes = fate.child_changes;
  }
  if (failure && before.failed == 0) {
    seat.disputed_call = disputed_call;
    seat.failure.post_first(*failure);
  }
  advance_standing(seat, fate.standing);

  const Fate after = fate_of(rank);
  if (after == fate && meetings == Count{seat.meetings_started, seat.meetings_finished}) {
    known_[rank].fate = fate;
    known_[rank].meetings = meetings;
  }
  return after != before ? News::fate : News::routine;
}

}  // namespace riser
