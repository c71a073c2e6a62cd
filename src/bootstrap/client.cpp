#include "bootstrap/client.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/threads.hpp"
#include "socket/unix.hpp"
#include "status/diagnosis.hpp"
#include "status/liveness.hpp"

namespace riser {
namespace {

using namespace std::chrono_literals;

/// A rank 0 that is late may be so for hours.
constexpr auto kLongestConnectPause = 20ms;

std::string root_name(const JobId& id, const Origin& origin) {
  return id.has_creator() ? "the process that made the unique id" : origin.first_rank;
}

[[noreturn]] void fail_as_orphaned(const JobId& id) {
  fail(ErrorCode::remote,
       "the unique id is stale: process {}, which made it and is usually rank 0, has ended",
       id.creator);
}

/// For an id whose maker is not on this node.
[[noreturn]] void fail_to_connect(const JobId& id, const tcp::ConnectError& outcome) {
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

}  // namespace

BootstrapClient::BootstrapClient(JobId id, const JoinRequest& join_request,
                                 const RankAddress& address, Attach attach)
    : id_(std::move(id)),
      join_request_(join_request),
      hello_{.rank = join_request.rank,
             .size = join_request.size,
             .caller = join_request.origin.caller,
             .address = address},
      attach_(std::move(attach)),
      timeout_(join_request.timeout_seconds),
      next_warning_(timeouts::first_warning(join_request.timeout_seconds)),
      awaited_(root_name(id_, join_request.origin)) {
  if (!id_.has_creator() && join_request.rank == 0) host_root();
  connect_to_root();
  awaited_ = root_.peer();
  if (on_root_node_) {
    await_table();
  } else {
    root_.send(hello_.write(id_, false));
  }
}

void BootstrapClient::host_root() {
  id_.node = this_node();
  BootstrapRoot& root = hosted_.emplace();
  root.host(id_);
  if (const auto& announce = join_request_.origin.announce_port) {
    const std::shared_ptr<Listening> port = Listening::at_own_port();
    root.open_at(id_, port);
    return announce(port->port());
  }
  if (id_.port == 0 || id_.addresses.empty()) return;
  try {
    root.open_at(id_, std::make_shared<Listening>(id_.addresses, id_.port));
  } catch (const Error& error) {
    log(LogLevel::warn, "only ranks on the node of rank 0 can join: {}", error.what());
  }
}

void BootstrapClient::connect_to_root() {
  const AbortCheck lenient_abort_check = [&, grace = Deadline(timeouts::kAbortedConnect)] {
    if (grace.passed() || !join_request_.origin.aborted.stop_requested()) keep_waiting();
  };
  const auto is_connected = [&] {
    on_root_node_ = try_this_node(lenient_abort_check);
    if (on_root_node_ || try_network(lenient_abort_check)) return true;
    lenient_abort_check();
    return false;
  };
  poll_until(0, is_connected, kLongestConnectPause);
  root_.set_abort_check([this] { keep_waiting(); });
}

bool BootstrapClient::try_this_node(const AbortCheck& abort_check) try {
  root_ = {Connection(root_of(id_, true), hello_.write(id_, true)),
           root_name(id_, join_request_.origin), abort_check};
  root_.await_opening();
  return true;
} catch (const tcp::ConnectError& outcome) {
  if (root_.connection().stage() == Connection::Stage::absent) return false;
  if (outcome.code() == ErrorCode::system) throw Error(outcome.code(), outcome.what());
  fail_as_unknown();
}

bool BootstrapClient::try_network(const AbortCheck& abort_check) {
  const bool made_here = id_.node == this_node();
  if (made_here && id_.has_creator()) fail_as_orphaned(id_);
  if (join_request_.origin.find_port) id_.port = join_request_.origin.find_port();
  if (made_here || id_.port == 0 || id_.addresses.empty()) {
    if (!id_.has_creator()) return false;
    fail(ErrorCode::invalid_usage,
         "the unique id was made on another node or in another network namespace, by a process "
         "that has no network: see NCCL_SOCKET_IFNAME there, and its log with NCCL_DEBUG=INFO");
  }
  // Rank 0 opens its local socket first, so that tells for certain whether it is on this node.
  const auto require_elsewhere = [&] {
    if (!id_.has_creator() && is_listening(id_.root)) throw tcp::ConnectError("", true);
  };
  try {
    root_ = {Connection(root_of(id_, false)), root_name(id_, join_request_.origin), [&] {
               abort_check();
               require_elsewhere();
             }};
    root_.await_opening();
    require_elsewhere();
    return true;
  } catch (const tcp::ConnectError& outcome) {
    if (id_.has_creator()) fail_to_connect(id_, outcome);
    awaited_ = formatted("{} ({})", root_name(id_, join_request_.origin), outcome.what());
    return false;
  }
}

void BootstrapClient::await_table() try {
  while (!table_) handle_message(root_.receive());
} catch (const HungUp&) {
  fail_as_unknown();
} catch (const std::exception&) {
  if (!hung_up_) send_join_error(current_error());
  throw;
}

/// For a bootstrap root on this node that has refused the id, or hung up.
void BootstrapClient::fail_as_unknown() const {
  if (id_.has_creator()) {
    // Tells one that has died from one that has forgotten the id.
    if (!is_listening(id_.root)) fail_as_orphaned(id_);
    fail(ErrorCode::invalid_usage, "the unique id is stale: it has already started a communicator");
  }
  join_request_.origin.check_parent();
  fail(ErrorCode::remote, "rank 0 has failed, or has started without this rank {}",
       join_request_.rank);
}

void BootstrapClient::attach(SharedStatusTable table) {
  if (table->size() != join_request_.size)
    fail(ErrorCode::internal, "the status table has the wrong size");
  const StatusTable view = *table;
  hooks_ = attach_(std::move(table));
  table_ = view;
}

/// For a rank whose status table, if it has one, does not show the whole job.
void BootstrapClient::keep_waiting() {
  if (next_warning_.passed()) {
    log(LogLevel::warn, "rank {} is still waiting after {} s in initialisation for {}",
        join_request_.rank, next_warning_.seconds(), awaited_);
    next_warning_.extend_to(timeouts::next_warning(next_warning_.seconds()));
  }
  if (join_request_.origin.aborted.stop_requested())
    fail(ErrorCode::remote, "rank {} aborted the communicator", join_request_.rank);
  join_request_.origin.check_parent();
  if (timeout_.passed()) {
    fail(ErrorCode::remote, "rank {} waited {} s (RISER_TIMEOUT) in initialisation for {}",
         join_request_.rank, timeout_.seconds(), awaited_);
  }
}

void BootstrapClient::check() {
  const Connection& root = root_.connection();
  const Connection::Stage stage = root.stage();
  while (std::optional<Message> message = hung_up_ ? std::nullopt : root.take())
    handle_message(std::move(*message));
  hung_up_ = hung_up_ || stage != Connection::Stage::open;
  if (!on_root_node_ && !has_last_directory()) keep_waiting();
  if (table_) hooks_.check();
  join_request_.origin.check_parent();
  root.require_sound();
  if (stage == Connection::Stage::silent) {
    fail(ErrorCode::remote,
         "{}, which is usually rank 0, cannot be reached: its node, {}, is down, or the link to it "
         "is cut",
         root_.peer(), root.peer().value_or(tcp::Address{}).host());
  }
  if (hung_up_) explain_hang_up();
}

void BootstrapClient::handle_message(Message received) {
  MessageReader message(received.bytes);
  const auto type = message.take<MessageType>();
  if (type == MessageType::table && !table_) {
    attach(SharedStatusTable(root_.descriptor_of(std::move(received))));
  } else if (type == MessageType::directory) {
    salt_ = message.take<std::uint64_t>();
    directory_ = RankDirectory::read(message, join_request_.size);
    ++directories_;
  } else if (type == MessageType::missing) {
    awaited_ = message.take_text();
  } else if (const auto cause =
                 type == MessageType::failure ? message.take_error() : std::nullopt) {
    hung_up_ = true;
    throw Error(*cause);
  } else {
    MessageReader::refuse();
  }
}

/// The root also hangs up when its work is done, or when the status table has the cause.
void BootstrapClient::explain_hang_up() const {
  std::string missing = awaited_ != root_.peer() ? awaited_ : "all ranks";
  if (on_root_node_) {
    const StatusTable& table = table_.value();
    if (table.refusal().read()) return;
    std::vector<OpId> vacant;
    for (int rank = 0; rank < table.size(); ++rank) {
      const RankStatus& status = table.status(rank);
      if (died_unexplained(status) || is_out(status)) return;
      if (status.state.load().presence == Presence::vacant) vacant.push_back({rank, {}, 1});
    }
    missing = vacant.empty() ? "all ranks" : name_ranks(vacant);
  }
  if (!has_last_directory())
    fail(ErrorCode::remote, "{} ended before {} had joined", root_.peer(), missing);
}

void BootstrapClient::await_directory() {
  for (check(); !has_directory(); check()) {
    // After a hang-up, only the status table can end the wait.
    if (root_.connection().wait(Connection::Event::received) && hung_up_)
      std::this_thread::sleep_for(2ms);
  }
}

void BootstrapClient::send_contact(const Contact& contact) {
  MessageWriter message;
  message.put(MessageType::contact);
  contact.write(message);
  ++directories_due_;
  root_.send(message.bytes());
}

void BootstrapClient::send_join_error(const Error& error) {
  // A root of its own ends with this call, perhaps before it has read a message.
  if (hosted_) return hosted_->refuse(id_, cannot_join(0, as_seen_by_others(error)));
  root_.connection().send(std::array{failure_message(error)});
}

Error BootstrapClient::give_up() {
  const Error cause = explained([this] { check(); });
  const Error first = table_ ? hooks_.abort(cause) : cause;
  if (!on_root_node_ && !hung_up_) send_join_error(cause);
  return first;
}

bool BootstrapClient::others_go_on() try {
  const Connection& root = root_.connection();
  for (const Deadline deadline(timeouts::kClose); !has_directory() && !deadline.passed();) {
    const bool has_ended = root.has_ended();
    if (std::optional<Message> message = root.take()) {
      handle_message(std::move(*message));
    } else if (has_ended) {
      break;
    } else {
      static_cast<void>(root.wait(Connection::Event::received));
    }
  }
  return has_last_directory();
} catch (const Error&) {
  return false;  // The bootstrap root has passed a failure on.
}

std::uint64_t calling_thread() {
  thread_local const std::uint64_t number = random_token()[0];
  return number + fork_generation() * static_cast<std::uint64_t>(getpid());
}

void cancel_join(const JobId& id, int rank, std::uint64_t caller, const Error& error) noexcept try {
  const Hello hello{.rank = rank, .caller = caller, .join_error = error};
  const AbortCheck abort_check = [deadline = Deadline(timeouts::kJoinError)] {
    if (deadline.passed()) fail(ErrorCode::remote, "the bootstrap root is too busy");
  };
  const auto send_join_error = [&] {
    if (send_once(root_of(id, true), hello.write(id, true), abort_check)) return;
    // A remote error has come from the bootstrap root, or from failing to reach it.
    if (id.port != 0 && id.node != this_node() && error.code() != ErrorCode::remote)
      send_once(root_of(id, false), hello.write(id, false), abort_check);
  };
  try {
    send_join_error();
  } catch (const Error& obstacle) {
    if (obstacle.code() == ErrorCode::system) with_spare_descriptors(send_join_error);
  }
} catch (const std::exception&) {
  return;  // The other ranks then take it for late.
}

}  // namespace riser
