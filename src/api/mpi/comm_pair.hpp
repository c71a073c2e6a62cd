#pragma once

#include <memory>
#include <optional>

#include "api/mpi/runner.hpp"
#include "collectives/shape.hpp"
#include "hip/resources.hpp"

namespace riser::mpi {

/// Whether the output overlaps the input otherwise than Riser's in-place calls do, as MPI's
/// in-place reduce-scatter does. It must then go by way of scratch memory.
inline bool overlaps_out_of_place(const Call& call, const Shape& shape, int rank, int ranks) {
  const auto block = static_cast<std::intptr_t>(call.block_bytes());
  const std::intptr_t input = block * shape.input_blocks(ranks, rank == call.root);
  const std::intptr_t output = block * shape.output_blocks(ranks, rank == call.root);
  const std::intptr_t shift =
      reinterpret_cast<std::intptr_t>(call.input) - reinterpret_cast<std::intptr_t>(call.output);
  return input != 0 && output != 0 && shift < output && -shift < input &&
         shift != block * shape.in_place_shift(rank);
}

/// The two Comms behind one rank of an MPI communicator: one on the host, and one on a card from
/// the first call whose buffers are all on cards.
class CommPair {
 public:
  explicit CommPair(std::shared_ptr<Comm> host)
      : host_(std::make_shared<Runner>(std::move(host))) {}

  [[nodiscard]] Runner& host() const { return *host_; }
  [[nodiscard]] std::uint8_t* barrier_token() { return &barrier_token_; }

  /// Equal on all ranks. Without it, run_on_cards() need not be called.
  [[nodiscard]] bool tries_cards() const { return tries_cards_; }
  /// Collective. `card` holds all of this rank's buffers, if one does. Unless that is so on every
  /// rank, all return false and have done nothing. The buffers may overlap in any way.
  bool run_on_cards(Call call, std::optional<int> card, Peers& peers);

  /// Leaves what is on the card to the process's end. Many programs reset their card before
  /// MPI_Finalize, and its handles then mean nothing.
  void leak_card_resources();

  /// After a call that failed on this rank alone, so that the others do not wait for it.
  void abort();

 private:
  void launch(Call call, int card);

  std::shared_ptr<Runner> host_;
  std::shared_ptr<Comm> card_;
  bool tries_cards_ = true;
  std::uint8_t barrier_token_ = 0;
  hip::DeviceMemory card_scratch_;
  std::size_t card_scratch_bytes_ = 0;
};

}  // namespace riser::mpi
