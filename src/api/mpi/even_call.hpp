// A call that is one collective of Riser's.
#pragma once

#include "api/mpi/served_call.hpp"

namespace riser::mpi {

/// Equal on all ranks, for an even pattern. A root goes by its own block, as the others do.
inline MPI_Count block_bytes_of(const Exchange& exchange) {
  const Operand& send = exchange.send;
  const bool by_send = exchange.receive.blocks() == 0 ||
                       (send.blocks() != 0 && !exchange.traits->shape.splits_input());
  return (by_send ? send : exchange.receive).first.bytes();
}

inline bool has_unequal_blocks(const Exchange& exchange) {
  return exchange.send.blocks() != 0 && exchange.receive.blocks() != 0 &&
         exchange.send.first.bytes() != exchange.receive.first.bytes();
}

/// On the buffers as they lie, which is right if they are dense. It fails if the rank's two buffers
/// do not match.
StageCall call_for(const Exchange& exchange, const Arithmetic& arithmetic);

class EvenCall final : public ServedCall {
 public:
  EvenCall(Exchange exchange, const Call& call) : ServedCall(std::move(exchange)), call_(call) {}

 private:
  void plan(std::uint64_t number) override;

  Call call_;
  std::uint8_t token_ = 0;  ///< A barrier's buffer.
};

/// `token` is its buffer.
inline Call barrier_call(std::uint8_t* token) {
  Call call{Collective::all_reduce, token, token, 1, DataType::uint8, ReduceOp::max};
  call.intent.purpose = Purpose::barrier;
  return call;
}

}  // namespace riser::mpi
