#pragma once

#include <map>
#include <optional>
#include <vector>

#include "bootstrap/doorway.hpp"

namespace riser {

/// The registrar's record of one id, from its making until every rank is seated. It never waits.
class Enrolment {
 public:
  explicit Enrolment(const JobId& id) : id_(id) {}

  /// Hands a holder of the secret the board, or the reason why the job cannot start.
  void greet(Doorway::Caller caller);
  /// Looks for ranks that have failed, and says whether all are seated.
  bool review();
  /// Fails the ranks that wait, and all that come later.
  void refuse(const Error& error);

  [[nodiscard]] bool is_under_way() const { return board_.has_value(); }
  [[nodiscard]] bool has_failed() const { return failure_.has_value(); }
  /// The connections to the admitted ranks. They stay, so that each end learns if the other dies.
  [[nodiscard]] std::vector<int> sockets() const;

 private:
  struct Complaint {
    Greeting greeting;
    Deadline grace;
  };

  [[nodiscard]] std::optional<Error> objection_to(const Greeting& greeting) const;
  void admit(const Greeting& greeting, Connection& connection);
  void hear_complaint(const Greeting& greeting);
  void close(const Error& cause);

  JobId id_;
  std::optional<SharedBoard> board_;
  std::map<int, Connection> admitted_;
  std::vector<Complaint> complaints_;
  std::optional<Error> failure_;
};

}  // namespace riser
