#include "transports/net/connector.hpp"

#include <utility>

#include "base/error.hpp"

namespace riser::net {

Connector::Connector(Identity identity, std::function<void()> wake)
    : identity_(std::move(identity)),
      service_(service_of(identity_.job, ServiceKind::proxy, identity_.rank), identity_.job.secret,
               std::move(wake), Service::Takes::sockets) {
  service_.open_at(Listening::at_own_port());
}

void Connector::set_addresses(std::vector<std::vector<tcp::Address>> addresses) {
  addresses_ = std::move(addresses);
}

void Connector::connect(int peer) {
  if (!finished_.contains(peer)) attempts_[peer].wanted = true;
}

void Connector::accept_connections() {
  for (tcp::Listener::Accepted& accepted : service_.accept_sockets()) {
    const auto peer = static_cast<int>(accepted.client);
    if (accepted.client >= addresses_.size() || peer == identity_.rank || finished_.contains(peer))
      continue;
    attempts_[peer].candidates.push_back(
        std::make_unique<tcp::TcpWire>(std::move(accepted.socket)));
  }
}

void Connector::try_connect(int peer, Attempt& attempt) try {
  if (!attempt.connecting && attempt.wanted && !attempt.failure && attempt.candidates.empty()) {
    attempt.connecting.emplace(addresses_[peer],
                               service_of(identity_.job, ServiceKind::proxy, peer),
                               identity_.job.secret, identity_.rank);
    attempt.connecting->wait_for_unresponsive();  // As a collective waits for a frozen rank.
  }
  if (tcp::Socket socket = attempt.connecting ? attempt.connecting->poll() : tcp::Socket()) {
    attempt.candidates.push_back(std::make_unique<tcp::TcpWire>(std::move(socket)));
    attempt.connecting.reset();
  }
} catch (const Error& error) {
  attempt.connecting.reset();
  attempt.failure.emplace(error.code(), formatted("rank {} cannot connect to rank {}: {}",
                                                  identity_.rank, peer, error.what()));
  attempt.grace = Deadline(timeouts::kConnectBack);
}

std::unique_ptr<tcp::TcpWire> Connector::choose(int peer, Attempt& attempt) const {
  auto& candidates = attempt.candidates;
  if (identity_.rank < peer && !candidates.empty()) {
    candidates.front()->post({});
    return std::move(candidates.front());
  }
  std::vector<Notice> none;
  for (auto& wire : candidates) {
    bool healthy = true;
    try {
      wire->progress(none);
    } catch (const Error&) {
      healthy = false;
    }
    if (wire->take_control_message()) return std::move(wire);
    if (!healthy) wire.reset();
  }
  std::erase(candidates, nullptr);
  return nullptr;
}

std::vector<Connector::Outcome> Connector::poll() {
  accept_connections();
  std::vector<Outcome> outcomes;
  for (auto& [peer, attempt] : attempts_) {
    try_connect(peer, attempt);
    if (auto wire = choose(peer, attempt)) {
      outcomes.push_back({peer, std::move(wire), std::nullopt});
    } else if (attempt.candidates.empty() && attempt.grace.passed()) {
      outcomes.push_back({peer, nullptr, attempt.failure});
    }
  }
  for (const Outcome& outcome : outcomes) {
    attempts_.erase(outcome.peer);
    finished_.insert(outcome.peer);
  }
  std::erase_if(attempts_, [](const auto& entry) {
    return !entry.second.wanted && entry.second.candidates.empty();
  });
  return outcomes;
}

void Connector::watch(std::vector<pollfd>& watched) {
  for (auto& [peer, attempt] : attempts_) {
    if (attempt.connecting) attempt.connecting->watch(watched);
    for (const auto& wire : attempt.candidates) watched.push_back(wire->prepare_sleep());
  }
}

}  // namespace riser::net
