#include "transports/net/connector.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace riser::net {
namespace {

/// Sets a rank's proxy apart from whatever else answers for the job.
constexpr std::uint64_t kFirstParty = 0x7072'6f78'0000'0000;
constexpr double kGraceSeconds = 0.5;

}  // namespace

void Connector::set_addresses(std::vector<std::vector<tcp::Address>> addresses) {
  addresses_ = std::move(addresses);
}

tcp::ServiceId Connector::service_id_of(int rank) const {
  return {identity_.job, kFirstParty + rank};
}

void Connector::call(int peer) {
  if (!concluded_.contains(peer)) attempts_[peer].wanted = true;
}

void Connector::take_calls() try {
  const auto directory = [&](const tcp::ServiceId& callee) {
    return callee == service_id_of(identity_.rank) ? std::optional(identity_.secret) : std::nullopt;
  };
  for (tcp::Listener::Call& call : listener_.poll(directory)) {
    const auto peer = static_cast<int>(call.caller);
    if (call.caller >= addresses_.size() || peer == identity_.rank || concluded_.contains(peer))
      continue;
    attempts_[peer].candidates.push_back(std::make_unique<tcp::TcpWire>(std::move(call.socket)));
  }
  obstacle_.reset();
} catch (const Error& error) {
  if (!obstacle_) log(LogLevel::warn, "rank {} {}", identity_.rank, error.what());
  obstacle_.emplace(error.code(), error.what());
}

void Connector::dial(int peer, Attempt& attempt) try {
  if (!attempt.dial && attempt.wanted && !attempt.failure && attempt.candidates.empty()) {
    attempt.dial.emplace(addresses_[peer], service_id_of(peer), identity_.secret, identity_.rank);
    attempt.dial->wait_for_the_unheard();  // A frozen rank is waited for, as in any call.
  }
  if (tcp::Socket socket = attempt.dial ? attempt.dial->poll() : tcp::Socket()) {
    attempt.candidates.push_back(std::make_unique<tcp::TcpWire>(std::move(socket)));
    attempt.dial.reset();
  }
} catch (const Error& error) {
  attempt.dial.reset();
  attempt.failure.emplace(error.code(), formatted("rank {} cannot connect to rank {}: {}",
                                                  identity_.rank, peer, error.what()));
  attempt.grace = Deadline(kGraceSeconds);
}

std::unique_ptr<tcp::TcpWire> Connector::choose(int peer, Attempt& attempt) const {
  auto& candidates = attempt.candidates;
  if (identity_.rank < peer && !candidates.empty()) {
    candidates.front()->post({});
    return std::move(candidates.front());
  }
  std::vector<Notice> none;
  for (auto& wire : candidates) {
    bool sound = true;
    try {
      wire->progress(none);
    } catch (const Error&) {
      sound = false;
    }
    if (wire->take_control_message()) return std::move(wire);
    if (!sound) wire.reset();
  }
  std::erase(candidates, nullptr);
  return nullptr;
}

std::vector<Connector::Outcome> Connector::poll() {
  take_calls();
  std::vector<Outcome> outcomes;
  for (auto& [peer, attempt] : attempts_) {
    dial(peer, attempt);
    if (auto wire = choose(peer, attempt)) {
      outcomes.push_back({peer, std::move(wire), std::nullopt});
    } else if (attempt.candidates.empty() && attempt.grace.passed()) {
      outcomes.push_back({peer, nullptr, attempt.failure});
    }
  }
  for (const Outcome& outcome : outcomes) {
    attempts_.erase(outcome.peer);
    concluded_.insert(outcome.peer);
  }
  std::erase_if(attempts_, [](const auto& entry) {
    return !entry.second.wanted && entry.second.candidates.empty();
  });
  return outcomes;
}

void Connector::watch(std::vector<pollfd>& watched) {
  if (!obstacle_) listener_.watch(watched);
  for (auto& [peer, attempt] : attempts_) {
    if (attempt.dial) attempt.dial->watch(watched);
    for (const auto& wire : attempt.candidates) watched.push_back(wire->prepare_sleep());
  }
}

}  // namespace riser::net
