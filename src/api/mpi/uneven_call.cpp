#include "api/mpi/uneven_call.hpp"

#include "base/error.hpp"

namespace riser::mpi {

Elements UnevenCall::block_for(int peer) const {
  if (exchange_.traits->shape.splits_input()) return exchange_.source().block(peer);
  return exchange_.source().block(exchange_.is_in_place() ? exchange_.rank : 0);
}

Elements UnevenCall::block_from(int peer) const {
  return exchange_.receive.block(exchange_.traits->shape.splits_output() ? peer : 0);
}

void UnevenCall::keep_own_block() {
  if (exchange_.send.blocks() == 0 || exchange_.receive.blocks() == 0) return;
  const Elements source = block_for(exchange_.rank);
  const Elements target = block_from(exchange_.rank);
  if (source.bytes() != target.bytes()) {
    fail(ErrorCode::invalid_usage, "rank {} sends itself {} bytes, but receives {}", exchange_.rank,
         source.bytes(), target.bytes());
  }
  stages_.add_copy(source, target);
}

[[gnu::flatten]] void UnevenCall::plan(std::uint64_t number) {
  if (number != 0) return;
  const Shape& shape = exchange_.traits->shape;
  const bool is_overwritten = exchange_.is_in_place() && shape.splits_input();
  keep_own_block();
  add_marker();
  visit_uneven_messages(shape, exchange_.rank, exchange_.ranks, exchange_.root,
                        [&](Collective direction, int peer) {
                          if (direction == Collective::recv)
                            return add_receive(peer, block_from(peer));
                          add_send(peer, block_for(peer), is_overwritten);
                        });
}

}  // namespace riser::mpi
