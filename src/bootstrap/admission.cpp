#include "bootstrap/admission.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/threads.hpp"
#include "watch/watchdog.hpp"

namespace riser {
namespace {

using namespace std::chrono_literals;

/// A caller that has failed should not wait long to say so.
constexpr double kComplaintSeconds = 1;
/// A start that is aborted at once still has this long to reach a registrar, which tells the rest.
constexpr double kAbortedCallSeconds = 0.5;
/// A connection may close a little before the board or the registrar says why.
constexpr double kExplanationSeconds = 5;

std::string registrar_name(const JobId& id, const Origin& origin) {
  return id.has_creator() ? "the process that made the unique id" : origin.first_rank;
}

[[noreturn]] void fail_as_orphaned(const JobId& id) {
  fail(ErrorCode::remote,
       "the unique id is stale: process {}, which made it and is usually rank 0, has ended",
       id.creator);
}

/// For an id whose maker is not on this node.
[[noreturn]] void fail_as_unanswered(const JobId& id, const tcp::Unanswered& outcome) {
  if (outcome.refused) {
    fail(ErrorCode::remote,
         "the unique id is stale: it has already started a communicator, or process {}, which made "
         "it on another node, has ended ({})",
         id.creator, outcome.what());
  }
  fail(ErrorCode::remote,
       "cannot reach process {}, which made the unique id on another node and is usually rank "
       "0: {}. Check the firewall, and NCCL_SOCKET_IFNAME there",
       id.creator, outcome.what());
}

tcp::Socket call_over_network(const JobId& id, const Vigil& vigil) {
  return call(with_port(id.addresses, id.port), registrar_extension(id), id.join_secret, 0, vigil);
}

}  // namespace

Admission::Admission(JobId id, const Applicant& applicant)
    : id_(std::move(id)),
      applicant_(applicant),
      timeout_(applicant.timeout_seconds),
      quiet_(first_warning_seconds(applicant.timeout_seconds)),
      awaited_(registrar_name(id_, applicant.origin)) {
  if (!id_.has_creator() && applicant.rank == 0) host_registrar();
  call_registrar();
  awaited_ = registrar_.peer();
  if (at_home_) {
    enter_at_home();
  } else {
    registrar_.send(greeting().for_network());
  }
}

Greeting Admission::greeting() const {
  return Greeting::to(id_, applicant_.rank, applicant_.size, applicant_.origin.caller);
}

void Admission::host_registrar() {
  id_.node = this_node();
  Registrar& registrar = hosted_.emplace(id_);
  if (const auto& announce = applicant_.origin.announce_port) {
    announce(registrar.listen(0));
  } else if (id_.port != 0 && !id_.addresses.empty()) {
    try {
      registrar.listen(id_.port, id_.addresses);
    } catch (const Error& error) {
      log(LogLevel::warn, "only ranks on the node of rank 0 can join: {}", error.what());
    }
  }
}

void Admission::call_registrar() {
  const Vigil vigil = [this] { keep_waiting(); };
  const Vigil lenient_vigil = [&, grace = Deadline(kAbortedCallSeconds)] {
    if (grace.passed() || !applicant_.origin.aborted.stop_requested()) keep_waiting();
  };
  for (std::chrono::microseconds pause = 100us;; pause = std::min(2 * pause, 20'000us)) {
    PrivateDescriptor socket(dial(registrar_socket(id_), vigil));
    at_home_ = static_cast<bool>(socket);
    if (!socket) socket = try_network(lenient_vigil);
    if (socket) {
      registrar_ = Connection(std::move(socket), registrar_name(id_, applicant_.origin), vigil);
      return;
    }
    lenient_vigil();
    std::this_thread::sleep_for(pause);
  }
}

/// Empty if rank 0 is to run the registrar, and may yet do so.
tcp::Socket Admission::try_network(const Vigil& vigil) {
  const bool made_here = id_.node == this_node();
  if (made_here && id_.has_creator()) fail_as_orphaned(id_);
  if (applicant_.origin.find_port) id_.port = applicant_.origin.find_port();
  if (made_here || id_.port == 0 || id_.addresses.empty()) {
    if (!id_.has_creator()) return {};
    fail(ErrorCode::invalid_usage,
         "the unique id was made on another node or in another network namespace, by a process "
         "that has no network: see NCCL_SOCKET_IFNAME there, and its log with NCCL_DEBUG=INFO");
  }
  // Rank 0 opens its local socket first, so that tells for certain whether it is on this node.
  const auto require_elsewhere = [&] {
    if (!id_.has_creator() && is_listening(registrar_socket(id_))) throw tcp::Unanswered("", true);
  };
  try {
    tcp::Socket socket = call_over_network(id_, [&] {
      vigil();
      require_elsewhere();
    });
    require_elsewhere();
    return socket;
  } catch (const tcp::Unanswered& outcome) {
    if (id_.has_creator()) fail_as_unanswered(id_, outcome);
    awaited_ = formatted("{} ({})", registrar_name(id_, applicant_.origin), outcome.what());
    return {};
  }
}

void Admission::enter_at_home() try {
  greeting().send(registrar_);
  receive_answer(registrar_, id_);
  try {
    take_seat(SharedBoard(registrar_.receive_descriptor()));
  } catch (const std::exception&) {
    complain(current_error());
    throw;
  }
} catch (const HungUp&) {
  if (id_.has_creator()) {
    // Tells a registrar that has died from one that has forgotten the id.
    if (!dial(registrar_socket(id_), [this] { keep_waiting(); })) fail_as_orphaned(id_);
    fail(ErrorCode::invalid_usage, "the unique id is stale: it has already started a communicator");
  }
  applicant_.origin.check_parent();
  fail(ErrorCode::remote, "rank 0 has failed, or has started without this rank {}",
       applicant_.rank);
}

void Admission::take_seat(SharedBoard board) {
  if (board->size() != applicant_.size) fail(ErrorCode::internal, "the board has the wrong size");
  watchdog_ = std::make_shared<Watchdog>(
      std::move(board),
      Watchdog::Options{applicant_.rank, applicant_.timeout_seconds, applicant_.origin.name,
                        applicant_.device, applicant_.origin.aborted});
}

/// For a rank whose board, if it has one, does not show the whole job.
void Admission::keep_waiting() {
  if (quiet_.passed()) {
    log(LogLevel::warn, "rank {} is still waiting after {} s in initialisation for {}",
        applicant_.rank, quiet_.seconds(), awaited_);
    quiet_.extend_to(next_warning_seconds(quiet_.seconds()));
  }
  if (applicant_.origin.aborted.stop_requested())
    fail(ErrorCode::remote, "rank {} aborted the communicator", applicant_.rank);
  applicant_.origin.check_parent();
  if (timeout_.passed()) {
    fail(ErrorCode::remote, "rank {} waited {} s (RISER_TIMEOUT) in initialisation for {}",
         applicant_.rank, timeout_.seconds(), awaited_);
  }
}

void Admission::check() {
  try {
    while (!hung_up_ && registrar_.has_news()) hear(registrar_.receive());
  } catch (const HungUp&) {
    hung_up_ = true;
  }
  if (!at_home_ && !has_last_roster()) keep_waiting();
  if (watchdog_) watchdog_->check_meeting();
  applicant_.origin.check_parent();
  if (hung_up_) return explain_hang_up();
  try {
    pulse_.require(registrar_.socket());
  } catch (const Error& error) {
    fail(ErrorCode::remote, "{}, which is usually rank 0, cannot be reached: {}", registrar_.peer(),
         error.what());
  }
}

void Admission::hear(const std::string& message) {
  LetterReader letter(message);
  const auto topic = letter.take<Topic>();
  if (topic == Topic::roster) {
    salt_ = letter.take<std::uint64_t>();
    roster_ = Roster::read(letter, applicant_.size);
    ++rosters_;
  } else if (topic == Topic::missing) {
    awaited_ = letter.take_text();
  } else if (const auto cause = topic == Topic::failure ? letter.take_error() : std::nullopt) {
    hung_up_ = true;
    throw Error(*cause);
  } else {
    LetterReader::refuse();
  }
}

/// The registrar also hangs up when its work is done, or when the board has a better story.
void Admission::explain_hang_up() const {
  std::string missing = awaited_ != registrar_.peer() ? awaited_ : "all ranks";
  if (at_home_) {
    const Board& board = watchdog_->board();
    if (board.refusal().read()) return;
    std::vector<Engagement> vacant;
    for (int rank = 0; rank < board.size(); ++rank) {
      const Seat& seat = board.seat(rank);
      if (died_unexplained(seat) || is_out(seat)) return;
      if (seat.standing.load().presence == Presence::vacant) vacant.push_back({rank, {}, 1});
    }
    missing = vacant.empty() ? "all ranks" : name_ranks(vacant);
  }
  if (!has_last_roster())
    fail(ErrorCode::remote, "{} ended before {} had joined", registrar_.peer(), missing);
}

pollfd Admission::watched() const { return {hung_up_ ? -1 : registrar_.socket().get(), POLLIN, 0}; }

void Admission::await_roster() {
  for (check(); !has_roster(); check()) {
    pollfd wanted = watched();
    poll(&wanted, 1, kPollMilliseconds);
  }
}

void Admission::send_contact(const Contact& contact) {
  LetterWriter letter;
  letter.put(Topic::contact);
  contact.write(letter);
  ++rosters_due_;
  registrar_.send(letter.bytes());
}

void Admission::complain(const Error& error) const try {
  LetterWriter letter;
  letter.put(Topic::failure);
  letter.put_error(as_seen_by_others(error));
  registrar_.send(letter.bytes());
} catch (const HungUp&) {
  return;  // It has ended, or has a cause already.
}

void Admission::give_up() {
  Error cause = current_error();
  try {
    throw;
  } catch (const HungUp&) {
    try {
      for (const Deadline deadline(kExplanationSeconds); !deadline.passed(); check())
        std::this_thread::sleep_for(5ms);
    } catch (const std::exception&) {
      cause = current_error();
    }
  } catch (const std::exception&) {
    cause = current_error();
  }
  if (watchdog_) watchdog_->fail(cause);
  if (!at_home_ && !hung_up_) complain(cause);
  throw Error(watchdog_ ? watchdog_->failure().value() : cause);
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
    if (const Descriptor socket = dial(registrar_socket(id), vigil)) {
      send(socket.get(), &greeting, sizeof greeting, MSG_NOSIGNAL);
    } else if (id.port != 0 && id.node != this_node() && error.code() != ErrorCode::remote) {
      // A remote error has come from the registrar, or from failing to reach it.
      Connection(call_over_network(id, vigil), "the registrar", vigil).send(greeting.for_network());
    }
  };
  try {
    complain();
  } catch (const Error& obstacle) {
    if (obstacle.code() == ErrorCode::system) with_spare_descriptors(complain);
  }
} catch (const std::exception&) {
  return;  // The other ranks then take it for late.
}

}  // namespace riser
