#include "api/mpi/local_reduction.hpp"

#include <array>

namespace riser::mpi {
namespace {

/// A round's contributions stay in a core's cache.
constexpr MPI_Count kRoundBytes = 256 << 10;
/// Up to so many bytes of contributions, one hop matters more than the traffic.
constexpr MPI_Count kDirectBytes = 16 << 10;
constexpr int kMostDirectRanks = 8;

bool is_direct(const Exchange& exchange, const Elements& input) {
  const Traits& traits = *exchange.traits;
  // Only one of two ranks then needs the other's contribution.
  const bool is_one_way = exchange.ranks == 2 && (traits.shape.has_root() || traits.scans());
  return traits.shape.splits_input() || is_one_way ||
         (input.bytes() * exchange.ranks <= kDirectBytes &&
          (exchange.ranks <= kMostDirectRanks || traits.shape.has_root()));
}

}  // namespace

LocalReduction::LocalReduction(Exchange exchange, const Arithmetic& label)
    : ServedCall(std::move(exchange)),
      label_(label),
      input_(exchange_.source().leading(exchange_.source().blocks_read)),
      is_direct_(is_direct(exchange_, input_)),
      round_count_(std::max<MPI_Count>(
          std::max(kRoundBytes / exchange_.ranks, kLeastMessageBytes) / input_.layout.size, 1)) {
  roles_.reserve(exchange_.ranks);
  for (MPI_Count next = 0; std::ssize(roles_) < exchange_.ranks;
       next += roles_.back().slice.count) {
    roles_.push_back(role_of(static_cast<int>(roles_.size()), next));
    rounds_ = std::max(rounds_, (roles_.back().slice.count + round_count_ - 1) / round_count_);
  }

  const Elements first = input(slice_of(exchange_.rank, 0));
  if (first.count == 0) return;
  const Elements whole = with_padding(first);
  scratch_stride_ = static_cast<MPI_Count>(
      round_up(whole.layout.reach + (whole.count - 1) * std::abs(whole.layout.extent),
               alignof(std::max_align_t)));
  scratch_ = Mirror(std::array{whole, whole.moved_by((exchange_.ranks - 1) * scratch_stride_)});
  first_scratch_ = first.moved_by(scratch_.shift());
}

/// `next_element` is the first after the slices of lower ranks, where those do not overlap.
LocalReduction::Role LocalReduction::role_of(int rank, MPI_Count next_element) const {
  const Traits& traits = *exchange_.traits;
  int last = traits.shape.has_root() && rank != exchange_.root ? -1 : exchange_.ranks - 1;
  if (traits.scans()) last = traits.pattern == Pattern::inclusive_scan ? rank : rank - 1;
  if (!exchange_.shares.empty()) return {{next_element, exchange_.shares[rank]}, last};
  if (is_direct_ && !traits.shape.splits_input()) return {{0, last < 0 ? 0 : input_.count}, last};
  const MPI_Count count = (input_.count + exchange_.ranks - 1) / exchange_.ranks;
  return {{next_element, std::min(count, input_.count - next_element)}, last};
}

LocalReduction::Slice LocalReduction::slice_of(int rank, MPI_Count round) const {
  const Slice whole = slice_of(rank);
  const MPI_Count done = std::min(round * round_count_, whole.count);
  return {whole.first + done, std::min(round_count_, whole.count - done)};
}

bool LocalReduction::collects(int collector, int contributor) const {
  if (is_direct_) return contributor <= last_contributor(collector);
  return exchange_.traits->pattern != Pattern::exclusive_scan || contributor < exchange_.ranks - 1;
}

Elements LocalReduction::output(Slice slice) const {
  const MPI_Count start =
      exchange_.traits->shape.splits_input() ? slice_of(exchange_.rank).first : 0;
  return exchange_.receive.first.part(slice.first - start, slice.count);
}

Elements LocalReduction::operand(int contributor, MPI_Count round) const {
  const int rank = exchange_.rank;
  const Slice slice = slice_of(rank, round);
  const bool is_apart =
      !exchange_.is_in_place() && exchange_.send.first.address != exchange_.receive.first.address;
  if (is_apart && contributor == last_contributor(rank)) return output(slice);
  // The first is never written.
  if (is_apart && contributor == 0 && rank == 0) return input(slice);
  return first_scratch_.moved_by(contributor * scratch_stride_).part(0, slice.count);
}

[[gnu::flatten]] void LocalReduction::plan(std::uint64_t number) {
  const auto round = static_cast<MPI_Count>(is_direct_ ? number : number / 2);
  if (!is_direct_ && number % 2 == 1) {
    reduce(round);
    return return_results(round);
  }
  if (is_direct_ && round != 0) reduce(round - 1);
  if (round < rounds_) return collect(round);

  // In place, a reduce-scatter's result waits in its own slice until all others have been sent.
  if (exchange_.is_in_place() && exchange_.traits->shape.splits_input()) {
    const Slice own = slice_of(exchange_.rank);
    stages_.add_copy(stages_.bytes_of(input(own), true), output(own));
  }
}

void LocalReduction::collect(MPI_Count round) {
  const int rank = exchange_.rank;
  const int ranks = exchange_.ranks;
  // A ReusedReduceScatter has a message for each share, and even an empty one takes a number.
  const bool has_empty_messages = !exchange_.shares.empty() && round == 0;
  add_marker(label_.op, label_.purpose);
  for (int step = 1; step < ranks; ++step) {
    const int peer = (rank + step) % ranks;
    const Slice slice = slice_of(peer, round);
    if ((slice.count != 0 || has_empty_messages) && collects(peer, rank))
      add_send(peer, input(slice));
  }
  const Slice own = slice_of(rank, round);
  for (int peer = 0; peer < ranks && own.count == 0 && has_empty_messages; ++peer) {
    if (peer != rank) add_receive(peer, input(own));
  }
  for (int peer = 0; peer < ranks && own.count != 0; ++peer) {
    if (!collects(rank, peer)) continue;
    if (peer != rank) {
      add_receive(peer, operand(peer, round));
    } else {
      stages_.add_copy(input(own), operand(peer, round));
    }
  }
}

void LocalReduction::reduce(MPI_Count round) {
  const int rank = exchange_.rank;
  const Slice own = slice_of(rank, round);
  if (own.count == 0) return;
  for (int peer = 1; peer < exchange_.ranks && collects(rank, peer); ++peer) {
    stages_.add_reduction(operand(peer - 1, round), operand(peer, round), exchange_.op);
  }
  if (last_contributor(rank) >= 0)
    stages_.add_copy(operand(last_contributor(rank), round),
                     exchange_.is_in_place() ? input(own) : output(own));
}

[[gnu::noinline]] void LocalReduction::return_results(MPI_Count round) {
  const int rank = exchange_.rank;
  const int ranks = exchange_.ranks;
  add_marker(label_.op, label_.purpose);
  for (int step = 1; step < ranks; ++step) {
    const int peer = (rank + step) % ranks;
    if (slice_of(rank, round).count != 0 && last_contributor(peer) >= 0)
      add_send(peer, operand(last_contributor(peer), round));
    if (const Slice slice = slice_of(peer, round); slice.count != 0 && last_contributor(rank) >= 0)
      add_receive(peer, output(slice));
  }
}

}  // namespace riser::mpi
