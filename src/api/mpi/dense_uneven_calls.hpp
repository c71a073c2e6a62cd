// The counts of an uneven call seldom repeat, so its commonest kind needs a way that keeps nothing
// but the order of its messages.
#pragma once

#include <vector>

#include "api/mpi/exchange.hpp"

namespace riser::mpi {

/// Stands in for an UnevenCall that blocks, and whose elements are predefined, dense and on the
/// host. Its messages are the same, so each rank may take either.
class DenseUnevenCalls {
 public:
  /// A message of up to `chunk_bytes` is one chunk.
  DenseUnevenCalls(const Membership& membership, std::uint64_t chunk_bytes)
      : rank_(membership.rank), ranks_(membership.size), chunk_bytes_(chunk_bytes) {}

  static bool may_serve(const Arguments& arguments) {
    const Traits& traits = traits_of(arguments.function);
    return traits.pattern == Pattern::uneven && !traits.shape.reduces &&
           arguments.form == Form::blocking;
  }

  /// Copies the rank's own block, and gives the call's one stage. For a call that is of another
  /// kind or wrong, it gives an empty stage and leaves the buffers alone.
  Stage begin(const Arguments& arguments);

 private:
  struct Block;
  template <bool Split, bool HasTypes>
  class Blocks;

  struct Messages {
    std::vector<StageCall> calls;  ///< The first is the marker.
    /// By call, its job for when it is not empty, if it is, and the other way round.
    std::vector<std::optional<Job>> other_jobs;
  };

  template <Function Called>
  Stage begin(const Arguments& arguments);
  Messages& messages_of(Function function, int root);
  void set_block(StageCall& message, std::optional<Job>& other_job, const Block& block) const;

  int rank_;
  int ranks_;
  std::uint64_t chunk_bytes_;
  DenseElement input_element_{MPI_BYTE, 1, Content::any};
  DenseElement output_element_ = input_element_;
  std::array<std::vector<Messages>, kFunctions.size()> messages_;  ///< By function and root.
};

}  // namespace riser::mpi
