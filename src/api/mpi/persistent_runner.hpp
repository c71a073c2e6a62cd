#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "api/mpi/runner.hpp"

namespace riser::mpi {

/// Runs a communicator's persistent collectives. Each rank may start them in another order, and in
/// any order with its other collectives. So they have a Comm of their own, on which the ranks vote
/// for one that all have started.
class PersistentRunner {
 public:
  explicit PersistentRunner(std::shared_ptr<Comm> comm);

  /// For a new collective. All ranks make theirs in one order. The result starts it as
  /// Runner::start() does, on any thread.
  std::function<void()> add(std::shared_ptr<Operation> operation);
  /// After this rank alone has failed to make one, so that the others do not wait for it.
  void abort();

 private:
  class Election;

  /// Those that have been started, and wait for their turn.
  struct Started {
    std::mutex mutex;
    std::map<std::uint64_t, std::shared_ptr<Operation>> by_number;

    // These belong to the election whose turn it is.
    /// The highest proposal, and the lowest one inverted.
    std::array<std::uint64_t, 2> votes{};
    StageCall vote{{Collective::all_reduce, votes.data(), votes.data(), votes.size(),
                    DataType::uint64, ReduceOp::max}};
  };

  std::shared_ptr<Runner> runner_;
  std::shared_ptr<Started> started_ = std::make_shared<Started>();
  std::uint64_t last_number_ = 0;
};

}  // namespace riser::mpi
