#include "api/mpi/reused_reduce_scatter.hpp"

#include <cstring>

#include "api/mpi/local_reduction.hpp"

namespace riser::mpi {

ReusedReduceScatter::ReusedReduceScatter(const Arithmetic& label, const Membership& membership,
                                         std::uint64_t chunk_bytes)
    : ReusedCall(marker_call(Collective::reduce_scatter, 0, label.op, label.purpose), membership,
                 chunk_bytes),
      ranks_(membership.size),
      offsets_(ranks_ + 1) {}

bool ReusedReduceScatter::find_shares(const Numbers& counts) {
  if (counts.is_null()) return false;
  bool is_uneven = false;
  for (int rank = 0; rank < ranks_; ++rank) {
    const MPI_Count count = counts[rank];
    if (count < 0 || count > kMostReadCount ||
        count * type_.dense.size > LocalReduction::kLeastMessageBytes)
      return false;
    offsets_[rank + 1] = offsets_[rank] + count * type_.dense.size;
    is_uneven = is_uneven || count != counts[0];
  }
  count_ = static_cast<int>(counts[rank_]);
  return is_uneven;
}

bool ReusedReduceScatter::take_blocks(const Arguments& arguments) {
  const Buffer& receive = arguments.receive;
  const void* input =
      arguments.send.address == MPI_IN_PLACE ? receive.address : arguments.send.address;
  if (!type_.take(receive.type) || type_.other || !find_shares(receive.lists->counts) ||
      input == nullptr || receive.address == MPI_IN_PLACE ||
      (receive.address == nullptr && count_ != 0))
    return false;
  const std::uint64_t own_bytes = share_bytes(rank_);
  const bool is_sure = is_surely_on_host(Span::of(input, offsets_.back())) &&
                       (count_ == 0 || is_surely_on_host(Span::of(receive.address, own_bytes)));
  if ((!is_sure && !are_all_on_host()) || !reserve_scratch(ranks_ * own_bytes)) return false;

  const auto share_of = [&](int rank) {
    return displaced(input, static_cast<MPI_Count>(offsets_[rank]));
  };
  for (StageCall& message : messages()) {
    const int peer = message.call.root;
    const std::uint64_t bytes = is_send(message) ? share_bytes(peer) : own_bytes;
    set_block(message, {is_send(message) ? share_of(peer) : contribution(peer), bytes,
                        bytes == 0 ? Content::any : type_.dense.content});
  }
  if (count_ != 0) std::memcpy(contribution(rank_), share_of(rank_), own_bytes);
  op_ = arguments.op;
  output_ = displaced(receive.address, 0);
  return true;
}

void ReusedReduceScatter::finish() {
  if (count_ == 0) return;
  for (int rank = 1; rank < ranks_; ++rank) {
    check(PMPI_Reduce_local(contribution(rank - 1), contribution(rank), count_, type_.dense.type,
                            op_));
  }
  std::memcpy(output_, contribution(ranks_ - 1), share_bytes(rank_));
}

}  // namespace riser::mpi
