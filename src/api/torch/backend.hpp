#pragma once

#include <torch/version.h>

#include <numeric>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "api/torch/flight_recorder.hpp"
#include "api/torch/python_lock.hpp"
#include "api/torch/sparse.hpp"
#include "api/torch/timeout_messages.hpp"
#include "api/torch/tracking_composer.hpp"
#include "api/torch/work.hpp"
#include "base/float_mode.hpp"

namespace riser::pytorch {

/// The c10d backend. Where PyTorch has renamed a call, the old name serves both.
class Backend final : public c10d::Backend {
  using Handle = c10::intrusive_ptr<c10d::Work>;
  using Child = c10::intrusive_ptr<c10d::Backend>;
  using List = std::vector<at::Tensor>;
  using Lists = std::vector<List>;
  using Type = c10d::OpType;
  using Time = std::chrono::milliseconds;

 public:
  Backend(const ProgressThread::Membership& membership,
          std::shared_ptr<ProgressThread> progress_thread)
      : c10d::Backend(membership.rank, membership.size),
        name_(membership.name),
        members_(membership.members),
        progress_thread_(std::move(progress_thread)),
        timeout_seconds_(membership.timeout_seconds) {}

  ~Backend() override { Backend::shutdown(); }

  // NOLINTNEXTLINE(readability-const-return-type)
  [[nodiscard]] const std::string getBackendName() const override { return "riser"; }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return collectives_; }
  void abort() override { progress_thread_->abort(); }

  void shutdown() override {
    without_gil([&] { progress_thread_->close(); });
  }

  void setTimeout(Time timeout) override { timeout_seconds_ = seconds_in(timeout); }

  /// A copy, since a split changes what it is given.
  c10::intrusive_ptr<Options> getBackendOptions() override {
    auto options = c10::make_intrusive<Options>(getBackendName(), timeout());
    options->group_name = getGroupUid();
    options->global_ranks_in_group.assign(members_.begin(), members_.end());
    return options;
  }

  [[nodiscard]] bool supportsSplitting() const override { return true; }
  [[nodiscard]] bool supportsShrinking() const override { return true; }
  Child split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
              const c10::intrusive_ptr<Options>& options) override;
  Child shrink(const std::vector<std::int64_t>& excluded, int flags,
               const c10::intrusive_ptr<Options>& options) override;

  Handle allreduce(List& tensors, const c10d::AllreduceOptions& options) override {
    if (first(tensors).is_sparse()) return allreduce_sparse(tensors, options);
    return run(Type::ALLREDUCE, "riser:all_reduce", options, [&](TrackingComposer& composer) {
      composer.all_reduce(composer.inout(tensors), reducer_of(options.reduceOp, tensors[0]));
    });
  }

  Handle allreduce_coalesced(List& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override {
    return run(
        Type::ALLREDUCE_COALESCED, "riser:all_reduce", options, [&](TrackingComposer& composer) {
          for (const at::Tensor& tensor : tensors)
            composer.all_reduce(composer.inout(tensor), reducer_of(options.reduceOp, tensor));
        });
  }

  Handle allreduce_sparse(List& tensors, const c10d::AllreduceOptions& options) override;

  Handle reduce(List& tensors, const c10d::ReduceOptions& options) override {
    return run(Type::REDUCE, "riser:reduce", options, [&](TrackingComposer& composer) {
      composer.reduce(composer.inout(single(tensors)), reducer_of(options.reduceOp, tensors[0]),
                      options.rootRank);
    });
  }

  Handle broadcast(List& tensors, const c10d::BroadcastOptions& options) override {
    return run(Type::BROADCAST, "riser:broadcast", options, [&](TrackingComposer& composer) {
      composer.broadcast(composer.inout(tensors), options.rootRank, options.rootTensor);
    });
  }

  Handle allgather(Lists& outputs, List& inputs, const c10d::AllgatherOptions& options) override {
    return run(Type::ALLGATHER, "riser:all_gather", options, [&](TrackingComposer& composer) {
      require_pairs(outputs, inputs);
      List joined;
      for (const List& list : outputs) {
        const List& checked = per_rank(list, inputs.size());
        joined.insert(joined.end(), checked.begin(), checked.end());
      }
      composer.all_gather(composer.out(joined), composer.in(inputs));
    });
  }

  Handle _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override {
    return all_gather_each(Type::_ALLGATHER_BASE, {output}, {input}, options);
  }

  Handle allgather_into_tensor_coalesced(List& outputs, List& inputs,
                                         const c10d::AllgatherOptions& options) override {
    return all_gather_each(Type::COALESCED, outputs, inputs, options);
  }

  /// `outputs` has a list for each rank, with a tensor for each input.
  Handle allgather_coalesced(Lists& outputs, List& inputs,
                             const c10d::AllgatherOptions& options) override {
    return run(Type::ALLGATHER_COALESCED, "riser:all_gather", options,
               [&](TrackingComposer& composer) {
                 std::vector<std::vector<Tensor>> by_input(inputs.size());
                 for (const List& list : per_rank(outputs)) {
                   require_pairs(list, inputs);
                   for (std::size_t i = 0; i < list.size(); ++i)
                     by_input[i].push_back(composer.out(list[i]));
                 }
                 for (std::size_t i = 0; i < inputs.size(); ++i)
                   composer.all_gather(by_input[i], composer.in(inputs[i]));
               });
  }

  Handle reduce_scatter(List& outputs, Lists& inputs,
                        const c10d::ReduceScatterOptions& options) override {
    return run(
        Type::REDUCE_SCATTER, "riser:reduce_scatter", options, [&](TrackingComposer& composer) {
          const at::Tensor& output = single(outputs);
          composer.reduce_scatter(composer.out(output), composer.in(per_rank(single(inputs))),
                                  reducer_of(options.reduceOp, output));
        });
  }

  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    return reduce_scatter_each(Type::_REDUCE_SCATTER_BASE, {output}, {input}, options);
  }

  Handle reduce_scatter_tensor_coalesced(List& outputs, List& inputs,
                                         const c10d::ReduceScatterOptions& options) override {
    return reduce_scatter_each(Type::COALESCED, outputs, inputs, options);
  }

  Handle gather(Lists& outputs, List& inputs, const c10d::GatherOptions& options) override {
    return run(Type::GATHER, "riser:gather", options, [&](TrackingComposer& composer) {
      composer.gather(composer.out(at_root(outputs, options.rootRank)), composer.in(single(inputs)),
                      options.rootRank);
    });
  }

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 214
  Handle gather_single(at::Tensor& output, at::Tensor& input,
                       const c10d::GatherOptions& options) override {
    return run(Type::GATHER, "riser:gather", options, [&](TrackingComposer& composer) {
      composer.gather(composer.out(List{output}), composer.in(input), options.rootRank);
    });
  }
