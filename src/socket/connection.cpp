#include "socket/connection.hpp"

#include "socket/unix.hpp"

namespace riser {

Connection::Connection(Target target, std::string first_message, std::function<void()> wake,
                       double connect_seconds)
    : Connection(ControlPlane::get(), std::make_shared<ConnectionState>()) {
  state_->target = std::move(target);
  state_->first_message = std::move(first_message);
  state_->wake = std::move(wake);
  state_->connect_seconds = connect_seconds;
  const std::scoped_lock lock(plane_->mutex_);
  plane_->open(state_);
}

Connection& Connection::operator=(Connection&& other) noexcept {
  Connection replaced(std::move(other));
  plane_.swap(replaced.plane_);
  state_.swap(replaced.state_);
  return *this;
}

Connection::~Connection() {
  if (!state_) return;
  const std::scoped_lock lock(plane_->mutex_);
  state_->wake = nullptr;
  if (state_->multiplexer != nullptr) state_->multiplexer->close(*state_);
  state_->stage = Stage::closed;
  state_.reset();
  plane_->task_.wake();
}

Connection::Stage Connection::stage() const {
  const std::scoped_lock lock(plane_->mutex_);
  return state_->stage;
}

// The texts are copied, since ThreadSanitizer cannot follow how exceptions share theirs.

void Connection::require_sound() const {
  if (stage() == Stage::failed) throw Error(state_->cause->code(), state_->cause->what());
}

bool Connection::has_opened() const {
  const Stage now = stage();
  if (now < Stage::absent) return now != Stage::connecting;
  require_sound();
  throw tcp::ConnectError(state_->cause->what(), now != Stage::unreachable, false,
                          state_->cause->code());
}

void Connection::outlast_silence() const {
  const std::scoped_lock lock(plane_->mutex_);
  state_->outlasts_silence = true;
}

void Connection::post(std::string_view message, Descriptor descriptor) const {
  const std::scoped_lock lock(plane_->mutex_);
  if (state_->stage != Stage::open) return;
  state_->multiplexer->post(*state_, message, std::move(descriptor));
  plane_->task_.wake();
}

bool Connection::is_congested() const {
  const std::scoped_lock lock(plane_->mutex_);
  return state_->stage == Stage::open && state_->multiplexer->socket().is_congested();
}

void Connection::send(std::span<const std::string> messages, Descriptor descriptor) const {
  const std::scoped_lock lock(plane_->mutex_);
  state_->unsent = UINT64_MAX;
  if (state_->stage != Stage::open) return;
  Multiplexer& multiplexer = *state_->multiplexer;
  for (const std::string& message : messages)
    state_->unsent = multiplexer.post(*state_, message, std::exchange(descriptor, {}));
  multiplexer.send();
  if (multiplexer.socket().all_sent()) {
    state_->unsent = 0;
  } else {
    plane_->task_.wake();
  }
}

bool Connection::has_sent() const {
  const std::scoped_lock lock(plane_->mutex_);
  return state_->unsent == 0;
}

std::optional<Message> Connection::take() const {
  const std::scoped_lock lock(plane_->mutex_);
  if (state_->inbox.empty()) return std::nullopt;
  Message message = std::move(state_->inbox.front());
  state_->inbox.pop_front();
  return message;
}

bool Connection::wait(Event event) const {
  plane_->loop().require_memory();
  std::unique_lock lock(plane_->mutex_);
  return state_->changed.wait_for(lock, std::chrono::duration<double>(timeouts::kTick), [&] {
    if (state_->stage != Stage::open) return state_->stage != Stage::connecting;
    return event == Event::opened ||
           (event == Event::sent ? state_->unsent == 0 : !state_->inbox.empty());
  });
}

bool send_once(const Target& target, std::string_view message, const AbortCheck& abort_check) {
  std::optional<PrivateDescriptor> socket;
  std::optional<tcp::AsyncConnect> connecting;
  if (!target.is_local())
    connecting.emplace(target.addresses, target.service, target.secret, target.client);
  poll_until(0, [&] {
    if (!connecting) {
      socket = connect_unix(target.listener);
    } else if (tcp::Socket made = connecting->poll()) {
      socket = std::move(made);
    }
    if (!socket) abort_check();
    return socket.has_value();
  });
  if (!*socket) return false;
  MessageSocket listener(std::move(*socket));
  listener.post(Multiplexer::opening(
      tcp::handshake::make_hello(target.secret, target.service, target.client), message));
  listener.send();
  return true;
}

}  // namespace riser
