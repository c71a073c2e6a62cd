#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "socket/connection.hpp"

namespace riser {

/// Tries to connect to a rank on another node again and again, and keeps what that shows of it.
class Reconnect {
 public:
  /// `silent_seconds` says for how long the node is already known not to have answered.
  Reconnect(Target target, std::function<void()> wake, double silent_seconds);

  /// Empty until the rank answers. `proven` is an address of its node that has answered before.
  /// With that one alone a refusal is known at once, where others might stay silent.
  [[nodiscard]] Connection poll(const std::optional<tcp::Address>& proven);

  /// Whether it is too early to turn to another rank.
  [[nodiscard]] bool has_head_start() const;
  /// For how long the node has said that nobody listens there, if it does.
  [[nodiscard]] std::optional<double> refused_seconds() const;
  /// Whether the node has not answered for so long that it is down or cut off.
  [[nodiscard]] bool has_timed_out() const;

 private:
  void start_connect(const std::optional<tcp::Address>& proven);
  void record(const tcp::ConnectError& outcome);

  Target target_;
  std::function<void()> wake_;
  Connection connecting_;
  std::uint64_t started_;
  std::uint64_t last_try_ = 0;
  std::optional<std::uint64_t> refused_since_;
  double silent_seconds_;
};

}  // namespace riser