#endif

  Handle scatter(List& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    return run(Type::SCATTER, "riser:scatter", options, [&](TrackingComposer& composer) {
      composer.scatter(composer.out(single(outputs)),
                       composer.in(at_root(inputs, options.rootRank)), options.rootRank);
    });
  }

  Handle alltoall(List& outputs, List& inputs, const c10d::AllToAllOptions& options) override {
    return run(Type::ALLTOALL, "riser:all_to_all", options, [&](TrackingComposer& composer) {
      composer.all_to_all(composer.out(outputs), composer.in(inputs));
    });
  }

  Handle alltoall_base(at::Tensor& output, at::Tensor& input,
                       std::vector<std::int64_t>& output_splits,
                       std::vector<std::int64_t>& input_splits,
                       const c10d::AllToAllOptions& options) override {
    const auto rows = [](const at::Tensor& tensor) {
      return tensor.dim() > 0 ? tensor.size(0) : 1;
    };
    return run(Type::ALLTOALL_BASE, "riser:all_to_all", options, [&](TrackingComposer& composer) {
      composer.all_to_all(composer.out(output), {rows(output), output_splits}, composer.in(input),
                          {rows(input), input_splits});
    });
  }

  Handle barrier(const c10d::BarrierOptions& options) override {
    return run(Type::BARRIER, "riser:barrier", options,
               [](TrackingComposer& composer) { composer.barrier(); });
  }

  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  Handle send(List& tensors, int peer, int tag) override {
    return run(Type::SEND, "riser:send", CallOptions(), [&](TrackingComposer& composer) {
      composer.send(composer.in(single(tensors)), peer, tag);
    });
  }

  Handle recv(List& tensors, int peer, int tag) override {
    return run(Type::RECV, "riser:recv", CallOptions(), [&](TrackingComposer& composer) {
      composer.receive(composer.inout(single(tensors)), peer, tag);
    });
  }

  Handle recvAnysource(List& tensors, int tag) override {
    return run(Type::RECVANYSOURCE, "riser:recvAnySource", CallOptions(),
               [&](TrackingComposer& composer) {
                 composer.receive(composer.inout(single(tensors)), {}, tag);
               });
  }

  /// Calls need no batching to make progress together, so these only give them one handle.
  void startCoalescing() override {
    const std::scoped_lock lock(batch_mutex_);
    batch_.emplace();
  }

  Handle endCoalescing() override;

 private:
  /// What the options of all calls share.
  struct CallOptions {
    CallOptions() : timeout(c10d::kUnsetTimeout), awaited(false) {}
    template <class Given>
    CallOptions(const Given& options)  // NOLINT(google-explicit-constructor)
        : timeout(options.timeout), awaited(!options.asyncOp) {}

    Time timeout;
    bool awaited;
  };

  [[nodiscard]] Time timeout() const {
    return std::chrono::round<Time>(std::chrono::duration<double>(timeout_seconds_.load()));
  }

  static const at::Tensor& first(const List& tensors) {
    if (tensors.empty()) refuse("the list of tensors is empty");
    return tensors.front();
  }

  template <class Item>
  static const Item& single(const std::vector<Item>& items) {
    if (items.size() == 1) return items.front();
    refuse(c10::str("this call takes one tensor or list for each process, not ", items.size()));
  }

  template <class Item>
  [[nodiscard]] std::vector<Item> per_rank(const std::vector<Item>& items,
                                           std::size_t each = 1) const {
    if (items.size() == each * size_) return items;
    refuse(c10::str("a list has ", items.size(), " items for ", size_, " ranks, but it needs ",
                    each * size_));
  }

  [[nodiscard]] List at_root(const Lists& lists, std::int64_t root) const {
    return root == rank_ ? per_rank(single(lists)) : List();
  }

  template <class Item>
  static void require_pairs(const std::vector<Item>& outputs, const List& inputs) {
    if (outputs.size() == inputs.size()) return;
    refuse(c10::str("there are ", outputs.size(), " outputs for ", inputs.size(), " inputs"));
  }

  Handle all_gather_each(Type type, const List& outputs, const List& inputs,
                         const c10d::AllgatherOptions& options) {
    require_pairs(outputs, inputs);
    return run(type, "riser:all_gather", options, [&](TrackingComposer& composer) {
      for (std::size_t i = 0; i < inputs.size(); ++i)
        composer.all_gather(composer.out(List{outputs[i]}), composer.in(inputs[i]));
    });
  }

  Handle reduce_scatter_each(Type type, const List& outputs, const List& inputs,
                             const c10d::ReduceScatterOptions& options) {
    require_pairs(outputs, inputs);
    return run(type, "riser:reduce_scatter", options, [&](TrackingComposer& composer) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        composer.reduce_scatter(composer.out(outputs[i]), composer.in(List{inputs[i]}),
                                reducer_of(options.reduceOp, outputs[i]));
      }
    });
  }

  Handle run(Type type, const char* title, CallOptions call_options,
             c10::function_ref<void(TrackingComposer&)> compose);

  void require_rank(std::int64_t rank) const {
    if (rank < 0 || rank >= size_) refuse(c10::str("a group of ", size_, " has no rank ", rank));
  }

  /// The numbers that these ranks have in the default group.
  [[nodiscard]] std::vector<int> members_of(std::vector<int> ranks) const {
    if (members_.empty()) return ranks;
    for (int& rank : ranks) rank = members_[rank];
    return ranks;
  }

  Child make_child(const std::vector<int>& ranks, std::vector<int> members, std::string name,
                   const c10::intrusive_ptr<Options>& options);

  std::string name_;
  std::vector<int> members_;  ///< As in the Membership.
  std::shared_ptr<ProgressThread> progress_thread_;
  FlightRecorder flight_recorder_;
  std::atomic<double> timeout_seconds_;
  std::atomic<std::uint64_t> collectives_ = 0;
  std::mutex batch_mutex_;
  std::optional<std::vector<Handle>> batch_;
};

