#include "api/mpi/exchange.hpp"

#include <cstring>
#include <span>
#include <utility>

#include "api/mpi/cards.hpp"
#include "api/mpi/host_addresses.hpp"

namespace riser::mpi {
namespace {

struct Blocks {
  int input;
  int output;
};

/// Between two groups, the root takes no part in its own group's half of the call.
std::optional<Blocks> blocks_between_groups(const Traits& traits, int root,
                                            const Membership& membership) {
  const Shape& shape = traits.shape;
  const int ranks =
      traits.collective == Collective::reduce_scatter ? membership.size : membership.remote_size;
  const Blocks others{shape.input_blocks(ranks, false), shape.output_blocks(ranks, false)};
  if (root >= 0 && root < membership.remote_size) return others;
  if (root == MPI_PROC_NULL) return Blocks{0, 0};
  if (root != MPI_ROOT) return std::nullopt;
  return Blocks{shape.input_blocks(ranks, true) - others.input,
                shape.output_blocks(ranks, true) - others.output};
}

std::optional<Blocks> blocks_among_neighbours(const Shape& shape, const Membership& membership) {
  int topology = MPI_UNDEFINED;
  int sources = 0;
  int targets = 0;
  check(PMPI_Topo_test(membership.comm, &topology));
  if (topology == MPI_CART) {
    check(PMPI_Cartdim_get(membership.comm, &sources));
    targets = sources *= 2;
  } else if (topology == MPI_GRAPH) {
    check(PMPI_Graph_neighbors_count(membership.comm, membership.rank, &sources));
    targets = sources;
  } else if (topology == MPI_DIST_GRAPH) {
    int is_weighted = 0;
    check(PMPI_Dist_graph_neighbors_count(membership.comm, &sources, &targets, &is_weighted));
  } else {
    return std::nullopt;
  }
  return Blocks{shape.splits_input() ? targets : std::min(targets, 1), sources};
}

std::optional<Blocks> blocks_of(const Traits& traits, int root, const Membership& membership) {
  if (traits.pattern == Pattern::barrier) return Blocks{0, 0};
  if (traits.pattern == Pattern::neighbours)
    return blocks_among_neighbours(traits.shape, membership);
  if (membership.is_inter()) return blocks_between_groups(traits, root, membership);
  if (root < 0 || root >= membership.size) return std::nullopt;
  const bool is_root = membership.rank == root;
  return Blocks{traits.shape.input_blocks(membership.size, is_root),
                traits.shape.output_blocks(membership.size, is_root)};
}

/// Whether MPI would accept so many such blocks at this address.
bool is_valid(const Elements& block, int blocks, const void* base) {
  MPI_Count bytes = 0;
  if (block.count < 0 || __builtin_mul_overflow(block.count, block.layout.size, &bytes) ||
      __builtin_mul_overflow(bytes, blocks, &bytes)) {
    return false;
  }
  return bytes == 0 || base != nullptr || displaced(block.address, block.layout.first) != nullptr;
}

[[gnu::noinline]] bool measure_each(Operand& operand, const Lists& lists) {
  const Elements& first = operand.first;
  if (!lists.is_whole() || (!lists.types && !find_layout(first.type, operand.first.layout)))
    return false;
  operand.uneven.reserve(operand.blocks());
  for (int index = 0; index < operand.blocks(); ++index) {
    const MPI_Count count = lists.counts[index];
    const MPI_Count offset = (*lists.offsets)[index];
    Elements block = first.part(offset, count);
    if (lists.types) {
      block.address = displaced(first.address, offset);
      // Programs give any type for an empty block.
      block.type = count == 0 ? MPI_BYTE : (*lists.types)[index];
      if (!find_layout(block.type, block.layout)) return false;
    }
    if (!is_valid(block, 1, first.address)) return false;
    operand.uneven.push_back(block);
  }
  return true;
}

/// Says whether MPI would accept the operand.
[[gnu::always_inline]] inline bool measure(Operand& operand, const Lists* lists) {
  Elements& first = operand.first;
  if (operand.blocks() == 0) return true;
  if (first.address == MPI_IN_PLACE) return false;
  if (lists != nullptr) return measure_each(operand, *lists);
  return find_layout(first.type, first.layout) && is_valid(first, operand.blocks(), first.address);
}

}  // namespace

MPI_Count Numbers::operator[](int index) const {
  if (!is_wide_) return static_cast<const int*>(values_)[index];
  MPI_Count value = 0;
  std::memcpy(&value, displaced(values_, index * MPI_Count{sizeof value}), sizeof value);
  return value;
}

std::vector<Elements> Operand::runs(int count) const {
  std::vector<Elements> runs = uneven.empty() ? std::vector{leading(count)}
                                              : std::vector(uneven.begin(), uneven.begin() + count);
  std::erase_if(runs, [](const Elements& run) { return run.bytes() == 0; });
  return runs;
}

Span Operand::hull() const {
  if (uneven.empty())
    return blocks() == 0 || first.bytes() == 0 ? Span{} : leading(blocks()).hull();
  Span all{UINTPTR_MAX, 0};
  for (const Elements& block : uneven) {
    if (block.bytes() == 0) continue;
    const Span span = block.hull();
    all = {std::min(all.begin, span.begin), std::max(all.end, span.end)};
  }
  return all.empty() ? Span{} : all;
}

bool Exchange::describe(const Arguments& arguments, const Membership& membership) {
  rank = membership.rank;
  ranks = membership.size;
  const std::optional<Blocks> blocks = blocks_of(*traits, root, membership);
  if (!blocks) return false;
  send.blocks_read = blocks->input;
  receive.blocks_written = blocks->output;
  receive.may_stay = traits->pattern == Pattern::neighbours;

  // MPI_IN_PLACE anywhere else stays an address, which measure() refuses.
  const bool has_both =
      blocks->input != 0 && blocks->output != 0 && !membership.is_inter() && !receive.may_stay;
  if (traits->collective == Collective::broadcast) {
    send.blocks_read = 0;
    receive.blocks_read = blocks->input;
    if (blocks->input != 0) receive.blocks_written = 0;
  } else if (traits->collective == Collective::scatter) {
    if (has_both && receive.first.address == MPI_IN_PLACE) receive.blocks_written = 0;
  } else if (has_both && send.first.address == MPI_IN_PLACE) {
    send.blocks_read = 0;
    receive.blocks_read = std::max(blocks->input, blocks->output);
  }
  if (!traits->shape.reduces)
    return measure(send, arguments.send.lists) && measure(receive, arguments.receive.lists);

  send.first.count = receive.first.count;
  send.first.type = receive.first.type;
  if (traits->pattern == Pattern::exclusive_scan && rank == 0) {
    receive.may_stay = true;
    if (receive.first.address == nullptr && !is_in_place()) receive.blocks_written = 0;
  }
  const Lists* lists = arguments.receive.lists;
  return (lists == nullptr || describe_shares(lists->counts)) && measure(send, nullptr) &&
         measure(receive, nullptr);
}

[[gnu::noinline]] bool Exchange::describe_shares(const Numbers& counts) {
  if (counts.is_null()) return false;
  MPI_Count total = 0;
  for (int index = 0; index < ranks; ++index) {
    if (shares.emplace_back(counts[index]) < 0 ||
        __builtin_add_overflow(total, shares.back(), &total))
      return false;
  }
  if (std::ranges::count(shares, shares.front()) == ranks) {
    traits = &traits_of(Function::Reduce_scatter_block);
    send.first.count = receive.first.count = shares.front();
    shares.clear();
    return true;
  }
  send.first.count = total;
  receive.first.count = is_in_place() ? total : shares[rank];
  send.blocks_read = std::min(send.blocks_read, 1);
  receive.blocks_read = std::min(receive.blocks_read, 1);
  return true;
}

bool Exchange::locate() {
  for (Operand* operand : {&send, &receive}) {
    const std::span blocks = operand->uneven.empty()
                                 ? std::span(&operand->first, std::min(operand->blocks(), 1))
                                 : std::span(operand->uneven);
    bool is_first = true;
    for (const Elements& block : blocks) {
      if (block.bytes() == 0) continue;
      const std::byte* data = displaced(block.address, block.layout.first);
      const bool is_sure = mpi::is_surely_on_host(Span::of(data, 1));
      is_surely_on_host = is_surely_on_host && is_sure;
      const std::optional<int> card = !is_sure && has_cards() ? card_of(data) : std::nullopt;
      if (!std::exchange(is_first, false) && card != operand->card) return false;
      operand->card = card;
    }
  }
  return true;
}

}  // namespace riser::mpi
