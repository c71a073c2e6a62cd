#pragma once

#include <vector>

#include "collectives/call.hpp"
#include "riser/error.hpp"

namespace riser::mpi {

/// Calls that run side by side, each on an op sequence of its own.
using Stage = std::vector<Call>;

/// One of the program's collectives, as a series of stages with local work between them.
class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  /// Does the work that follows the last stage, and fills in the next. After the last one it leaves
  /// `stage` empty, and is ready to run again.
  virtual void next_stage(Stage& stage) = 0;
  /// For one that was left open, after its last stage or with the error that broke it.
  virtual void complete(const Error* /*error*/) {}
  /// If not, any thread may run it.
  [[nodiscard]] virtual bool needs_mpi() const { return true; }
};

}  // namespace riser::mpi
