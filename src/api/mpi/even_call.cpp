#include "api/mpi/even_call.hpp"

#include <bit>

#include "api/mpi/comm_pair.hpp"
#include "api/mpi/type_signature.hpp"
#include "base/error.hpp"
#include "status/finding.hpp"

namespace riser::mpi {
namespace {

/// Of a call that only moves data.
Content moved_content(const Exchange& exchange) {
  const auto of = [](const Operand& operand) {
    return operand.blocks() == 0 ? Content::any
                                 : content_of(operand.first.type, operand.first.count);
  };
  const Elements& send = exchange.send.first;
  const Elements& receive = exchange.receive.first;
  const Content sent = of(exchange.send);
  if (exchange.send.blocks() != 0 && send.type == receive.type && send.count == receive.count)
    return sent;
  const Content received = of(exchange.receive);
  if (sent != received && sent != Content::any && received != Content::any) {
    fail(ErrorCode::invalid_usage, "rank {} sends {}, but receives {}", exchange.rank,
         describe(sent), describe(received));
  }
  return sent != Content::any ? sent : received;
}

Elements input_of(const Exchange& exchange) {
  const Shape& shape = exchange.traits->shape;
  const Operand& source = exchange.source();
  if (exchange.is_in_place() && shape.splits_output() && !shape.splits_input())
    return source.block(exchange.rank);
  return source.leading(source.blocks_read);
}

/// A root that MPI gives nothing is in place to Riser.
void set_buffers(StageCall& each, const Exchange& exchange, const Elements& input,
                 const Elements& output) {
  const bool has_output = exchange.receive.blocks_written != 0;
  const MPI_Count shift = exchange.traits->shape.in_place_shift(exchange.rank) *
                          static_cast<MPI_Count>(each.call.block_bytes());
  each.call.input = input.address;
  each.call.output = has_output ? output.address : displaced(input.address, -shift);
  each.input_side = input.side;
  each.output_side = has_output ? output.side : input.side;
}

}  // namespace

StageCall call_for(const Exchange& exchange, const Arithmetic& arithmetic) {
  if (has_unequal_blocks(exchange)) {
    fail(ErrorCode::invalid_usage, "the root sends blocks of {} bytes, but receives blocks of {}",
         exchange.send.first.bytes(), exchange.receive.first.bytes());
  }
  const Traits& traits = *exchange.traits;
  // Elements have 1, 4 or 8 bytes, and a division would be much of a small call's time.
  const int shift = std::countr_zero(element_bytes(arithmetic.type));
  const auto count = static_cast<std::uint64_t>(block_bytes_of(exchange)) >> shift;
  StageCall each{
      {traits.collective, nullptr, nullptr, count, arithmetic.type, arithmetic.op, exchange.root}};
  each.call.intent.content = traits.shape.reduces ? arithmetic.content : moved_content(exchange);
  set_buffers(each, exchange, input_of(exchange), exchange.receive.first);
  return each;
}

void EvenCall::plan(std::uint64_t number) {
  if (number != 0) return;
  if (exchange_.traits->pattern == Pattern::barrier) return stages_.add(barrier_call(&token_));
  const Elements input = stages_.bytes_of(input_of(exchange_));
  const Elements output = exchange_.receive.leading(exchange_.receive.blocks_written);
  StageCall each{call_};
  set_buffers(each, exchange_, input, output);
  const bool overlaps =
      overlaps_out_of_place(each.call, exchange_.traits->shape, exchange_.rank, exchange_.ranks);
  set_buffers(each, exchange_, input, stages_.room_for(output, overlaps));
  stages_.add(each.call, each.input_side, each.output_side);
}

}  // namespace riser::mpi