inline Backend::Handle Backend::run(Type type, const char* title, CallOptions call_options,
                                    c10::function_ref<void(TrackingComposer&)> compose) {
  const DefaultFloatMode mode;
  TrackingComposer composer(rank_, size_);
  translating_errors([&] { compose(composer); });
  auto work =
      c10::make_intrusive<Work>(rank_, type, title, std::move(composer.used), progress_thread_);

  Operation operation = composer.take();
  if (operation.is_collective) ++collectives_;
  operation.timeout_seconds =
      call_options.timeout > Time(0) ? seconds_in(call_options.timeout) : timeout_seconds_.load();
  operation.awaited = &work->awaited();
  std::shared_ptr<FlightRecorder::Entry> entry = flight_recorder_.new_entry(*this);
  operation.on_end = [work, entry](const Outcome& outcome) mutable {
    entry.reset();
    work->end(outcome.error ? as_exception(*outcome.error) : nullptr, outcome.source);
  };
  {
    const std::scoped_lock lock(batch_mutex_);
    call_options.awaited = call_options.awaited && !batch_;
    translating_errors(
        [&] { progress_thread_->submit(std::move(operation), call_options.awaited); });
    if (batch_) batch_->emplace_back(work);
  }
  without_gil([&] {
    if (entry) std::exchange(entry, nullptr)->record(title, work->tensors());
    if (call_options.awaited) work->drive();
  });
  return work;
}

