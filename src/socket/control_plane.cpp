#include "socket/control_plane.hpp"

#include <sys/stat.h>

#include <set>

#include "base/error.hpp"
#include "base/shared_instance.hpp"
#include "base/vocabulary.hpp"
#include "socket/unix.hpp"

namespace riser {
namespace {

/// Nothing tells when others have received the descriptors that hold ours back.
constexpr double kHeldBackSeconds = 0.002;

}  // namespace

std::shared_ptr<ControlPlane> ControlPlane::get() {
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return shared_instance<ControlPlane>(network.st_ino);
}

ControlPlane::ControlPlane() {
  PrivateDescriptor listener = listen_unix(name_);
  if (!listener) fail(ErrorCode::system, "another process has this one's socket name");
  const std::scoped_lock lock(mutex_);
  acceptor_.unix_listeners.push_back(std::move(listener));
  task_.wake();
}

ControlPlane::~ControlPlane() {
  poll_until(timeouts::kClose, [&] {
    const std::scoped_lock lock(mutex_);
    return std::ranges::all_of(sockets_, &Multiplexer::is_drained, &Socket::multiplexer);
  });
}

void ControlPlane::flush() {
  const std::scoped_lock lock(mutex_);
  for (const Socket& socket : sockets_) socket.multiplexer->send();
}

void ControlPlane::open(const Multiplexer::Shared& connection) {
  const auto found = std::ranges::find_if(sockets_, [&](const Socket& socket) {
    return socket.key == connection->target.key() && socket.multiplexer->takes_connections();
  });
  if (found != sockets_.end()) {
    found->multiplexer->open(connection);
  } else {
    dialer_.add(connection);
  }
  task_.wake();
}

EventLoop::Clock::time_point ControlPlane::serve(std::vector<pollfd>& watched) {
  const std::scoped_lock lock(mutex_);
  receive(watched);
  for (Dialer::Made& made : dialer_.poll())
    sockets_.push_back({std::move(made.multiplexer), made.key});
  for (const Socket& socket : sockets_) socket.multiplexer->send();
  close_finished_sockets();

  watched.clear();
  acceptor_.watch(watched);
  dialer_.watch(watched);
  bool is_held_back = false;
  for (const Socket& socket : sockets_) {
    watched.push_back(socket.multiplexer->socket().watched());
    is_held_back = is_held_back || socket.multiplexer->socket().is_held_back();
  }
  if (is_held_back) return loop_.next_multiple(kHeldBackSeconds);
  const bool is_timed = !sockets_.empty() || !dialer_.is_idle() || acceptor_.is_timed();
  return is_timed ? next_tick_ : EventLoop::kNever;
}

void ControlPlane::receive(const std::vector<pollfd>& watched) {
  const bool ticks = EventLoop::Clock::now() >= next_tick_;
  if (ticks) next_tick_ = loop_.next_multiple(timeouts::kTick);
  std::set<int> ready;
  for (const pollfd& one : watched) {
    if (one.revents != 0) ready.insert(one.fd);
  }
  const auto receive_from = [&](Multiplexer& multiplexer) {
    for (const Multiplexer::Shared& unanswered : multiplexer.receive()) open(unanswered);
  };
  // New sockets come first. One may say why a caller could not join, before it tries again.
  for (std::unique_ptr<Multiplexer>& accepted : acceptor_.poll())
    receive_from(*sockets_.emplace_back(Socket{std::move(accepted), {}}).multiplexer);
  for (const Socket& socket : sockets_) {
    Multiplexer& multiplexer = *socket.multiplexer;
    // Only a look shows that another node has fallen silent.
    if ((ticks && !multiplexer.is_local()) || ready.contains(multiplexer.socket().watched().fd) ||
        !multiplexer.socket().is_open())
      receive_from(multiplexer);
  }
}

/// The process that made a socket closes it, since it alone knows that no connection is coming.
bool ControlPlane::Socket::is_finished() {
  if (multiplexer->has_ended()) return true;
  if (!multiplexer->is_unused() || (!key && multiplexer->has_been_used())) return false;
  if (!unused) unused.emplace(key ? timeouts::kLinger : timeouts::kFirstFrame);
  return unused->passed() || (key && multiplexer->is_drained());
}

void ControlPlane::close_finished_sockets() {
  const auto is_silent = [](const Socket& socket) { return !socket.multiplexer->has_been_used(); };
  auto surplus = std::ranges::count_if(sockets_, is_silent) - kMaxRanks;
  for (Socket& socket : sockets_) {
    if ((is_silent(socket) && surplus-- > 0) || socket.is_finished()) socket.multiplexer.reset();
  }
  std::erase_if(sockets_, [](const Socket& socket) { return !socket.multiplexer; });
}

}  // namespace riser
