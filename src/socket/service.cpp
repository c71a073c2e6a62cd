#include "socket/service.hpp"

#include "base/error.hpp"

namespace riser {

std::shared_ptr<Listening> Listening::at_own_port() {
  const std::shared_ptr<ControlPlane> plane = ControlPlane::get();
  const std::scoped_lock lock(plane->port_mutex_);
  std::shared_ptr<Listening> own = plane->port_.lock();
  if (!own) {
    plane->port_ = own = std::make_shared<Listening>();
    return own;
  }
  // The settings may have changed since its first user.
  const std::vector<tcp::Address> addresses = tcp::local_addresses();
  const std::scoped_lock listener_lock(plane->mutex_);
  own->tcp_->extend(addresses);
  plane->task_.wake();
  return own;
}

Listening::Listening() {
  std::list<tcp::Listener> made;
  made.emplace_back();
  add(std::move(made));
}

Listening::Listening(std::span<const tcp::Address> addresses, std::uint16_t port) {
  std::list<tcp::Listener> made;
  made.emplace_back(addresses, port);
  add(std::move(made));
}

void Listening::add(std::list<tcp::Listener> made) {
  port_ = made.front().port();
  tcp_ = made.begin();
  const std::scoped_lock lock(plane_->mutex_);
  auto& listeners = plane_->acceptor_.tcp_listeners;
  listeners.splice(listeners.end(), made);
  plane_->task_.wake();
}

Listening::Listening(PrivateDescriptor listener) {
  const std::scoped_lock lock(plane_->mutex_);
  auto& listeners = plane_->acceptor_.unix_listeners;
  unix_ = listeners.insert(listeners.end(), std::move(listener));
  plane_->task_.wake();
}

Listening::~Listening() {
  {
    const std::scoped_lock lock(plane_->mutex_);
    if (port_ != 0) {
      plane_->acceptor_.tcp_listeners.erase(tcp_);
    } else {
      plane_->acceptor_.unix_listeners.erase(unix_);
    }
    plane_->task_.wake();
  }
  plane_->loop_.interrupt();
}

Service::Service(const tcp::ServiceId& id, const tcp::Secret& secret, std::function<void()> wake,
                 Takes takes)
    : id_(id) {
  state_.secret = secret;
  state_.wake = std::move(wake);
  state_.takes_sockets = takes == Takes::sockets;
  const std::scoped_lock lock(plane_->mutex_);
  if (!plane_->acceptor_.services.emplace(id, &state_).second)
    fail(ErrorCode::invalid_usage, "two callers with one unique id both claim to be rank 0");
}

Service::~Service() {
  {
    const std::scoped_lock lock(plane_->mutex_);
    plane_->acceptor_.services.erase(id_);
  }
  while (accept()) continue;
}

void Service::open_at(std::shared_ptr<Listening> port) {
  port_.swap(port);
  const std::scoped_lock lock(plane_->mutex_);
  state_.port = this->port();
}

Connection Service::accept() {
  const std::scoped_lock lock(plane_->mutex_);
  if (state_.connections.empty()) return {};
  Multiplexer::Shared first = std::move(state_.connections.front());
  state_.connections.pop_front();
  return {plane_, std::move(first)};
}

std::vector<tcp::Listener::Accepted> Service::accept_sockets() {
  if (!state_.has_sockets) return {};
  const std::unique_lock lock(plane_->mutex_, std::try_to_lock);
  if (!lock) {
    state_.notify();
    return {};
  }
  state_.has_sockets = false;
  return std::exchange(state_.sockets, {});
}

std::optional<Shortage> Service::take_shortage() {
  const std::scoped_lock lock(plane_->mutex_);
  return std::exchange(state_.shortage, {});
}

void Service::wait() {
  plane_->loop().require_memory();
  std::unique_lock lock(plane_->mutex_);
  state_.changed.wait_for(lock, std::chrono::duration<double>(timeouts::kTick),
                          [&] { return !state_.connections.empty() || state_.shortage; });
}

}  // namespace riser
