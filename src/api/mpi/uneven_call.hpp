#pragma once

#include "api/mpi/served_call.hpp"

namespace riser::mpi {

/// Calls `visit(direction, peer)` for each of a rank's messages, in their order.
void visit_uneven_messages(const Shape& shape, int rank, int ranks, int root, const auto& visit) {
  const auto moves = [&](int sender, int receiver) {
    return shape.input_blocks(1, sender == root) != 0 &&
           shape.output_blocks(1, receiver == root) != 0;
  };
  for (int step = 1; step < ranks; ++step) {
    const int peer = (rank + step) % ranks;
    if (moves(rank, peer)) visit(Collective::send, peer);
  }
  for (int step = 1; step < ranks; ++step) {
    const int peer = (rank + ranks - step) % ranks;
    if (moves(peer, rank)) visit(Collective::recv, peer);
  }
}

/// Moves blocks that differ in size or type, each as a message.
class UnevenCall final : public ServedCall {
 public:
  using ServedCall::ServedCall;

 private:
  void plan(std::uint64_t number) override;
  [[nodiscard]] Elements block_for(int peer) const;
  [[nodiscard]] Elements block_from(int peer) const;
  void keep_own_block();
};

}  // namespace riser::mpi
