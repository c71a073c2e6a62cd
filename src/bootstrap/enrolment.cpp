#include "bootstrap/enrolment.hpp"

#include "base/error.hpp"
#include "base/vocabulary.hpp"
#include "watch/diagnosis.hpp"
#include "watch/lifeline.hpp"
#include "watch/mirror.hpp"

namespace riser {
namespace {

/// How long the ranks that wait give a caller to put right what it asked for.
constexpr double kGraceSeconds = 2;
constexpr double kNamingSeconds = 0.25;

Error cannot_join(int rank, const Error& cause) {
  return {cause.code(), formatted("rank {} cannot join: {}", rank, cause.what())};
}

Error error_from(const Greeting& greeting) {
  return cannot_join(greeting.rank,
                     {error_code_of(greeting.complaint_code), greeting.complaint.get()});
}

Error death_of(int rank) {
  return {ErrorCode::remote, formatted("rank {} died during initialisation", rank)};
}

void turn_away(Mailbox& mailbox, const Error& cause) {
  LetterWriter letter;
  letter.put(Topic::failure);
  letter.put_error(cause);
  mailbox.receive();  // Closing a socket with unread bytes may lose what it has to send.
  mailbox.post(letter.bytes());
  mailbox.send();
}

}  // namespace

void Enrolment::greet(Doorway::Caller caller) {
  const Greeting& greeting = caller.greeting;
  if (!greeting.opens(id_) || hear_complaint(greeting)) return;

  // What is sent here fits an empty socket.
  Connection connection(std::move(caller.socket), formatted("rank {}", greeting.rank), [] {});
  try {
    make_room_for(greeting);
    send_answer(connection, id_, std::nullopt);
    connection.send_descriptor(board_->file());
    return admit(greeting, Mailbox(connection.release()), 0);
  } catch (const HungUp&) {
    return refuse(death_of(greeting.rank));
  } catch (const std::exception&) {
    refuse(current_error());
  }
  try {
    if (connection) send_answer(connection, id_, failure_);
  } catch (const HungUp&) {
    return;  // Then it needs no answer.
  }
}

void Enrolment::greet_remote(Mailbox mailbox, const Greeting& greeting) {
  if (hear_complaint(greeting)) return;
  try {
    make_room_for(greeting);
    if (greeting.node == 0 || greeting.node == this_node()) {
      fail(ErrorCode::invalid_usage,
           "rank {} is on the node that admits the ranks, but did not find its local socket: "
           "the ranks there need one user, and equal NCCL_COMM_ID and NCCL_SOCKET_IFNAME",
           greeting.rank);
    }
  } catch (const std::exception&) {
    refuse(current_error());
    return turn_away(mailbox, failure_.value());
  }
  introduce((*board_)->seat(greeting.rank), greeting.process,
            tcp::peer_address(mailbox.socket()).host());
  involves_network_ = true;
  admit(greeting, std::move(mailbox), greeting.node);
}

std::optional<Error> Enrolment::objection_to(const Greeting& greeting) const {
  const auto misuse = [](const std::string& text) { return Error(ErrorCode::invalid_usage, text); };
  const int rank = greeting.rank;
  if (greeting.version.get() != library_version()) {
    return misuse(formatted("rank {} uses Riser {}, but the unique id was made by Riser {}", rank,
                            greeting.version.get(), library_version()));
  }
  if (greeting.borrowed_edition != 0 && greeting.borrowed_edition != id_.edition) {
    return misuse(
        formatted("rank {} was given another unique id than rank 0, but with NCCL_COMM_ID set, "
                  "only one communicator at a time can start",
                  rank));
  }
  if (rank < 0 || rank >= greeting.size || greeting.size > kMaxRanks)
    return misuse(formatted("a caller claims to be rank {} of {}", rank, greeting.size));
  if (!admitted_.empty() && greeting.size != (*board_)->size()) {
    return misuse(formatted("rank {} expects {} ranks, but rank {} expects {}", rank, greeting.size,
                            admitted_.begin()->first, (*board_)->size()));
  }
  if (admitted_.contains(rank))
    return misuse(formatted("two callers with one unique id both claim to be rank {}", rank));
  return std::nullopt;
}

bool Enrolment::hear_complaint(const Greeting& greeting) {
  if (greeting.version.get() != library_version() || greeting.complaint_code == 0) return false;
  if (!failure_ && complaints_.size() < kMaxRanks)
    complaints_.push_back({greeting, Deadline(kGraceSeconds)});
  return true;
}

void Enrolment::make_room_for(const Greeting& greeting) {
  if (const auto objection = failure_ ? failure_ : objection_to(greeting)) throw Error(*objection);
  if (board_) return;
  board_ = SharedBoard::create(greeting.size);
  for (Complaint& complaint : complaints_) complaint.grace = Deadline(kGraceSeconds);
}

void Enrolment::admit(const Greeting& greeting, Mailbox mailbox, std::uint64_t node) {
  std::erase_if(complaints_, [&](const Complaint& complaint) {
    return complaint.greeting.caller == greeting.caller || complaint.greeting.rank == greeting.rank;
  });
  admitted_.emplace(greeting.rank, Member{std::move(mailbox), node, greeting.process});
  if (std::ssize(admitted_) < greeting.size) return;
  std::map<std::uint64_t, int> numbers;
  for (const auto& [rank, member] : admitted_)
    roster_.add(numbers.try_emplace(member.node, numbers.size()).first->second, member.process);
  send_roster();
}

void Enrolment::send_roster() {
  LetterWriter letter;
  letter.put(Topic::roster);
  letter.put(salt_);
  roster_.write(letter);
  for (auto& [rank, member] : admitted_) {
    member.mailbox.post(letter.bytes());
    member.mailbox.send();
  }
}

std::optional<Error> Enrolment::hear(int rank, Member& member) try {
  member.mailbox.send();
  member.mailbox.receive();
  while (const std::optional<std::string> message = member.mailbox.take()) {
    LetterReader letter(*message);
    const auto topic = letter.take<Topic>();
    if (topic == Topic::failure) {
      if (const auto cause = letter.take_error()) return cannot_join(rank, *cause);
    }
    if (topic != Topic::contact || roster_.size() == 0 || member.has_contact)
      LetterReader::refuse();
    roster_.set_contact(rank, Contact::read(letter));
    member.has_contact = true;
    if (++contacts_ == roster_.size()) send_roster();
  }
  if (member.mailbox.state() == Mailbox::State::silent) {
    fail(ErrorCode::remote, "its node, {}, is down, or the link to it is cut",
         (*board_)->seat(rank).address.get());
  }
  const bool remote = member.node != 0;
  // One that has not answered the roster shows as frozen.
  if (remote && (roster_.size() == 0 || member.has_contact))
    (*board_)->seat(rank).heartbeat = board_time();
  if (!member.mailbox.is_open() && (remote || is_vacant(rank))) return death_of(rank);
  return std::nullopt;
} catch (const Error& error) {
  return cannot_join(rank, error);
}

bool Enrolment::review() {
  if (!board_) return false;
  const Board& board = **board_;
  // Troubles are gathered before the seats are counted: once all are taken, a rank may leave.
  std::optional<Error> known_to_ranks;
  std::optional<Error> news;
  for (auto& [rank, member] : admitted_) {
    if (died_unexplained(board.seat(rank))) known_to_ranks = death_of(rank);
    if (auto reason = reason_for_absence(board, rank)) known_to_ranks = std::move(reason);
    if (auto trouble = hear(rank, member); trouble && !news) news = std::move(trouble);
  }
  // With the last roster on its way, the ranks find troubles themselves.
  if (is_complete()) {
    return std::ranges::all_of(admitted_,
                               [](const auto& entry) { return entry.second.mailbox.all_sent(); });
  }

  for (const Complaint& complaint : complaints_) {
    const Error error = error_from(complaint.greeting);
    if (!news && (error.code() != ErrorCode::invalid_usage || complaint.grace.passed()))
      news = error;
  }
  if (known_to_ranks) {
    close(*known_to_ranks);
  } else if (news) {
    refuse(*news);
  } else if (involves_network_ && seconds_since(named_the_missing_) > kNamingSeconds) {
    name_the_missing();
  }
  return false;
}

/// For the warnings and timeouts of ranks that cannot see the board.
void Enrolment::name_the_missing() {
  named_the_missing_ = board_time();
  std::vector<Engagement> missing;
  for (int rank = 0; rank < (*board_)->size(); ++rank) {
    if (roster_.size() == 0 ? !admitted_.contains(rank) : !admitted_.at(rank).has_contact)
      missing.push_back({rank, {}, 1});
  }
  const std::string names = name_ranks(missing);
  LetterWriter letter;
  letter.put(Topic::missing);
  letter.put_text(names);
  for (auto& [rank, member] : admitted_) {
    if (member.node == 0 || std::exchange(member.told_missing, names) == names) continue;
    member.mailbox.post(letter.bytes());
    member.mailbox.send();
  }
}

bool Enrolment::is_vacant(int rank) const {
  return (*board_)->seat(rank).standing.load().presence == Presence::vacant;
}

bool Enrolment::is_complete() const {
  if (roster_.size() == 0) return false;
  if (involves_network_) return contacts_ == roster_.size();
  return std::ranges::none_of(admitted_, [&](const auto& entry) { return is_vacant(entry.first); });
}

void Enrolment::refuse(const Error& error) {
  if (board_) (*board_)->refusal().post(error);
  close(error);
}

void Enrolment::close(const Error& cause) {
  if (!failure_) failure_.emplace(cause.code(), cause.what());
  for (auto& [rank, member] : admitted_) {
    if (member.node != 0) turn_away(member.mailbox, *failure_);
  }
  board_.reset();
  admitted_.clear();
  roster_ = {};
  complaints_ = {};
}

void Enrolment::watch(std::vector<pollfd>& watched) const {
  for (const auto& entry : admitted_) watched.push_back(entry.second.mailbox.watched());
}

}  // namespace riser
