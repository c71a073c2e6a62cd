#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/vocabulary.hpp"
#include "collectives/plan.hpp"

namespace riser {

struct Scenario {
  Collective collective;
  int root = 0;
  int chunks = 1;  ///< The message's length. It need not fill the last round.
  int queue_slots = kMinQueueSlots;
  bool in_place = false;
};

/// Holds all ranks' plans in a few bytes a step, since some have millions among thousands of ranks.
class Verifier {
 public:
  /// Asks once for each rank's plan.
  Verifier(const Ring& ring, const std::function<Plan(int rank)>& plan_of);
  ~Verifier();

  /// Runs the plans on symbolic data and describes the first flaw, if there is one.
  ///
  /// Without a flaw, every step fits an executor, no rank blocks for ever, every queue ends empty,
  /// each output chunk is written once and holds each contribution that it should exactly once, and
  /// ranks that share a result computed it in the same order. One run stands for all interleavings:
  /// each queue has one writer, and no rank's progress can take an enabled step away from another.
  [[nodiscard]] std::optional<std::string> find_flaw(const Scenario& scenario) const;

  /// For plans without a flaw, each order of summation that any output chunk has, as in
  /// "(0 + 1) + 2 + 3". A sum is rounded at each closing bracket.
  [[nodiscard]] std::set<std::string> sum_orders(const Scenario& scenario) const;

  [[nodiscard]] int parts() const;
  [[nodiscard]] int max_lag() const;

  struct Plans;

 private:
  std::unique_ptr<Plans> plans_;
  std::optional<std::string> flaw_;  ///< One that shows without a run.
};

}  // namespace riser
