#include "api/mpi/persistent_runner.hpp"

#include <array>
#include <limits>

#include "base/float_mode.hpp"
#include "comm/comm.hpp"

namespace riser::mpi {

/// Finds one collective that all ranks have started, and runs it. There is one for each start.
///
/// Each rank proposes its lowest number from a floor on. Unless all propose the same, none below
/// the highest proposal is common to them, and that is the next floor.
class PersistentRunner::Election final : public Operation {
 public:
  explicit Election(std::shared_ptr<Started> started) : started_(std::move(started)) {}

  void next_stage(Stage& stage) override {
    if (!chosen_) {
      const std::scoped_lock lock(started_->mutex);
      auto& by_number = started_->by_number;
      const auto [highest, inverted_lowest] = votes_;
      if (highest == kNothing || highest != ~inverted_lowest) {
        const auto own = by_number.lower_bound(highest == kNothing ? 0 : highest);
        const std::uint64_t number = own != by_number.end() ? own->first : kNothing;
        votes_ = {number, ~number};
        stage.push_back({Collective::all_reduce, votes_.data(), votes_.data(), votes_.size(),
                         DataType::uint64, ReduceOp::max});
        return;
      }
      chosen_ = std::move(by_number.extract(highest).mapped());
    }
    chosen_->next_stage(stage);
  }

  void complete(const Error* error) override {
    if (!chosen_) {
      // All fail now, so it takes any.
      const std::scoped_lock lock(started_->mutex);
      chosen_ = std::move(started_->by_number.extract(started_->by_number.begin()).mapped());
    }
    chosen_->complete(error);
  }

 private:
  static constexpr std::uint64_t kNothing = std::numeric_limits<std::uint64_t>::max();

  std::shared_ptr<Started> started_;
  std::array<std::uint64_t, 2> votes_{kNothing, 0};
  std::shared_ptr<Operation> chosen_;
};

PersistentRunner::PersistentRunner(std::shared_ptr<Comm> comm)
    : runner_(std::make_shared<Runner>(std::move(comm))) {}

void PersistentRunner::start(std::uint64_t number, std::shared_ptr<Operation> operation) {
  auto election = std::make_shared<Election>(started_);
  {
    const std::scoped_lock lock(started_->mutex);
    started_->by_number.emplace(number, std::move(operation));
  }
  runner_->start(std::move(election));
}

void PersistentRunner::abort() {
  const DefaultFloatMode mode;
  runner_->comm().abort();
}

}  // namespace riser::mpi
