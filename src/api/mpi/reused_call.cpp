#include "api/mpi/reused_call.hpp"

#include "api/mpi/cards.hpp"
#include "api/mpi/uneven_call.hpp"
#include "exec/resize_message.hpp"

namespace riser::mpi {

ReusedCall::ReusedCall(const Call& marker, const Membership& membership, std::uint64_t chunk_bytes)
    : rank_(membership.rank), chunk_bytes_(chunk_bytes), calls_{{marker}} {
  const auto add = [&](Collective direction, int peer) {
    Call& message = calls_.emplace_back(marker).call;
    message.collective = direction;
    message.root = peer;
  };
  visit_uneven_messages(shape_of(marker.collective), rank_, membership.size, marker.root, add);
  other_jobs_.resize(calls_.size());
}

/// The Runner has the planner make a job that is missing.
void ReusedCall::set_block(StageCall& message, const Block& block) {
  Call& call = message.call;
  std::optional<Job>& job = message.job;
  if (block.bytes != call.count || block.content != call.intent.content) {
    if ((block.bytes == 0) != (call.count == 0))
      std::swap(job, other_jobs_[&message - calls_.data()]);
    call.count = block.bytes;
    call.intent.content = block.content;
    if (job && std::max(block.bytes, job->schedule.block_bytes) > chunk_bytes_) job.reset();
    if (job) resize_message(*job, call);
  }
  set_address(message, block.address);
}

void ReusedCall::set_address(StageCall& message, std::byte* address) {
  if (is_send(message)) {
    message.call.input = address;
    if (message.job) message.job->input = address;
  } else {
    message.call.output = address;
    if (message.job) message.job->output = address;
  }
}

[[gnu::noinline]] bool ReusedCall::are_all_on_host() {
  if (has_cards()) return false;
  require_known_buffers();
  return true;
}

bool ReusedCall::reserve_scratch(std::uint64_t bytes) {
  // It is never freed, and there may be a call for each root.
  const Call& marker = calls_.front().call;
  const bool has_other_root = shape_of(marker.collective).has_root() && marker.root != rank_;
  if (bytes > (has_other_root ? 4 << 10 : 64 << 10)) return false;
  if (bytes > scratch_.size()) scratch_.resize(bytes);
  return true;
}

void ReusedCall::give_request(const Arguments& arguments, ErrorComm error_comm) {
  request_.emplace(arguments, std::move(error_comm));
  has_given_stage_ = false;
}

Stage ReusedCall::next_stage() {
  if (!std::exchange(has_given_stage_, true)) return calls_;
  finish();
  return {};
}

void ReusedCall::stay_open() {
  hold_handles(held_.emplace());
  request_.value().make_pending();
}

void ReusedCall::complete(const Error* error) {
  // Also when an error handler throws.
  const auto close = [](ReusedCall* call) {
    call->request_.reset();
    call->held_.reset();
    call->is_open_.store(false, std::memory_order_release);
  };
  const std::unique_ptr<ReusedCall, decltype(close)> closing(this, close);
  request_.value().complete(error);
}

}  // namespace riser::mpi
