#pragma once

#include <optional>
#include <span>

#include "collectives/call.hpp"
#include "exec/job.hpp"
#include "riser/error.hpp"

namespace riser::mpi {

/// Which of the program's two buffers an address lies in.
enum class Side : std::uint8_t { neither, send, receive };

/// From the buffers of one call to those of another.
struct Shifts {
  std::intptr_t send;
  std::intptr_t receive;

  template <class Byte>
  void apply(Side side, Byte*& address) const {
    if (side == Side::neither) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    address = reinterpret_cast<Byte*>(reinterpret_cast<std::intptr_t>(address) +
                                      (side == Side::send ? send : receive));
  }
};

/// A call keeps the job that it first ran as, so whoever changes it later must change both.
struct StageCall {
  Call call{};
  Side input_side = Side::neither;
  Side output_side = Side::neither;
  std::optional<Job> job{};

  void move_buffers(const Shifts& shifts) {
    shifts.apply(input_side, call.input);
    shifts.apply(output_side, call.output);
    if (!job) return;
    shifts.apply(input_side, job->input);
    shifts.apply(output_side, job->output);
  }
};

/// It moves nothing, but takes a number among the collectives, so that ranks which disagree on the
/// function find out.
inline Call marker_call(Collective collective, int root = 0, ReduceOp op = ReduceOp::sum,
                        Purpose purpose = Purpose::plain) {
  Call marker{collective, nullptr, nullptr, 0, DataType::uint8, op, root};
  marker.intent.purpose = purpose;
  return marker;
}

/// Calls that run side by side, each on an op sequence of its own.
using Stage = std::span<StageCall>;

/// One of the program's collectives, as a series of stages with local work between them.
class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  /// Does the work that follows the last stage, and gives the next, which lasts until it is asked
  /// again. After the last one it gives an empty stage, and is ready to run again.
  virtual Stage next_stage() = 0;
  /// For one that was started, if it does not end at once. No other thread has it yet.
  virtual void stay_open() {}
  /// For one that was started, after its last stage or with the error that broke it.
  virtual void complete(const Error* /*error*/) {}
  /// If not, any thread may run it.
  [[nodiscard]] virtual bool needs_mpi() const { return true; }
};

}  // namespace riser::mpi
