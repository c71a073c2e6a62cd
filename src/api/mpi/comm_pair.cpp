#include "api/mpi/comm_pair.hpp"

#include <mutex>
#include <tuple>
#include <utility>

#include "api/mpi/cards.hpp"
#include "api/mpi/start.hpp"
#include "base/float_mode.hpp"
#include "comm/group.hpp"

namespace riser::mpi {
namespace {

/// Two threads' kernels may share a hardware queue, and be in another order on each rank. So a
/// process runs one at a time.
std::mutex kernel_mutex;

/// The least vote counts.
enum Vote : std::uint8_t { has_no_cards, cannot_now, can };

}  // namespace

bool CommPair::run_on_cards(Call call, std::optional<int> card, Peers& peers) {
  std::unique_lock kernel_lock(kernel_mutex, std::defer_lock);
  Vote all = has_cards() ? cannot_now : has_no_cards;
  if (card && (!card_ || card_->card() == card) && kernel_lock.try_lock()) all = can;
  StageCall vote{{Collective::all_reduce, &all, &all, 1, DataType::uint8, ReduceOp::min}};
  // A kernel cannot compare contents, so the vote does.
  vote.call.intent = {std::exchange(call.intent, {}).content, Purpose::card_vote};
  host_->run({&vote, 1}, peers);
  tries_cards_ = all != has_no_cards;
  if (all != can) return false;

  if (!card_) {
    card_ = start_comm(card, "stages its card buffers through host memory", peers);
    // A peer may need this rank's progress to leave the start's last call of MPI.
    host_->run({&vote, 1}, peers);
  }
  tries_cards_ = card_ != nullptr;
  if (tries_cards_) launch(call, *card);
  return tries_cards_;
}

/// Every rank has voted, and so none needs MPI's progress to get here.
void CommPair::launch(Call call, int card) {
  const DefaultFloatMode mode;
  const CardWork work(card);
  const Shape shape = shape_of(call.collective);
  void* const output = call.output;
  const std::size_t bytes =
      overlaps_out_of_place(call, shape, card_->rank(), card_->size())
          ? call.block_bytes() * shape.output_blocks(card_->size(), card_->rank() == call.root)
          : 0;
  if (bytes > card_scratch_bytes_) {
    card_scratch_ = hip::allocate(bytes);
    card_scratch_bytes_ = bytes;
  }
  if (bytes != 0) call.output = card_scratch_.get();
  submit(card_, call, work.stream());
  if (bytes != 0) work.start_copy(output, call.output, bytes);
  work.finish();
  if (const auto error = card_->failure()) throw Error(*error);
}

void CommPair::leak_card_resources() {
  if (card_) std::ignore = new std::shared_ptr(std::move(card_));
  std::ignore = card_scratch_.release();
}

void CommPair::abort() {
  const DefaultFloatMode mode;
  host_->comm().abort();
  if (card_) card_->abort();
}

}  // namespace riser::mpi
