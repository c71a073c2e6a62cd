#include "ras/reconnect.hpp"

#include <algorithm>

#include "status/status_table.hpp"

namespace riser {

Reconnect::Reconnect(Target target, std::function<void()> wake, double silent_seconds)
    : target_(std::move(target)),
      wake_(std::move(wake)),
      started_(node_time()),
      silent_seconds_(silent_seconds) {}

Connection Reconnect::poll(const std::optional<tcp::Address>& proven) {
  if (!connecting_ && last_try_ != 0 && seconds_since(last_try_) < timeouts::kReconnectPause)
    return {};
  try {
    if (!connecting_) start_connect(proven);
    return connecting_.has_opened() ? std::move(connecting_) : Connection();
  } catch (const tcp::ConnectError& outcome) {
    record(outcome);
  } catch (const Error&) {
    started_ = node_time();  // This process has no socket to spare, which says nothing of others.
  }
  connecting_ = {};
  return {};
}

void Reconnect::start_connect(const std::optional<tcp::Address>& proven) {
  last_try_ = node_time();
  Target target = target_;
  std::vector<tcp::Address>& addresses = target.addresses;
  if (proven && silent_seconds_ == 0 &&
      std::ranges::count(addresses, proven->ip, &tcp::Address::ip) != 0)
    std::erase_if(addresses, [&](const tcp::Address& other) { return other.ip != proven->ip; });
  connecting_ = Connection(std::move(target), {}, wake_, timeouts::kReconnect);
}

void Reconnect::record(const tcp::ConnectError& outcome) {
  if (!outcome.refused) {
    refused_since_.reset();
  } else if (!refused_since_) {
    refused_since_ = node_time();
  }
  const double waited = std::max(timeouts::kReconnectPause, seconds_since(last_try_));
  silent_seconds_ = outcome.refused ? 0 : silent_seconds_ + waited;
}

bool Reconnect::has_head_start() const {
  return !refused_since_ && silent_seconds_ == 0 &&
         seconds_since(started_) < timeouts::kRankHeadStart;
}

std::optional<double> Reconnect::refused_seconds() const {
  return refused_since_ ? std::optional(seconds_since(*refused_since_)) : std::nullopt;
}

bool Reconnect::has_timed_out() const {
  // A link may be silent only because its retransmissions are rare by now, so try a new one first.
  return silent_seconds_ >= timeouts::kReconnect &&
         seconds_since(started_) > timeouts::kReconnectPause;
}

}  // namespace riser
