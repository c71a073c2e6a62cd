#include "api/mpi/persistent_runner.hpp"

#include <limits>
#include <utility>

#include "base/float_mode.hpp"
#include "comm/comm.hpp"

namespace riser::mpi {

/// Finds one collective that all ranks have started, and runs it. There is one for each start.
///
/// Each rank proposes its lowest number from a floor on. Unless all propose the same, none below
/// the highest proposal is common to them, and that is the next floor.
class PersistentRunner::Election final : public Operation {
 public:
  Election(std::shared_ptr<Started> started, std::uint64_t number,
           std::shared_ptr<Operation> operation)
      : started_(std::move(started)), number_(number), own_(std::move(operation)) {}

  Stage next_stage() override {
    if (chosen_) return chosen_->next_stage();
    auto& votes = started_->votes;
    const std::uint64_t highest = std::exchange(has_voted_, true) ? votes[0] : kNothing;
    if (highest != kNothing && highest == ~votes[1]) {
      chosen_ = take(highest);
      return chosen_->next_stage();
    }
    const std::uint64_t number = lowest_from(highest == kNothing ? 0 : highest);
    votes = {number, ~number};
    return {&started_->vote, 1};
  }

  void stay_open() override {
    if (!own_) return;
    const std::scoped_lock lock(started_->mutex);
    started_->by_number.emplace(number_, std::move(own_));
  }

  void complete(const Error* error) override {
    // All fail now, so it takes any.
    if (!chosen_) chosen_ = take(0);
    chosen_->complete(error);
  }

 private:
  static constexpr std::uint64_t kNothing = std::numeric_limits<std::uint64_t>::max();

  [[nodiscard]] std::uint64_t lowest_from(std::uint64_t floor) const {
    if (own_) return number_ >= floor ? number_ : kNothing;
    const std::scoped_lock lock(started_->mutex);
    const auto entry = started_->by_number.lower_bound(floor);
    return entry != started_->by_number.end() ? entry->first : kNothing;
  }

  /// There is one from this floor on.
  std::shared_ptr<Operation> take(std::uint64_t floor) {
    if (own_) return std::move(own_);
    const std::scoped_lock lock(started_->mutex);
    auto& by_number = started_->by_number;
    return std::move(by_number.extract(by_number.lower_bound(floor)).mapped());
  }

  std::shared_ptr<Started> started_;
  std::uint64_t number_;
  /// Until the election stays open, nothing else waits, and its own is the only candidate.
  std::shared_ptr<Operation> own_;
  bool has_voted_ = false;
  std::shared_ptr<Operation> chosen_;
};

PersistentRunner::PersistentRunner(std::shared_ptr<Comm> comm)
    : runner_(std::make_shared<Runner>(std::move(comm))) {}

void PersistentRunner::start(std::uint64_t number, std::shared_ptr<Operation> operation) {
  runner_->start(std::make_shared<Election>(started_, number, std::move(operation)));
}

void PersistentRunner::abort() {
  const DefaultFloatMode mode;
  runner_->comm().abort();
}

}  // namespace riser::mpi