/// Only the members take part, and they need no store.
inline Backend::Child Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                     const std::vector<int>& ranks,
                                     const c10::intrusive_ptr<Options>& options) {
  for (const int rank : ranks) require_rank(rank);
  if (std::ranges::count(ranks, rank_) == 0) return nullptr;
  return make_child(ranks, members_of(ranks), "group " + options->group_name, options);
}

inline Backend::Child Backend::shrink(const std::vector<std::int64_t>& excluded, int flags,
                                      const c10::intrusive_ptr<Options>& options) {
  constexpr int kShrinkAbort = 1;
  std::vector<int> ranks(size_);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (const std::int64_t rank : excluded) {
    require_rank(rank);
    if (rank == rank_) refuse(c10::str("rank ", rank, " is excluded, so it must not shrink"));
    std::erase(ranks, rank);
  }
  if ((flags & kShrinkAbort) != 0) abort();
  // PyTorch puts the child in its parent's place, even as the default group.
  if (members_.empty()) return make_child(ranks, {}, name_, options);
  return make_child(ranks, members_of(ranks), name_ + ", shrunk", options);
}

inline Backend::Child Backend::make_child(const std::vector<int>& ranks, std::vector<int> members,
                                          std::string name,
                                          const c10::intrusive_ptr<Options>& options) {
  const ProgressThread::Membership membership{
      .id = {},
      .rank = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin()),
      .size = static_cast<int>(ranks.size()),
      .timeout_seconds = seconds_in(options ? options->timeout : timeout()),
      .name = std::move(name),
      .members = std::move(members)};
  std::shared_ptr<ProgressThread> child;
  without_gil([&] {
    child = translating_errors(
        [&] { return progress_thread_->join_child(membership, ranks, handle_signals); });
  });
  return c10::make_intrusive<Backend>(membership, std::move(child));
}

inline void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) {
  const Time limit = options.timeout < Time(0) ? timeout() : options.timeout;
  CallOptions call_options;
  call_options.awaited = true;
  // Only rank 0 knows who is missing, so the others wait at least as long as for any call.
  call_options.timeout = std::max(limit, rank_ == 0 ? Time(1) : timeout());
  std::vector<std::byte> arrived(size_);
  const Handle work = run(Type::BARRIER, "riser:barrier", call_options,
                          [&](TrackingComposer& composer) { composer.monitored_barrier(arrived); });
  try {
    without_gil([&] { work->wait(); });
  } catch (const c10::DistBackendError& error) {
    C10_THROW_ERROR(DistBackendError,
                    describe_barrier_failure(rank_, arrived, limit.count(), wait_all_ranks) + ". " +
                        error.what_without_backtrace());
  }
}

/// Ranks must first learn each other's sizes, so this call is complete when it returns.
inline Backend::Handle Backend::allreduce_sparse(List& tensors,
                                                 const c10d::AllreduceOptions& options) {
  if (options.reduceOp.op_ != c10d::ReduceOp::SUM) refuse("sparse tensors can only be summed");
  sum_sparse(tensors, size_, [&](const List& outputs, const at::Tensor& input) {
    run(Type::ALLGATHER, "riser:sparse_all_reduce", options, [&](TrackingComposer& composer) {
      composer.set_purpose(Purpose::sparse_all_reduce);
      composer.all_gather(composer.out(outputs), composer.in(input));
    })->wait();
  });
  auto work = c10::make_intrusive<Work>(rank_, Type::_ALLREDUCE_SPARSE, nullptr,
                                        Work::Tensors{{}, tensors}, progress_thread_);
  work->end(nullptr);
  return work;
}

inline Backend::Handle Backend::endCoalescing() {
  std::unique_lock lock(batch_mutex_);
  if (!batch_) refuse("coalescing has not been started");
  const std::vector<Handle> batch = *std::exchange(batch_, std::nullopt);
  lock.unlock();

  struct BatchState {
    std::mutex mutex;
    std::size_t open = 1;
    std::exception_ptr error;
  };
  auto whole = c10::make_intrusive<Work>(rank_, Type::COALESCED, nullptr, Work::Tensors(),
                                         std::weak_ptr<ProgressThread>());
  const auto state = std::make_shared<BatchState>();
  state->open += batch.size();
  const auto count = [whole, state](const std::exception_ptr& error) {
    const std::scoped_lock counting(state->mutex);
    if (!state->error) state->error = error;
    if (--state->open == 0) whole->end(state->error);
  };
  for (const Handle& part : batch)
    part->getFuture()->addCallback([count](Work::Future& ended) { count(ended.exception_ptr()); });
  count(nullptr);
  return whole;
}

}  // namespace riser::pytorch
