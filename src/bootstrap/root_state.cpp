#include "bootstrap/root_state.hpp"

#include "base/error.hpp"
#include "base/vocabulary.hpp"
#include "status/diagnosis.hpp"
#include "status/liveness.hpp"

namespace riser {
namespace {

Error death_of(int rank) {
  return {ErrorCode::remote, formatted("rank {} died during initialisation", rank)};
}

}  // namespace

void RootState::handle_hello(Connection client, const Hello& hello) {
  if (record_join_error(hello)) return;
  try {
    prepare_to_admit(client, hello);
  } catch (const std::exception&) {
    refuse(current_error());
    return client.post(failure_message(failure_.value()));
  }
  admit(std::move(client), hello);
}

std::optional<Error> RootState::validate(const Hello& hello, bool is_local) const {
  const auto misuse = [](const std::string& text) { return Error(ErrorCode::invalid_usage, text); };
  const int rank = hello.rank;
  if (hello.version != library_version()) {
    return misuse(formatted("rank {} uses Riser {}, but the unique id was made by Riser {}", rank,
                            hello.version, library_version()));
  }
  if (hello.foreign_serial != 0 && hello.foreign_serial != id_.serial) {
    return misuse(
        formatted("rank {} was given another unique id than rank 0, but with NCCL_COMM_ID set, "
                  "only one communicator at a time can start",
                  rank));
  }
  if (rank < 0 || rank >= hello.size || hello.size > kMaxRanks)
    return misuse(formatted("a caller claims to be rank {} of {}", rank, hello.size));
  if (!admitted_.empty() && hello.size != (*table_)->size()) {
    return misuse(formatted("rank {} expects {} ranks, but rank {} expects {}", rank, hello.size,
                            admitted_.begin()->first, (*table_)->size()));
  }
  if (admitted_.contains(rank))
    return misuse(formatted("two callers with one unique id both claim to be rank {}", rank));
  if (!is_local && (hello.node == 0 || hello.node == this_node())) {
    return misuse(formatted(
        "rank {} is on the node that admits the ranks, but did not find its local socket: "
        "with NCCL_COMM_ID, the ranks there need one user, and equal values of it and of "
        "NCCL_SOCKET_IFNAME",
        rank));
  }
  return std::nullopt;
}

bool RootState::record_join_error(const Hello& hello) {
  if (!hello.join_error) return false;
  if (!failure_ && join_errors_.size() < kMaxRanks)
    join_errors_.push_back({hello, Deadline(timeouts::kSecondTry)});
  return true;
}

void RootState::prepare_to_admit(const Connection& client, const Hello& hello) {
  if (const auto error = failure_ ? failure_ : validate(hello, !client.peer())) throw Error(*error);
  if (!table_) {
    table_ = SharedStatusTable::create(hello.size);
    for (JoinError& join_error : join_errors_) join_error.grace = Deadline(timeouts::kSecondTry);
  }
  if (!client.peer()) return client.post(encode(MessageType::table), duplicate(table_->file()));
  add_remote_rank((*table_)->status(hello.rank), hello.address.process, client.peer()->host());
  involves_network_ = true;
}

void RootState::admit(Connection client, const Hello& hello) {
  std::erase_if(join_errors_, [&](const JoinError& join_error) {
    return join_error.hello.caller == hello.caller || join_error.hello.rank == hello.rank;
  });
  const std::uint64_t node = client.peer() ? hello.node : 0;
  admitted_.emplace(hello.rank, AdmittedRank{std::move(client), node, hello.address});
  if (std::ssize(admitted_) < hello.size) return;
  std::map<std::uint64_t, int> numbers;
  for (const auto& [rank, admitted] : admitted_)
    directory_.add(numbers.try_emplace(admitted.node, numbers.size()).first->second,
                   admitted.address);
  send_directory();
}

void RootState::send_directory() {
  MessageWriter message;
  message.put(MessageType::directory);
  message.put(salt_);
  directory_.write(message);
  for (const auto& [rank, admitted] : admitted_) admitted.connection.post(message.bytes());
}

std::optional<Error> RootState::receive_from(int rank, AdmittedRank& admitted) try {
  const Connection::Stage stage = admitted.connection.stage();
  while (const std::optional<Message> received = admitted.connection.take()) {
    MessageReader message(received->bytes);
    const auto type = message.take<MessageType>();
    if (type == MessageType::failure) {
      if (const auto cause = message.take_error()) return cannot_join(rank, *cause);
    }
    if (type != MessageType::contact || directory_.size() == 0 || admitted.has_contact)
      MessageReader::refuse();
    directory_.set_contact(rank, Contact::read(message));
    admitted.has_contact = true;
    if (++contacts_ == directory_.size()) send_directory();
  }
  if (stage == Connection::Stage::silent) {
    fail(ErrorCode::remote, "its node, {}, is down, or the link to it is cut",
         (*table_)->status(rank).address.get());
  }
  const bool remote = admitted.node != 0;
  // One that has not answered the rank directory shows as frozen.
  if (remote && (directory_.size() == 0 || admitted.has_contact))
    (*table_)->status(rank).heartbeat = node_time();
  admitted.connection.require_sound();
  if (stage != Connection::Stage::open && (remote || is_vacant(rank))) return death_of(rank);
  return std::nullopt;
} catch (const Error& error) {
  return cannot_join(rank, error);
}

bool RootState::review() {
  if (!table_) return false;
  const StatusTable& table = **table_;
  // Troubles are gathered before the statuses are counted: once all are taken, a rank may leave.
  std::optional<Error> known_to_ranks;
  std::optional<Error> new_error;
  for (auto& [rank, admitted] : admitted_) {
    if (died_unexplained(table.status(rank))) known_to_ranks = death_of(rank);
    if (auto reason = reason_for_absence(table, rank)) known_to_ranks = std::move(reason);
    if (auto trouble = receive_from(rank, admitted); trouble && !new_error)
      new_error = std::move(trouble);
  }
  // With the last rank directory on its way, the ranks find troubles themselves.
  if (is_complete()) return true;

  for (const JoinError& join_error : join_errors_) {
    const Error error = cannot_join(join_error.hello.rank, *join_error.hello.join_error);
    if (!new_error && (error.code() != ErrorCode::invalid_usage || join_error.grace.passed()))
      new_error = error;
  }
  if (known_to_ranks) {
    close(*known_to_ranks);
  } else if (new_error) {
    refuse(*new_error);
  } else if (involves_network_ && seconds_since(missing_sent_at_) > timeouts::kSendMissing) {
    send_missing();
  }
  return false;
}

/// For the warnings and timeouts of ranks that cannot see the status table.
void RootState::send_missing() {
  missing_sent_at_ = node_time();
  std::vector<OpId> missing;
  for (int rank = 0; rank < (*table_)->size(); ++rank) {
    if (directory_.size() == 0 ? !admitted_.contains(rank) : !admitted_.at(rank).has_contact)
      missing.push_back({rank, {}, 1});
  }
  const std::string names = name_ranks(missing);
  MessageWriter message;
  message.put(MessageType::missing);
  message.put_text(names);
  for (auto& [rank, admitted] : admitted_) {
    if (admitted.node == 0 || std::exchange(admitted.sent_missing, names) == names) continue;
    admitted.connection.post(message.bytes());
  }
}

bool RootState::is_vacant(int rank) const {
  return (*table_)->status(rank).state.load().presence == Presence::vacant;
}

bool RootState::is_complete() const {
  if (directory_.size() == 0) return false;
  if (involves_network_) return contacts_ == directory_.size();
  return std::ranges::none_of(admitted_, [&](const auto& entry) { return is_vacant(entry.first); });
}

void RootState::refuse(const Error& error) {
  if (table_) (*table_)->refusal().post(error);
  close(error);
}

void RootState::close(const Error& cause) {
  if (!failure_) failure_.emplace(cause.code(), cause.what());
  for (auto& [rank, admitted] : admitted_) {
    if (admitted.node != 0) admitted.connection.post(failure_message(*failure_));
  }
  table_.reset();
  admitted_.clear();
  directory_ = {};
  join_errors_ = {};
}

}  // namespace riser
