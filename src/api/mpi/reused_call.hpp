// The counts of an uneven call seldom repeat, so a kept call would seldom fit.
#pragma once

#include <atomic>
#include <vector>

#include "api/mpi/block_reader.hpp"
#include "api/mpi/held_handles.hpp"
#include "api/mpi/requests.hpp"

namespace riser::mpi {

/// Stands in for one uneven call on the host after another. It keeps its one stage of messages and
/// their jobs, and gives them each call's blocks. A ServedCall would have the same messages, so
/// each rank may take either.
class ReusedCall : public Operation {
 public:
  /// Does the work before the stage. It refuses, and leaves the buffers alone, if the last call is
  /// still open, or if this one may be wrong or on a card, or needs much scratch memory.
  bool begin(const Arguments& arguments) {
    if (is_open_.load(std::memory_order_acquire) || !take_blocks(arguments)) return false;
    is_open_.store(true, std::memory_order_relaxed);
    return true;
  }

  // A blocking call runs the stage and then ends.

  [[nodiscard]] Stage stage() { return calls_; }
  void end() {
    finish();
    is_open_.store(false, std::memory_order_release);
  }

  // Any other is started.

  void give_request(const Arguments& arguments, ErrorComm error_comm);
  Stage next_stage() final;
  void stay_open() final;
  void complete(const Error* error) final;

 protected:
  /// The messages follow from the marker. One of up to `chunk_bytes` is one chunk.
  ReusedCall(const Call& marker, const Membership& membership, std::uint64_t chunk_bytes);

  virtual bool take_blocks(const Arguments& arguments) = 0;
  /// The work after the stage.
  virtual void finish() = 0;
  /// Those of the program's that finish() needs.
  virtual void hold_handles(HeldHandles& held) const = 0;

  [[nodiscard]] Stage messages() { return stage().subspan(1); }
  static bool is_send(const StageCall& message) {
    return message.call.collective == Collective::send;
  }
  void set_block(StageCall& message, const Block& block);
  static void set_address(StageCall& message, std::byte* address);
  /// For buffers that may lie anywhere.
  static bool are_all_on_host();
  /// Says whether it may have so much.
  bool reserve_scratch(std::uint64_t bytes);
  [[nodiscard]] std::byte* scratch() { return scratch_.data(); }

  int rank_;

 private:
  std::uint64_t chunk_bytes_;
  std::vector<StageCall> calls_;  ///< The first is the marker.
  /// By call, its job for when it is not empty, if it is, and the other way round.
  std::vector<std::optional<Job>> other_jobs_;
  std::vector<std::byte> scratch_;

  /// Any thread may complete a call, which hands all else back to the one that begins the next.
  std::atomic<bool> is_open_ = false;
  bool has_given_stage_ = false;
  std::optional<HeldHandles> held_;
  std::optional<Request> request_;
};

}  // namespace riser::mpi
