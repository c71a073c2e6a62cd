#include "ras/reconnect.hpp"

#include <algorithm>

#include "status/status_table.hpp"

namespace riser {
namespace {

constexpr double kHopelessSeconds = 6;
constexpr double kRedialSeconds = 0.5;

}  // namespace

Reconnect::Reconnect(Target target, double silent_seconds)
    : target_(std::move(target)), started_(node_time()), silent_seconds_(silent_seconds) {}

tcp::Socket Reconnect::poll(const std::optional<tcp::Address>& proven) {
  if (!dial_ && dialled_ != 0 && seconds_since(dialled_) < kRedialSeconds) return {};
  try {
    if (!dial_) dial(proven);
    return dial_->poll();
  } catch (const tcp::Unanswered& outcome) {
    record(outcome);
  } catch (const Error&) {
    started_ = node_time();  // This process has no socket to spare, which says nothing of others.
  }
  dial_.reset();
  return {};
}

void Reconnect::dial(const std::optional<tcp::Address>& proven) {
  dialled_ = node_time();
  std::vector<tcp::Address> addresses = target_.addresses;
  if (proven && silent_seconds_ == 0 &&
      std::ranges::count(addresses, proven->ip, &tcp::Address::ip) != 0)
    std::erase_if(addresses, [&](const tcp::Address& other) { return other.ip != proven->ip; });
  dial_.emplace(addresses, target_.callee, target_.secret, target_.caller, kHopelessSeconds);
  dial_->wait_for_the_unheard();
}

void Reconnect::record(const tcp::Unanswered& outcome) {
  if (!outcome.refused) {
    refused_since_.reset();
  } else if (!refused_since_) {
    refused_since_ = node_time();
  }
  const double waited = std::max(kRedialSeconds, seconds_since(dialled_));
  silent_seconds_ = outcome.refused ? 0 : silent_seconds_ + waited;
}

void Reconnect::watch(std::vector<pollfd>& watched) const {
  if (dial_) dial_->watch(watched);
}

bool Reconnect::is_promising() const {
  return !refused_since_ && silent_seconds_ == 0 && seconds_since(started_) < kHeadStartSeconds;
}

std::optional<double> Reconnect::refused_seconds() const {
  return refused_since_ ? std::optional(seconds_since(*refused_since_)) : std::nullopt;
}

bool Reconnect::is_hopeless() const {  // A link may be silent only because its retransmissions have
                                       // become rare, so a call gets a chance.
  return silent_seconds_ >= kHopelessSeconds && seconds_since(started_) > kRedialSeconds;
}

}  // namespace riser
