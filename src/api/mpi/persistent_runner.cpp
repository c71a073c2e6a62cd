#include "api/mpi/persistent_runner.hpp"

#include <limits>
#include <utility>

#include "base/float_mode.hpp"
#include "comm/comm.hpp"

namespace riser::mpi {

/// Finds one collective that all ranks have started, and runs it. There is one for each start, but
/// one that has ended at once can serve the next.
///
/// Each rank proposes its lowest number from a floor on. Unless all propose the same, none below
/// the highest proposal is common to them, and that is the next floor.
class PersistentRunner::Election final : public Operation {
 public:
  Election(std::shared_ptr<Started> started, std::uint64_t number,
           std::shared_ptr<Operation> operation)
      : started_(std::move(started)), number_(number), operation_(std::move(operation)) {}

  Stage next_stage() override {
    if (chosen_ != nullptr) return chosen_->next_stage();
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
    if (chosen_ != nullptr) return;
    const std::scoped_lock lock(started_->mutex);
    started_->by_number.emplace(number_, operation_);
    is_alone_ = false;
  }

  void complete(const Error* error) override {
    // All fail now, so it takes any.
    if (chosen_ == nullptr) chosen_ = take(0);
    has_voted_ = false;
    std::exchange(chosen_, nullptr)->complete(error);
  }

 private:
  static constexpr std::uint64_t kNothing = std::numeric_limits<std::uint64_t>::max();

  [[nodiscard]] std::uint64_t lowest_from(std::uint64_t floor) const {
    if (is_alone_) return number_ >= floor ? number_ : kNothing;
    const std::scoped_lock lock(started_->mutex);
    const auto entry = started_->by_number.lower_bound(floor);
    return entry != started_->by_number.end() ? entry->first : kNothing;
  }

  /// There is one from this floor on.
  Operation* take(std::uint64_t floor) {
    if (is_alone_) return operation_.get();
    const std::scoped_lock lock(started_->mutex);
    auto& by_number = started_->by_number;
    operation_ = std::move(by_number.extract(by_number.lower_bound(floor)).mapped());
    return operation_.get();
  }

  std::shared_ptr<Started> started_;
  std::uint64_t number_;
  std::shared_ptr<Operation> operation_;  ///< That of its start, and then the chosen one.
  /// Until the election stays open, nothing else waits, and its own is the only candidate.
  bool is_alone_ = true;
  bool has_voted_ = false;
  Operation* chosen_ = nullptr;
};

PersistentRunner::PersistentRunner(std::shared_ptr<Comm> comm)
    : runner_(std::make_shared<Runner>(std::move(comm))) {}

std::function<void()> PersistentRunner::add(std::shared_ptr<Operation> operation) {
  return [runner = runner_, started = started_, number = ++last_number_,
          operation = std::move(operation), election = std::shared_ptr<Operation>()]() mutable {
    // An error handler may start it again meanwhile.
    std::shared_ptr<Operation> own = std::move(election);
    if (!own) own = std::make_shared<Election>(started, number, operation);
    if (runner->start(own)) election = std::move(own);
  };
}

void PersistentRunner::abort() {
  const DefaultFloatMode mode;
  runner_->comm().abort();
}

}  // namespace riser::mpi
