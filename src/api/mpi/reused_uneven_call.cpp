#include "api/mpi/reused_uneven_call.hpp"

#include <cstring>

#include "api/mpi/cards.hpp"
#include "api/mpi/uneven_call.hpp"
#include "exec/resize_message.hpp"

namespace riser::mpi {
namespace {

/// It is never freed. Packing more takes far longer than setting up an UnevenCall.
constexpr MPI_Count kMostScratchBytes = 64 << 10;

/// For buffers that may lie anywhere.
[[gnu::noinline]] bool are_all_on_host() {
  if (has_cards()) return false;
  require_known_buffers();
  return true;
}

bool is_send(const StageCall& message) { return message.call.collective == Collective::send; }

void set_address(StageCall& message, std::byte* address) {
  if (is_send(message)) {
    message.call.input = address;
    if (message.job) message.job->input = address;
  } else {
    message.call.output = address;
    if (message.job) message.job->output = address;
  }
}

}  // namespace

ReusedUnevenCall::ReusedUnevenCall(const Traits& traits, int root, const Membership& membership,
                                   std::uint64_t chunk_bytes)
    : rank_(membership.rank), chunk_bytes_(chunk_bytes) {
  calls_.push_back({marker_call(traits.collective, root)});
  const auto add = [&](Collective direction, int peer) {
    calls_.push_back({{direction, nullptr, nullptr, 0, DataType::uint8, ReduceOp::sum, peer}});
  };
  visit_uneven_messages(traits.shape, rank_, membership.size, root, add);
  other_jobs_.resize(calls_.size());
}

bool ReusedUnevenCall::begin(const Arguments& arguments) {
  if (is_open_.load(std::memory_order_acquire)) return false;
  switch (arguments.function) {
    using enum Function;
    case Gatherv:
      return begin<Gatherv>(arguments);
    case Scatterv:
      return begin<Scatterv>(arguments);
    case Allgatherv:
      return begin<Allgatherv>(arguments);
    case Alltoallv:
      return begin<Alltoallv>(arguments);
    default:
      return begin<Alltoallw>(arguments);
  }
}

template <Function Called>
bool ReusedUnevenCall::begin(const Arguments& arguments) {
  constexpr Shape kShape = traits_of(Called).shape;
  constexpr bool kScatters = Called == Function::Scatterv;
  const bool is_root = !kShape.has_root() || arguments.root == rank_;
  const bool is_in_place =
      is_root && (kScatters ? arguments.receive : arguments.send).address == MPI_IN_PLACE;
  const bool is_overwritten = is_in_place && kShape.splits_input() && !kScatters;
  const bool has_input =
      kShape.input_blocks(1, is_root) != 0 && (kShape.splits_input() || !is_in_place);
  const bool has_output =
      kShape.output_blocks(1, is_root) != 0 && (kShape.splits_output() || !is_in_place);
  BlockReader<kShape.splits_input(), Called == Function::Alltoallw> input(
      is_overwritten ? arguments.receive : arguments.send, input_type_);
  BlockReader<kShape.splits_output(), Called == Function::Alltoallw> output(arguments.receive,
                                                                            output_type_);
  if ((has_input && !input.open()) || (has_output && !output.open())) return false;

  packings_.clear();
  Block source;
  for (StageCall& message : std::span(calls_).subspan(1)) {
    const int peer = message.call.root;
    const bool is_found = !is_send(message) ? output.find(peer, source)
                          : has_input       ? input.find(peer, source)
                                            : output.find(rank_, source);
    if (!is_found) return false;
    set_block(message, source, is_overwritten && is_send(message));
  }
  Block target;
  if (is_root &&
      ((has_input && !input.find(rank_, source)) || (has_output && !output.find(rank_, target))))
    return false;
  const bool copies = is_root && !is_in_place;
  if ((copies && source.bytes != target.bytes) ||
      ((!input.are_surely_on_host() || !output.are_surely_on_host()) && !are_all_on_host()) ||
      (!packings_.empty() && !pack_blocks()))
    return false;

  if (copies && (source.gapped != nullptr || target.gapped != nullptr)) {
    copy(source.elements(), target.elements());
  } else if (copies && source.address != target.address) {
    std::memcpy(target.address, source.address, source.bytes);
  }
  is_open_.store(true, std::memory_order_relaxed);
  return true;
}

/// The Runner has the planner make a job that is missing.
void ReusedUnevenCall::set_block(StageCall& message, const Block& block, bool apart) {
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
  if (block.gapped != nullptr || apart) [[unlikely]]
    packings_.push_back({block.elements(), &message});
}

/// Says whether they fit.
[[gnu::noinline]] bool ReusedUnevenCall::pack_blocks() {
  MPI_Count bytes = 0;
  for (const Packing& packing : packings_) {
    if ((bytes += packing.elements.bytes()) > kMostScratchBytes) return false;
  }
  if (std::ssize(scratch_) < bytes) scratch_.resize(bytes);
  std::byte* room = scratch_.data();
  for (const auto& [elements, message] : packings_) {
    set_address(*message, room);
    if (is_send(*message)) pack(elements, room);
    room += elements.bytes();
  }
  return true;
}

[[gnu::noinline]] void ReusedUnevenCall::unpack_blocks() const {
  for (const auto& [elements, message] : packings_) {
    if (!is_send(*message)) unpack(static_cast<const std::byte*>(message->call.output), elements);
  }
}

void ReusedUnevenCall::give_request(const Arguments& arguments, ErrorComm error_comm) {
  request_.emplace(arguments, std::move(error_comm));
  has_given_stage_ = false;
}

Stage ReusedUnevenCall::next_stage() {
  if (!std::exchange(has_given_stage_, true)) return calls_;
  unpack_blocks();
  return {};
}

void ReusedUnevenCall::stay_open() {
  HeldHandles& held = held_.emplace();
  for (const Packing& packing : packings_) held.add(packing.elements.type);
  request_.value().make_pending();
}

void ReusedUnevenCall::complete(const Error* error) {
  request_.value().complete(error);
  request_.reset();
  held_.reset();
  is_open_.store(false, std::memory_order_release);
}

[[gnu::noinline]] const std::shared_ptr<ReusedUnevenCall>* ReusedUnevenCalls::add(
    const Arguments& arguments) {
  const Traits& traits = traits_of(arguments.function);
  auto& by_root = calls_[static_cast<std::size_t>(arguments.function)];
  by_root.resize(traits.shape.has_root() ? membership_.size : 1);
  if (arguments.root < 0 || arguments.root >= std::ssize(by_root)) return nullptr;
  return &(by_root[arguments.root] = std::make_shared<ReusedUnevenCall>(traits, arguments.root,
                                                                        membership_, chunk_bytes_));
}

}  // namespace riser::mpi
