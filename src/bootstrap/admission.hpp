// A rank's side of its dealings with the registrar.
#pragma once

#include <memory>
#include <optional>

#include "bootstrap/bootstrap.hpp"
#include "bootstrap/registrar.hpp"

namespace riser {

/// Gets a rank its seat on the board. It lives until all ranks have theirs.
class Admission {
 public:
  Admission(const JobId& id, const Applicant& applicant);

  [[nodiscard]] const std::shared_ptr<Watchdog>& watchdog() const { return watchdog_; }

  /// Throws if the ranks that are missing can no longer come.
  void check() const;

 private:
  void call_registrar(const JobId& id);
  void take_seat(const Greeting& greeting);

  const Applicant& applicant_;
  std::optional<Registrar> hosted_;  ///< On rank 0, for an id without a creator.
  Connection registrar_;
  std::shared_ptr<Watchdog> watchdog_;
};

}  // namespace riser
