#include "api/mpi/exchange.hpp"

#include "api/mpi/cards.hpp"
#include "collectives/shape.hpp"

namespace riser::mpi {
namespace {

struct Blocks {
  int input;
  int output;
};

/// Between two groups, the root takes no part in its own group's half of the call.
std::optional<Blocks> blocks_between_groups(const Arguments& arguments,
                                            const Membership& membership) {
  const Shape shape = shape_of(arguments.collective);
  const int ranks =
      arguments.collective == Collective::reduce_scatter ? membership.size : membership.remote_size;
  const Blocks others{shape.input_blocks(ranks, false), shape.output_blocks(ranks, false)};
  if (arguments.root >= 0 && arguments.root < membership.remote_size) return others;
  if (arguments.root == MPI_PROC_NULL) return Blocks{0, 0};
  if (arguments.root != MPI_ROOT) return std::nullopt;
  return Blocks{shape.input_blocks(ranks, true) - others.input,
                shape.output_blocks(ranks, true) - others.output};
}

std::optional<Blocks> blocks_of(const Arguments& arguments, const Membership& membership) {
  if (membership.is_inter()) return blocks_between_groups(arguments, membership);
  if (arguments.root < 0 || arguments.root >= membership.size) return std::nullopt;
  const Shape shape = shape_of(arguments.collective);
  const bool is_root = membership.rank == arguments.root;
  return Blocks{shape.input_blocks(membership.size, is_root),
                shape.output_blocks(membership.size, is_root)};
}

/// Says whether MPI would accept the operand.
bool measure(Operand& operand) {
  if (operand.blocks() == 0) return true;
  if (operand.address == MPI_IN_PLACE || operand.count < 0 ||
      !find_layout(operand.type, operand.layout))
    return false;
  MPI_Count bytes = 0;
  if (__builtin_mul_overflow(operand.count, operand.layout.size, &bytes) ||
      __builtin_mul_overflow(bytes, operand.blocks(), &bytes)) {
    return false;
  }
  return bytes == 0 || operand.address != nullptr || operand.layout.first != 0;
}

}  // namespace

bool Exchange::describe(const Arguments& arguments, const Membership& membership) {
  const std::optional<Blocks> blocks = blocks_of(arguments, membership);
  if (!blocks) return false;
  send.blocks_read = blocks->input;
  receive.blocks_written = blocks->output;

  // MPI_IN_PLACE anywhere else stays an address, which measure() refuses.
  const bool has_both = blocks->input != 0 && blocks->output != 0 && !membership.is_inter();
  if (arguments.collective == Collective::broadcast) {
    send.blocks_read = 0;
    receive.blocks_read = blocks->input;
    if (blocks->input != 0) receive.blocks_written = 0;
  } else if (arguments.collective == Collective::scatter) {
    if (has_both && receive.address == MPI_IN_PLACE) receive.blocks_written = 0;
  } else if (has_both && send.address == MPI_IN_PLACE) {
    send.blocks_read = 0;
    receive.blocks_read = std::max(blocks->input, blocks->output);
  }
  return measure(send) && measure(receive);
}

void Exchange::locate() {
  if (!has_cards()) return;
  for (Operand* operand : {&send, &receive}) {
    if (operand->blocks() != 0 && operand->block_bytes() != 0)
      operand->card = card_of(displaced(operand->address, operand->layout.first));
  }
}

}  // namespace riser::mpi
