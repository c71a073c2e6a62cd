#include "socket/acceptor.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/threads.hpp"
#include "socket/unix.hpp"

namespace riser {
namespace {

constexpr int kMostAcceptsAtOnce = 32;

}  // namespace

ServiceState* Acceptor::find(const tcp::ServiceId& id, std::uint16_t port) const {
  const auto found = services.find(id);
  return found != services.end() && (port == 0 || port == found->second->port) ? found->second
                                                                               : nullptr;
}

Multiplexer::Admit Acceptor::admitting_at(std::uint16_t port, bool needs_secret) {
  return [this, port,
          needs_secret](const Multiplexer::Shared& connection) -> std::optional<tcp::Secret> {
    ServiceState* service = find(connection->hello.service, port);
    if (service == nullptr || service->takes_sockets ||
        (needs_secret && tcp::is_public(service->secret)) ||
        !is_authentic(service->secret, connection->hello))
      return std::nullopt;
    connection->wake = service->wake;
    service->connections.push_back(connection);
    service->notify();
    return service->secret;
  };
}

std::vector<std::unique_ptr<Multiplexer>> Acceptor::poll() {
  Multiplexers accepted;
  if (pause_ && !pause_->passed()) return accepted;
  try {
    for (const PrivateDescriptor& listener : unix_listeners) accept_from(listener, accepted);
    for (tcp::Listener& listener : tcp_listeners) accept_from(listener, accepted);
    if (std::exchange(pause_, {})) end_shortage();
  } catch (const Error& cause) {
    report_shortage(cause);
  }
  return accepted;
}

void Acceptor::accept_from(const PrivateDescriptor& listener, Multiplexers& accepted) {
  for (int turn = 0; turn < kMostAcceptsAtOnce; ++turn) {
    try {
      std::optional<PrivateDescriptor> socket = accept_unix(listener);
      if (!socket) return;
      Multiplexer::Admit admit = admitting_at(0, !is_own_user(*socket));
      accepted.push_back(std::make_unique<Multiplexer>(std::move(*socket), true, std::move(admit)));
    } catch (const Error& cause) {
      // Some of those just accepted may have hung up already, and so make room.
      if (!accepted.empty() || turn_away(listener, cause)) return;
      throw;
    }
  }
}

void Acceptor::accept_from(tcp::Listener& listener, Multiplexers& accepted) {
  const std::uint16_t port = listener.port();
  const auto secret_of = [&](const tcp::ServiceId& id) {
    const ServiceState* service = find(id, port);
    return service != nullptr ? std::optional(service->secret) : std::nullopt;
  };
  for (tcp::Listener::Accepted& client : listener.poll(secret_of)) {
    if (ServiceState& service = *services.at(client.service); service.takes_sockets) {
      service.sockets.push_back(std::move(client));
      service.has_sockets = true;
      service.notify();
    } else {
      accepted.push_back(std::make_unique<Multiplexer>(std::move(client.socket), false,
                                                       admitting_at(port, false)));
    }
  }
}

bool Acceptor::turn_away(const PrivateDescriptor& listener, const Error& cause) {
  const Error told(cause.code(), formatted("process {} {}", getpid(), cause.what()));
  bool is_cleared = false;
  bool is_own = false;
  std::optional<tcp::handshake::Hello> hello;
  const auto answer_one = [&] {
    std::optional<PrivateDescriptor> socket = accept_unix(listener);
    is_cleared = true;
    if (!socket) return;
    is_own = is_own_user(*socket);
    MessageSocket client(std::move(*socket));
    poll_until(timeouts::kFirstFrameWithoutDescriptors, [&] {
      client.receive();
      if (const auto frame = client.take())
        hello = Multiplexer::turn_away(client, frame->bytes, told);
      return hello || !client.is_open();
    });
  };
  with_spare_descriptors(answer_one, listener.get());
  ServiceState* service = hello ? find(hello->service, 0) : nullptr;
  if (service != nullptr && (is_own || !tcp::is_public(service->secret)) &&
      is_authentic(service->secret, *hello)) {
    service->shortage = {Error(cause.code(), cause.what()), true};
    service->notify();
  }
  return is_cleared;
}

void Acceptor::report_shortage(const Error& cause) {
  if (!pause_) log(LogLevel::warn, "{}", cause.what());
  pause_.emplace(timeouts::kTick / 2);
  for (const auto& [id, service] : services) {
    if (!service->shortage) service->shortage = {Error(cause.code(), cause.what()), false};
    service->notify();
  }
}

void Acceptor::end_shortage() {
  for (const auto& [id, service] : services) {
    if (service->shortage && !service->shortage->has_lost_client) service->shortage.reset();
  }
}

void Acceptor::watch(std::vector<pollfd>& watched) const {
  if (pause_) return;
  for (const PrivateDescriptor& listener : unix_listeners)
    watched.push_back({listener.get(), POLLIN, 0});
  for (const tcp::Listener& listener : tcp_listeners) listener.watch(watched);
}

bool Acceptor::is_timed() const {
  return pause_ || std::ranges::any_of(tcp_listeners, &tcp::Listener::pending_count);
}

}  // namespace riser
