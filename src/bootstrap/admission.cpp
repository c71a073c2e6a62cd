#include "bootstrap/admission.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/threads.hpp"
#include "watch/watchdog.hpp"

namespace riser {
namespace {

/// A caller that has failed should not wait long to say so.
constexpr double kComplaintSeconds = 1;

std::string registrar_name(const JobId& id, const Origin& origin) {
  return id.has_creator() ? "the process that made the unique id" : origin.first_rank;
}

[[noreturn]] void fail_as_orphaned(const JobId& id) {
  fail(ErrorCode::remote,
       "the unique id is stale: process {}, which made it and is usually rank 0, has ended",
       id.creator);
}

}  // namespace

Admission::Admission(const JobId& id, const Applicant& applicant) : applicant_(applicant) {
  if (!id.has_creator() && applicant.rank == 0) hosted_.emplace(id);
  const Greeting greeting =
      Greeting::to(id, applicant.rank, applicant.size, applicant.origin.caller);
  try {
    call_registrar(id);
    greeting.send(registrar_);
    receive_answer(registrar_, id);
    take_seat(greeting);
  } catch (const HungUp&) {
    if (id.has_creator()) {
      call_registrar(id);  // Tells a registrar that has died from one that has forgotten the id.
      fail(ErrorCode::invalid_usage,
           "the unique id is stale: it has already started a communicator");
    }
    applicant.origin.check_parent();
    fail(ErrorCode::remote, "rank 0 has failed, or has started without this rank {}",
         applicant.rank);
  }
}

void Admission::call_registrar(const JobId& id) {
  const std::string peer = registrar_name(id, applicant_.origin);
  const Vigil vigil =
      [this, peer, deadline = Deadline(applicant_.timeout_seconds),
       quiet = Deadline(Watchdog::first_warning_seconds(applicant_.timeout_seconds))]() mutable {
        if (quiet.passed()) {
          log(LogLevel::warn, "rank {} is still waiting after {} s in initialisation for {}",
              applicant_.rank, quiet.seconds(), peer);
          quiet = Deadline(0);
        }
        if (applicant_.origin.aborted.stop_requested())
          fail(ErrorCode::remote, "rank {} aborted the communicator", applicant_.rank);
        applicant_.origin.check_parent();
        if (deadline.passed()) {
          fail(ErrorCode::remote, "rank {} waited {} s (RISER_TIMEOUT) in initialisation for {}",
               applicant_.rank, deadline.seconds(), peer);
        }
      };
  Descriptor socket = (id.has_creator() ? dial : dial_patiently)(registrar_socket(id), vigil);
  if (!socket) fail_as_orphaned(id);
  registrar_ = Connection(PrivateDescriptor(std::move(socket)), peer, vigil);
}

void Admission::take_seat(const Greeting& greeting) {
  try {
    SharedBoard board(registrar_.receive_descriptor());
    if (board->size() != applicant_.size) fail(ErrorCode::internal, "the board has the wrong size");
    watchdog_ = std::make_shared<Watchdog>(
        std::move(board),
        Watchdog::Options{applicant_.rank, applicant_.timeout_seconds, applicant_.origin.name,
                          applicant_.device, applicant_.origin.aborted});
  } catch (const std::exception&) {
    if (!registrar_.has_news()) greeting.with_complaint(current_error()).send(registrar_);
    throw;
  }
}

void Admission::check() const {
  watchdog_->check_meeting();
  applicant_.origin.check_parent();
  if (!registrar_.has_news()) return;

  // The registrar also hangs up when its work is done, or when the board has a better story.
  const Board& board = watchdog_->board();
  if (board.refusal().read()) return;
  std::vector<Engagement> missing;
  for (int rank = 0; rank < board.size(); ++rank) {
    const Seat& seat = board.seat(rank);
    if (died_unexplained(seat) || is_out(seat)) return;
    if (seat.standing.load().presence == Presence::vacant) missing.push_back({rank, {}, 1});
  }
  if (missing.empty()) return;
  fail(ErrorCode::remote, "{} ended before {} had joined", registrar_.peer(), name_ranks(missing));
}

std::uint64_t calling_thread() {
  thread_local const std::uint64_t number = random_token()[0];
  return number + fork_generation() * static_cast<std::uint64_t>(getpid());
}

void renounce(const JobId& id, int rank, std::uint64_t caller, const Error& error) noexcept try {
  const Greeting greeting = Greeting::to(id, rank, 0, caller).with_complaint(error);
  const Vigil vigil = [deadline = Deadline(kComplaintSeconds)] {
    if (deadline.passed()) fail(ErrorCode::remote, "the registrar is too busy");
  };
  const auto complain = [&] {
    if (const Descriptor socket = dial(registrar_socket(id), vigil))
      send(socket.get(), &greeting, sizeof greeting, MSG_NOSIGNAL);
  };
  try {
    complain();
  } catch (const Error& obstacle) {
    if (obstacle.code() == ErrorCode::system) with_spare_descriptors(complain);
  }
} catch (const std::exception&) {
  return;  // The other ranks then wait for their timeout.
}

}  // namespace riser
