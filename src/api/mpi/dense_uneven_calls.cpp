#include "api/mpi/dense_uneven_calls.hpp"

#include <cstring>

#include "api/mpi/cards.hpp"
#include "api/mpi/host_addresses.hpp"
#include "api/mpi/uneven_call.hpp"
#include "exec/resize_message.hpp"

namespace riser::mpi {
namespace {

/// For buffers that may lie anywhere.
[[gnu::noinline]] bool are_all_on_host() {
  if (has_cards()) return false;
  require_known_buffers();
  return true;
}

}  // namespace

struct DenseUnevenCalls::Block {
  std::byte* address;
  std::uint64_t bytes;
  Content content;
};

/// Those of one buffer, which has a block for each rank if `Split`, and otherwise one.
template <bool Split, bool HasTypes>
class DenseUnevenCalls::Blocks {
 public:
  /// `element` is the last that was found for such a buffer.
  explicit Blocks(DenseElement& element) : element_(element) {}

  /// For a buffer that this rank does not ignore. Says whether its blocks may be asked for.
  bool open(const Buffer& buffer) {
    buffer_ = &buffer;
    if (buffer.address == MPI_IN_PLACE || (Split && !buffer.lists->is_whole())) return false;
    return HasTypes || take_type(buffer.type);
  }

  /// Says whether the block for this rank is valid and dense.
  bool find(int rank, Block& block) {
    const Lists* lists = buffer_->lists;
    const MPI_Count count = Split ? lists->counts[rank] : buffer_->count;
    block = {nullptr, 0, Content::any};
    if (count == 0) return true;
    if (HasTypes && !take_type((*lists->types)[rank])) return false;
    if (count < 0 || count > kMostCount || buffer_->address == nullptr) return false;
    const MPI_Count offset = Split ? (*lists->offsets)[rank] * (HasTypes ? 1 : element_.size) : 0;
    block = {displaced(buffer_->address, offset), static_cast<std::uint64_t>(count * element_.size),
             element_.content};
    const Span span = Span::of(block.address, block.bytes);
    hull_ = {std::min(hull_.begin, span.begin), std::max(hull_.end, span.end)};
    return true;
  }

  /// Of the blocks that were found.
  [[nodiscard]] bool are_surely_on_host() const {
    return hull_.empty() || is_surely_on_host(hull_);
  }

 private:
  /// No size overflows up to here.
  static constexpr MPI_Count kMostCount = MPI_Count{1} << 40;

  bool take_type(MPI_Datatype type) {
    if (type == element_.type) return true;
    const std::optional<DenseElement> found = find_dense(type);
    if (found) element_ = *found;
    return found.has_value();
  }

  DenseElement& element_;
  const Buffer* buffer_ = nullptr;
  Span hull_{UINTPTR_MAX, 0};
};

Stage DenseUnevenCalls::begin(const Arguments& arguments) {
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
    case Alltoallw:
      return begin<Alltoallw>(arguments);
    default:
      return {};
  }
}

template <Function Called>
[[gnu::flatten, gnu::noinline]] Stage DenseUnevenCalls::begin(const Arguments& arguments) {
  constexpr Shape kShape = traits_of(Called).shape;
  const int root = kShape.has_root() ? arguments.root : 0;
  if (root < 0 || root >= ranks_) return {};
  const bool has_own_block = !kShape.has_root() || root == rank_;
  // An all-to-all in place needs copies of its blocks, and open() refuses it.
  const bool has_input =
      kShape.input_blocks(1, root == rank_) != 0 &&
      (kShape.splits_input() || !has_own_block || arguments.send.address != MPI_IN_PLACE);
  const bool has_output =
      kShape.output_blocks(1, root == rank_) != 0 &&
      (kShape.splits_output() || !has_own_block || arguments.receive.address != MPI_IN_PLACE);
  Blocks<kShape.splits_input(), Called == Function::Alltoallw> input(input_element_);
  Blocks<kShape.splits_output(), Called == Function::Alltoallw> output(output_element_);
  Block source{};
  Block target{};
  if ((has_input && !(input.open(arguments.send) && input.find(rank_, source))) ||
      (has_output && !(output.open(arguments.receive) && output.find(rank_, target))))
    return {};
  if (!has_input) source = target;
  if (!has_output) target = source;
  if (source.bytes != target.bytes) return {};

  Messages& messages = messages_of(Called, root);
  auto other_job = messages.other_jobs.begin();
  for (StageCall& message : std::span(messages.calls).subspan(1)) {
    const int peer = message.call.root;
    const bool sends = message.call.collective == Collective::send;
    Block block = source;
    if (sends ? kShape.splits_input() && !input.find(peer, block)
              : kShape.splits_output() && !output.find(peer, block))
      return {};
    set_block(message, *++other_job, block);
  }
  if ((!input.are_surely_on_host() || !output.are_surely_on_host()) && !are_all_on_host())
    return {};
  if (source.address != target.address) std::memcpy(target.address, source.address, source.bytes);
  return messages.calls;
}

DenseUnevenCalls::Messages& DenseUnevenCalls::messages_of(Function function, int root) {
  std::vector<Messages>& by_root = messages_[static_cast<std::size_t>(function)];
  if (!by_root.empty() && !by_root[root].calls.empty()) [[likely]]
    return by_root[root];
  return [&] [[gnu::noinline]] () -> Messages& {
    const Traits& traits = traits_of(function);
    Messages messages;
    messages.calls.push_back({marker_call(traits.collective, root)});
    visit_uneven_messages(traits.shape, rank_, ranks_, root, [&](Collective direction, int peer) {
      messages.calls.push_back({{direction, nullptr, nullptr, 0, DataType::uint8}});
      messages.calls.back().call.root = peer;
    });
    messages.other_jobs.resize(messages.calls.size());
    by_root.resize(traits.shape.has_root() ? ranks_ : 1);
    return by_root[root] = std::move(messages);
  }();
}

/// The Runner has the planner make a job that is missing.
inline void DenseUnevenCalls::set_block(StageCall& message, std::optional<Job>& other_job,
                                        const Block& block) const {
  Call& call = message.call;
  std::optional<Job>& job = message.job;
  if (block.bytes != call.count || block.content != call.intent.content) {
    if ((block.bytes == 0) != (call.count == 0)) std::swap(job, other_job);
    call.count = block.bytes;
    call.intent.content = block.content;
    if (job && std::max(block.bytes, job->schedule.block_bytes) > chunk_bytes_) job.reset();
    if (job) resize_message(*job, call);
  }
  if (call.collective == Collective::send) {
    call.input = block.address;
    if (job) job->input = block.address;
  } else {
    call.output = block.address;
    if (job) job->output = block.address;
  }
}

}  // namespace riser::mpi
