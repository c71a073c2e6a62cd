#include "socket/multiplexer.hpp"

#include "socket/message.hpp"
#include "socket/unix.hpp"

namespace riser {
namespace {

using Stage = ConnectionState::Stage;
using tcp::handshake::Hello;

constexpr int kMostRefusals = 4096;

/// A frame is a connection's number, one of these, and then what that says.
enum class Kind : std::uint8_t {
  open,    ///< A Hello, and perhaps a first message.
  accept,  ///< An Answer.
  refuse,  ///< An error, or none if the service is unknown.
  message,
  close,
};

std::string frame_of(std::uint32_t number, Kind kind, std::string_view body = {}) {
  return encode(number, kind).append(body);
}

std::string refusal_of(std::uint32_t number, const std::optional<Error>& error) {
  MessageWriter body;
  body.put_error(error);
  return frame_of(number, Kind::refuse, body.bytes());
}

}  // namespace

void ConnectionState::end(Stage last, const std::optional<Error>& why) noexcept {
  stage = last;
  cause = why;
  multiplexer = nullptr;
  notify();
}

Multiplexer::Multiplexer(PrivateDescriptor socket, bool is_local, Admit admit)
    : socket_(std::move(socket)), admit_(std::move(admit)) {
  if (!is_local) peer_ = tcp::peer_address(socket_.socket());
  is_other_users_ = is_local && !is_own_user(socket_.socket());
}

bool Multiplexer::is_drained() const {
  return has_ended_ || (socket_.all_sent() && (is_local() || tcp::is_delivered(socket_.socket())));
}

std::string Multiplexer::opening(const Hello& hello, std::string_view first_message) {
  return frame_of(0, Kind::open, encode(hello).append(first_message));
}

Hello Multiplexer::turn_away(MessageSocket& socket, std::string_view opening, const Error& error) {
  MessageReader frame(opening);
  socket.post(refusal_of(frame.take<std::uint32_t>(), error));
  socket.send();
  if (frame.take<Kind>() != Kind::open) MessageReader::refuse();
  return frame.take<Hello>();
}

void Multiplexer::open(const Shared& connection) noexcept try {
  const Target& target = connection->target;
  if (is_other_users_ && tcp::is_public(target.secret)) {
    fail(ErrorCode::invalid_usage,
         "another user listens for this id, which has no secret, so its ranks must run as one");
  }
  connection->hello = tcp::handshake::make_hello(target.secret, target.service, target.client);
  connection->number = ++last_number_;
  connection->peer = peer_;
  connections_[connection->number] = connection;
  connection->multiplexer = this;
  has_been_used_ = true;
  socket_.post(frame_of(connection->number, Kind::open,
                        encode(connection->hello) + connection->first_message));
} catch (const std::exception&) {
  if (connection->multiplexer == this) connections_.erase(connection->number);
  connection->end(Stage::failed, current_error());
}

std::uint64_t Multiplexer::post(const ConnectionState& connection, std::string_view message,
                                Descriptor descriptor) {
  return socket_.post(frame_of(connection.number, Kind::message, message), std::move(descriptor));
}

void Multiplexer::close(ConnectionState& connection) noexcept try {
  const std::uint32_t number = connection.number;
  connection.multiplexer = nullptr;
  connections_.erase(number);
  socket_.post(frame_of(number, Kind::close));
} catch (const std::exception&) {
  end(Stage::failed, current_error());  // The other end must not wait for it.
}

void Multiplexer::send() {
  const bool was_congested = socket_.is_congested();
  socket_.send();
  if (!was_congested && !socket_.is_congested()) return;
  for (const auto& [number, connection] : connections_) {
    if (connection->unsent == 0 || !socket_.has_sent(connection->unsent)) continue;
    connection->unsent = 0;
    connection->changed.notify_all();
  }
}

std::vector<Multiplexer::Shared> Multiplexer::receive() try {
  socket_.receive();
  while (std::optional<Message> frame = has_ended_ ? std::nullopt : socket_.take())
    handle(std::move(*frame));
  if (socket_.is_open()) {
    check_keep_alive();
    return {};
  }
  std::vector<Shared> unanswered;
  for (const auto& [number, connection] : connections_) {
    if (connection->stage != Stage::connecting) continue;
    if (is_local()) {
      connection->end(Stage::refused, Error(ErrorCode::remote, "it hung up"));
    } else {
      unanswered.push_back(connection);
    }
  }
  for (const Shared& connection : unanswered) connection->multiplexer = nullptr;
  end(socket_.state() == MessageSocket::State::silent ? Stage::silent : Stage::closed);
  return unanswered;
} catch (const std::exception&) {
  end(Stage::failed, current_error());
  return {};
}

void Multiplexer::check_keep_alive() try {
  if (!is_local()) keep_alive_.require(socket_.socket());
} catch (const Error& silence) {
  has_been_silent_ = true;
  for (const auto& [number, connection] : std::map(connections_)) {
    if (connection->outlasts_silence) continue;
    close(*connection);
    connection->end(connection->stage == Stage::open ? Stage::silent : Stage::unreachable,
                    Error(silence.code(), silence.what()));
  }
  has_ended_ = has_ended_ || is_unused();
}

void Multiplexer::handle(Message frame) {
  MessageReader reader(frame.bytes);
  const auto number = reader.take<std::uint32_t>();
  const auto kind = reader.take<Kind>();
  if (kind > Kind::close) MessageReader::refuse();
  if (kind == Kind::open) return handle_opening(number, reader.rest());
  const auto found = connections_.find(number);
  if (found == connections_.end()) return;  // This end has closed it.
  const Shared connection = found->second;
  const auto refuse = [&](const Error& why) {
    close(*connection);
    connection->end(Stage::refused, why);
  };
  const auto said = [&](std::string_view text) {
    return Error(ErrorCode::remote, formatted("{} {}", peer_ ? peer_->text() : "it", text));
  };
  if (connection->stage == Stage::open && kind == Kind::message) {
    frame.bytes.erase(0, frame.bytes.size() - reader.rest().size());
    connection->inbox.push_back(std::move(frame));
  } else if (connection->stage == Stage::open) {
    connections_.erase(found);
    connection->end(Stage::closed);
  } else if (kind == Kind::refuse) {
    refuse(reader.take_error().value_or(said("is another job or rank")));
  } else if (kind == Kind::accept && is_authentic(connection->target.secret, connection->hello,
                                                  reader.take<tcp::handshake::Answer>())) {
    connection->stage = Stage::open;
  } else {
    refuse(said("lacks the job's secret"));
  }
  connection->notify();
}

void Multiplexer::handle_opening(std::uint32_t number, std::string_view body) {
  if (!admit_ || connections_.contains(number)) MessageReader::refuse();
  MessageReader reader(body);
  const auto connection = std::make_shared<ConnectionState>();
  connection->hello = reader.take<Hello>();
  if (!reader.at_end()) connection->inbox.push_back({std::string(reader.rest())});
  connection->stage = Stage::open;
  connection->number = number;
  connection->peer = peer_;
  connections_[number] = connection;
  connection->multiplexer = this;
  if (const std::optional<tcp::Secret> secret = admit_(connection)) {
    has_been_used_ = true;
    socket_.post(frame_of(number, Kind::accept, encode(make_answer(*secret, connection->hello))));
  } else {
    connections_.erase(number);
    // A stranger who never reads must not pile up answers.
    if (!has_been_used_ && ++refusals_ > kMostRefusals) MessageReader::refuse();
    socket_.post(refusal_of(number, std::nullopt));
  }
}

void Multiplexer::end(Stage stage, const std::optional<Error>& cause) noexcept {
  has_ended_ = true;
  for (const auto& [number, connection] : connections_) {
    if (connection->multiplexer == this) connection->end(stage, cause);
  }
  connections_.clear();
}

}  // namespace riser
