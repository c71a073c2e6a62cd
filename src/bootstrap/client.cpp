#include "bootstrap/client.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/threads.hpp"
#include "ras/watchdog.hpp"

namespace riser {
namespace {

using namespace std::chrono_literals;

/// A caller that has failed should not wait long to say so.
constexpr double kJoinErrorSeconds = 1;
/// A start that is aborted at once has this long to reach the root, which tells the rest.
constexpr double kAbortedConnectSeconds = 0.5;
/// A connection may close a little before the status table or the bootstrap root says why.
constexpr double kExplanationSeconds = 5;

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

tcp::Socket connect_over_network(const JobId& id, const AbortCheck& abort_check) {
  return connect_tcp(with_port(id.addresses, id.port), root_service_id(id), id.join_secret, 0,
                     abort_check);
}

}  // namespace

BootstrapClient::BootstrapClient(JobId id, const JoinRequest& join_request)
    : id_(std::move(id)),
      join_request_(join_request),
      timeout_(join_request.timeout_seconds),
      next_warning_(first_warning_seconds(join_request.timeout_seconds)),
      awaited_(root_name(id_, join_request.origin)) {
  if (!id_.has_creator() && join_request.rank == 0) host_root();
  connect_to_root();
  awaited_ = root_.peer();
  if (on_root_node_) {
    join_on_root_node();
  } else {
    root_.send(hello().for_network());
  }
}

Hello BootstrapClient::hello() const {
  return Hello::to(id_, join_request_.rank, join_request_.size, join_request_.origin.caller);
}

void BootstrapClient::host_root() {
  id_.node = this_node();
  BootstrapRoot& root = hosted_.emplace(id_);
  if (const auto& announce = join_request_.origin.announce_port) {
    announce(root.listen(0));
  } else if (id_.port != 0 && !id_.addresses.empty()) {
    try {
      root.listen(id_.port, id_.addresses);
    } catch (const Error& error) {
      log(LogLevel::warn, "only ranks on the node of rank 0 can join: {}", error.what());
    }
  }
}

void BootstrapClient::connect_to_root() {
  const AbortCheck abort_check = [this] { keep_waiting(); };
  const AbortCheck lenient_abort_check = [&, grace = Deadline(kAbortedConnectSeconds)] {
    if (grace.passed() || !join_request_.origin.aborted.stop_requested()) keep_waiting();
  };
  for (std::chrono::microseconds pause = 100us;; pause = std::min(2 * pause, 20'000us)) {
    PrivateDescriptor socket(connect_unix(root_socket(id_), abort_check));
    on_root_node_ = static_cast<bool>(socket);
    if (!socket) socket = try_network(lenient_abort_check);
    if (socket) {
      root_ = Connection(std::move(socket), root_name(id_, join_request_.origin), abort_check);
      return;
    }
    lenient_abort_check();
    std::this_thread::sleep_for(pause);
  }
}

/// Empty if rank 0 is to run the bootstrap root, and may yet do so.
tcp::Socket BootstrapClient::try_network(const AbortCheck& abort_check) {
  const bool made_here = id_.node == this_node();
  if (made_here && id_.has_creator()) fail_as_orphaned(id_);
  if (join_request_.origin.find_port) id_.port = join_request_.origin.find_port();
  if (made_here || id_.port == 0 || id_.addresses.empty()) {
    if (!id_.has_creator()) return {};
    fail(ErrorCode::invalid_usage,
         "the unique id was made on another node or in another network namespace, by a process "
         "that has no network: see NCCL_SOCKET_IFNAME there, and its log with NCCL_DEBUG=INFO");
  }
  // Rank 0 opens its local socket first, so that tells for certain whether it is on this node.
  const auto require_elsewhere = [&] {
    if (!id_.has_creator() && is_listening(root_socket(id_))) throw tcp::ConnectError("", true);
  };
  try {
    tcp::Socket socket = connect_over_network(id_, [&] {
      abort_check();
      require_elsewhere();
    });
    require_elsewhere();
    return socket;
  } catch (const tcp::ConnectError& outcome) {
    if (id_.has_creator()) fail_to_connect(id_, outcome);
    awaited_ = formatted("{} ({})", root_name(id_, join_request_.origin), outcome.what());
    return {};
  }
}

void BootstrapClient::join_on_root_node() try {
  hello().send(root_);
  receive_answer(root_, id_);
  try {
    attach(SharedStatusTable(root_.receive_descriptor()));
  } catch (const std::exception&) {
    send_join_error(current_error());
    throw;
  }
} catch (const HungUp&) {
  if (id_.has_creator()) {
    // Tells a bootstrap root that has died from one that has forgotten the id.
    if (!connect_unix(root_socket(id_), [this] { keep_waiting(); })) fail_as_orphaned(id_);
    fail(ErrorCode::invalid_usage, "the unique id is stale: it has already started a communicator");
  }
  join_request_.origin.check_parent();
  fail(ErrorCode::remote, "rank 0 has failed, or has started without this rank {}",
       join_request_.rank);
}

void BootstrapClient::attach(SharedStatusTable table) {
  if (table->size() != join_request_.size)
    fail(ErrorCode::internal, "the status table has the wrong size");
  watchdog_ = std::make_shared<Watchdog>(
      std::move(table), Watchdog::Options{join_request_.rank, join_request_.timeout_seconds,
                                          join_request_.origin.name, join_request_.device,
                                          join_request_.origin.aborted});
}

/// For a rank whose status table, if it has one, does not show the whole job.
void BootstrapClient::keep_waiting() {
  if (next_warning_.passed()) {
    log(LogLevel::warn, "rank {} is still waiting after {} s in initialisation for {}",
        join_request_.rank, next_warning_.seconds(), awaited_);
    next_warning_.extend_to(next_warning_seconds(next_warning_.seconds()));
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
  try {
    while (!hung_up_ && root_.is_readable()) handle_message(root_.receive());
  } catch (const HungUp&) {
    hung_up_ = true;
  }
  if (!on_root_node_ && !has_last_directory()) keep_waiting();
  if (watchdog_) watchdog_->check_barrier();
  join_request_.origin.check_parent();
  if (hung_up_) return explain_hang_up();
  try {
    keep_alive_.require(root_.socket());
  } catch (const Error& error) {
    fail(ErrorCode::remote, "{}, which is usually rank 0, cannot be reached: {}", root_.peer(),
         error.what());
  }
}

void BootstrapClient::handle_message(const std::string& bytes) {
  MessageReader message(bytes);
  const auto type = message.take<MessageType>();
  if (type == MessageType::directory) {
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
    const StatusTable& table = watchdog_->table();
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

pollfd BootstrapClient::watched() const {
  return {hung_up_ ? -1 : root_.socket().get(), POLLIN, 0};
}

void BootstrapClient::await_directory() {
  for (check(); !has_directory(); check()) {
    pollfd wanted = watched();
    poll(&wanted, 1, kPollMilliseconds);
  }
}

void BootstrapClient::send_contact(const Contact& contact) {
  MessageWriter message;
  message.put(MessageType::contact);
  contact.write(message);
  ++directories_due_;
  root_.send(message.bytes());
}

void BootstrapClient::send_join_error(const Error& error) const try {
  MessageWriter message;
  message.put(MessageType::failure);
  message.put_error(as_seen_by_others(error));
  root_.send(message.bytes());
} catch (const HungUp&) {
  return;  // It has ended, or has a cause already.
}

void BootstrapClient::give_up() {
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
  if (!on_root_node_ && !hung_up_) send_join_error(cause);
  throw Error(watchdog_ ? watchdog_->failure().value() : cause);
}

std::uint64_t calling_thread() {
  thread_local const std::uint64_t number = random_token()[0];
  return number + fork_generation() * static_cast<std::uint64_t>(getpid());
}

void cancel_join(const JobId& id, int rank, std::uint64_t caller, const Error& error) noexcept try {
  const Hello hello = Hello::to(id, rank, 0, caller).with_join_error(error);
  const AbortCheck abort_check = [deadline = Deadline(kJoinErrorSeconds)] {
    if (deadline.passed()) fail(ErrorCode::remote, "the bootstrap root is too busy");
  };
  const auto send_join_error = [&] {
    if (const Descriptor socket = connect_unix(root_socket(id), abort_check)) {
      send(socket.get(), &hello, sizeof hello, MSG_NOSIGNAL);
    } else if (id.port != 0 && id.node != this_node() && error.code() != ErrorCode::remote) {
      // A remote error has come from the bootstrap root, or from failing to reach it.
      Connection(connect_over_network(id, abort_check), "the bootstrap root", abort_check)
          .send(hello.for_network());
    }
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
