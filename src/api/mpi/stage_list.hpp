#pragma once

#include <array>
#include <memory>
#include <vector>

#include "api/mpi/exchange.hpp"
#include "api/mpi/operation.hpp"

namespace riser::mpi {

/// An operation's stages, each with the local work that comes before it. A short list is kept, so
/// that the operation runs again without being planned.
class StageList {
 public:
  /// As Operation::next_stage(). Unless the stage has been kept, `plan(number)` must add it.
  Stage next(const auto& plan) {
    if (next_ == count_) [[unlikely]] {
      begin_stage();
      plan(number_);
      end_stage();
    }
    return advance();
  }
  [[nodiscard]] bool is_at_start() const { return number_ == 0; }

  // Between runs.

  [[nodiscard]] bool is_kept() const { return count_ != 0; }
  void move_buffers(const Shifts& shifts);
  /// A whole run of a list that is kept, with less bookkeeping than next().
  void run_kept(const auto& run_stage) {
    for (std::size_t index = 0; index < count_; ++index) {
      if (const Stage stage = run_work(index); !stage.empty()) run_stage(stage);
    }
  }

  // For `plan`. The work is done afterwards, in this order.

  void add(const Call& call, Side input_side = Side::neither, Side output_side = Side::neither);
  void add_copy(const Elements& source, const Elements& target);
  void add_reduction(const Elements& source, const Elements& target, MPI_Op op);
  /// The elements as plain bytes. Dense ones are used where they lie, unless `apart` is set.
  Elements bytes_of(const Elements& elements, bool apart = false);
  /// The same for bytes that the stage writes. They reach the elements before any later work.
  Elements room_for(const Elements& elements, bool apart = false);

 private:
  /// With the empty one. No small call has more.
  static constexpr std::size_t kMostKeptStages = 3;

  struct Work {
    Elements source;
    Elements target;
    MPI_Op op = MPI_OP_NULL;  ///< That of a copy.
  };

  /// Where a stage begins.
  struct Position {
    std::size_t work;
    std::size_t call;
  };

  void add_work(const Work& work);
  void begin_stage();
  void end_stage();
  Stage advance();
  /// Does the work before a stage, and gives that.
  Stage run_work(std::size_t index);
  void drop_stages();
  Elements allocate(const Elements& elements);

  std::vector<Work> work_;
  std::vector<StageCall> calls_;
  std::array<Position, kMostKeptStages + 1> positions_{};
  std::size_t count_ = 0;
  std::size_t next_ = 0;
  std::uint64_t number_ = 0;  ///< Of the next stage, counting those that were dropped.

  std::vector<Work> unpacking_;  ///< For the next stage's work.
  std::vector<std::unique_ptr<std::byte[]>> memory_;
  std::vector<std::unique_ptr<std::byte[]>> dropped_memory_;  ///< That work may still read it.
  MPI_Count memory_bytes_ = 0;
};

}  // namespace riser::mpi
