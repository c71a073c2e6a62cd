#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ras/deadlock.hpp"

namespace riser {

/// Times one rank's open calls, warns of those that last, and finds those that can never end.
class Stalls {
 public:
  Stalls(const StatusTable& table, int rank, double timeout_seconds,
         std::function<void(const std::string&)> warn);

  /// `now` is the rank's running time. Returns an error for a deadlock.
  std::optional<Error> review(double now, const Backlog& backlog);
  [[nodiscard]] bool has_open_calls() const { return !stalls_.empty(); }
  /// For a rank whose calls are over.
  void withdraw() noexcept { prover_.withdraw(); }

 private:
  struct Stall {
    OpId op;
    double start;
    double warning_seconds;
  };

  void warn_if_due(Stall& stall, double now) const;

  const StatusTable& table_;
  int rank_;
  double first_warning_seconds_;
  std::function<void(const std::string&)> warn_;
  std::vector<Stall> stalls_;
  DeadlockProver prover_;
  double last_unproved_ = 0;
};

}  // namespace riser
