#include "bootstrap/enrolment.hpp"

#include "base/error.hpp"
#include "base/vocabulary.hpp"
#include "watch/diagnosis.hpp"
#include "watch/lifeline.hpp"

namespace riser {
namespace {

/// How long the ranks that wait give a caller to put right what it asked for.
constexpr double kGraceSeconds = 2;

Error error_from(const Greeting& greeting) {
  return {error_code_of(greeting.complaint_code),
          formatted("rank {} cannot join: {}", greeting.rank, greeting.complaint.get())};
}

Error death_of(int rank) {
  return {ErrorCode::remote, formatted("rank {} died during initialisation", rank)};
}

}  // namespace

void Enrolment::greet(Doorway::Caller caller) {
  const Greeting& greeting = caller.greeting;
  if (!greeting.opens(id_)) return;
  if (greeting.version.get() == library_version() && greeting.complaint_code != 0)
    return hear_complaint(greeting);

  // What is sent here fits an empty socket.
  Connection connection(std::move(caller.socket), formatted("rank {}", greeting.rank),
                        [] { throw HungUp(ErrorCode::remote, "a caller does not listen"); });
  try {
    if (const auto objection = failure_ ? failure_ : objection_to(greeting))
      throw Error(*objection);
    return admit(greeting, connection);
  } catch (const HungUp&) {
    return refuse(death_of(greeting.rank));
  } catch (const std::exception&) {
    refuse(current_error());
  }
  try {
    send_answer(connection, id_, failure_);
  } catch (const HungUp&) {
    return;  // Then it needs no answer.
  }
}

std::optional<Error> Enrolment::objection_to(const Greeting& greeting) const {
  const auto misuse = [](const std::string& text) { return Error(ErrorCode::invalid_usage, text); };
  const int rank = greeting.rank;
  if (greeting.version.get() != library_version()) {
    return misuse(formatted("rank {} uses Riser {}, but the unique id was made by Riser {}", rank,
                            greeting.version.get(), library_version()));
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

void Enrolment::admit(const Greeting& greeting, Connection& connection) {
  if (!board_) {
    board_ = SharedBoard::create(greeting.size);
    for (Complaint& complaint : complaints_) complaint.grace = Deadline(kGraceSeconds);
  }
  std::erase_if(complaints_, [&](const Complaint& complaint) {
    return complaint.greeting.caller == greeting.caller || complaint.greeting.rank == greeting.rank;
  });
  send_answer(connection, id_, std::nullopt);
  connection.send_descriptor(board_->file());
  admitted_[greeting.rank] = std::move(connection);
}

void Enrolment::hear_complaint(const Greeting& greeting) {
  if (!failure_ && complaints_.size() < kMaxRanks)
    complaints_.push_back({greeting, Deadline(kGraceSeconds)});
}

bool Enrolment::review() {
  if (!board_) return false;
  const Board& board = **board_;
  const auto is_vacant = [&](int rank) {
    return board.seat(rank).standing.load().presence == Presence::vacant;
  };
  // Troubles are gathered before the seats are counted: once all are taken, a rank may leave.
  std::optional<Error> known_to_ranks;
  std::optional<Error> news;
  for (const auto& [rank, connection] : admitted_) {
    if (died_unexplained(board.seat(rank))) known_to_ranks = death_of(rank);
    if (auto reason = reason_for_absence(board, rank)) known_to_ranks = std::move(reason);
    if (connection.has_news() && is_vacant(rank)) {
      const auto last_words = Greeting::read(connection.socket());
      news = last_words ? error_from(*last_words) : death_of(rank);
    }
  }
  int seated = 0;
  for (int rank = 0; rank < board.size(); ++rank) seated += is_vacant(rank) ? 0 : 1;
  if (seated == board.size()) return true;

  for (const Complaint& complaint : complaints_) {
    const Error error = error_from(complaint.greeting);
    if (!news && (error.code() != ErrorCode::invalid_usage || complaint.grace.passed()))
      news = error;
  }
  if (known_to_ranks) {
    close(*known_to_ranks);
  } else if (news) {
    refuse(*news);
  }
  return false;
}

void Enrolment::refuse(const Error& error) {
  if (board_) (*board_)->refusal().post(error);
  close(error);
}

void Enrolment::close(const Error& cause) {
  if (!failure_) failure_.emplace(cause.code(), cause.what());
  board_.reset();
  admitted_.clear();
  complaints_ = {};
}

std::vector<int> Enrolment::sockets() const {
  std::vector<int> sockets;
  sockets.reserve(admitted_.size());
  for (const auto& entry : admitted_) sockets.push_back(entry.second.socket().get());
  return sockets;
}

}  // namespace riser
