#pragma once

#include <Python.h>
#include <torch/version.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "api/torch/work.hpp"
#include "base/float_mode.hpp"

namespace riser::pytorch {

/// Runs `body` without Python's lock, which this thread may or may not hold.
template <class Body>
void without_gil(const Body& body) {
  const bool held = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
  const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> state(
      held ? PyEval_SaveThread() : nullptr, PyEval_RestoreThread);
  body();
}

/// The c10d backend. Where PyTorch has renamed a call, the old name serves both.
class Backend final : public c10d::Backend {
  using Handle = c10::intrusive_ptr<c10d::Work>;
  using List = std::vector<at::Tensor>;
  using Lists = std::vector<List>;
  using Type = c10d::OpType;
  using Time = std::chrono::milliseconds;

 public:
  Backend(const ProgressThread::Membership& membership, const std::function<void()>& on_wait)
      : c10d::Backend(membership.rank, membership.size),
        progress_thread_(
            translating_errors([&] { return ProgressThread::join(membership, on_wait); })),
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

  Handle allreduce(List& tensors, const c10d::AllreduceOptions& options) override {
    if (single(tensors).is_sparse()) return allreduce_sparse(tensors, options);
    return all_reduce_each(Type::ALLREDUCE, tensors, options);
  }

  Handle allreduce_coalesced(List& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override {
    return all_reduce_each(Type::ALLREDUCE_COALESCED, tensors, options);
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
      composer.broadcast(composer.inout(single(tensors)), options.rootRank);
    });
  }

  Handle allgather(Lists& outputs, List& inputs, const c10d::AllgatherOptions& options) override {
    return run(Type::ALLGATHER, "riser:all_gather", options, [&](TrackingComposer& composer) {
      composer.all_gather(composer.out(per_rank(single(outputs))), composer.in(single(inputs)));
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

  /// Every barrier names the ranks that did not come.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    barrier(options)->wait();
  }

  Handle send(List& tensors, int peer, int tag) override {
    return run(Type::SEND, "riser:send", CallOptions(), [&](TrackingComposer& composer) {
      composer.send(composer.in(single(tensors)), peer, tag);
    });
  }

  Handle recv(List& tensors, int peer, int tag) override {
    return run(Type::RECV, "riser:recv", CallOptions(), [&](TrackingComposer& composer) {
      composer.receive(composer.out(single(tensors)), peer, tag);
    });
  }

  Handle recvAnysource(List& tensors, int tag) override {
    return run(Type::RECVANYSOURCE, "riser:recv", CallOptions(), [&](TrackingComposer& composer) {
      composer.receive(composer.out(single(tensors)), {}, tag);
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

  /// Notes the tensors that an operation uses.
  struct TrackingComposer : Composer {
    using Composer::Composer;

    Tensor in(const at::Tensor& tensor) { return note(tensor, used.inputs); }
    Tensor out(const at::Tensor& tensor) { return note(tensor, used.outputs); }
    Tensor inout(const at::Tensor& tensor) { return out(used.inputs.emplace_back(tensor)); }
    std::vector<Tensor> in(const List& list) { return note(list, used.inputs); }
    std::vector<Tensor> out(const List& list) { return note(list, used.outputs); }

    Tensor note(const at::Tensor& tensor, List& noted) {
      Tensor view = view_of(noted.emplace_back(tensor));
      used.memory.push_back(tensor.storage());
      return view;
    }

    std::vector<Tensor> note(const List& list, List& noted) {
      std::vector<Tensor> views;
      views.reserve(list.size());
      for (const at::Tensor& tensor : list) views.push_back(note(tensor, noted));
      return views;
    }

    Work::Tensors used;
  };

  static double seconds_in(Time time) { return std::chrono::duration<double>(time).count(); }

  template <class Item>
  static const Item& single(const std::vector<Item>& items) {
    if (items.size() == 1) return items.front();
    refuse(c10::str("a call takes one tensor or list for each process, not ", items.size()));
  }

  template <class Item>
  [[nodiscard]] std::vector<Item> per_rank(const std::vector<Item>& items) const {
    if (std::ssize(items) == size_) return items;
    refuse(c10::str("a list has ", items.size(), " items for ", size_, " ranks"));
  }

  [[nodiscard]] List at_root(const Lists& lists, std::int64_t root) const {
    return root == rank_ ? per_rank(single(lists)) : List();
  }

  static void require_pairs(const List& outputs, const List& inputs) {
    if (outputs.size() == inputs.size()) return;
    refuse(c10::str("there are ", outputs.size(), " outputs for ", inputs.size(), " inputs"));
  }

  Handle all_reduce_each(Type type, const List& tensors, const c10d::AllreduceOptions& options) {
    return run(type, "riser:all_reduce", options, [&](TrackingComposer& composer) {
      for (const at::Tensor& tensor : tensors)
        composer.all_reduce(composer.inout(tensor), reducer_of(options.reduceOp, tensor));
    });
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

  std::shared_ptr<ProgressThread> progress_thread_;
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
  operation.on_end = [work](const Outcome& outcome) {
    work->end(outcome.error ? as_exception(*outcome.error) : nullptr, outcome.source);
  };
  {
    const std::scoped_lock lock(batch_mutex_);
    call_options.awaited = call_options.awaited && !batch_;
    translating_errors(
        [&] { progress_thread_->submit(std::move(operation), call_options.awaited); });
    if (batch_) batch_->emplace_back(work);
  }
  if (call_options.awaited) without_gil([&] { work->drive(); });
  return work;
}

/// Ranks must first learn each other's sizes, so this call is complete when it returns.
inline Backend::Handle Backend::allreduce_sparse(List& tensors,
                                                 const c10d::AllreduceOptions& options) {
  const at::Tensor& tensor = single(tensors);
  require_cpu(tensor);
  if (options.reduceOp.op_ != c10d::ReduceOp::SUM) refuse("sparse tensors can only be summed");
  const at::NoGradGuard no_grad;
  const DefaultFloatMode mode;
  const at::Tensor own = tensor.coalesce();
  const auto gather_all = [&](const List& outputs, const at::Tensor& input) {
    run(Type::ALLGATHER, "riser:sparse_all_reduce", options, [&](TrackingComposer& composer) {
      composer.set_purpose(Purpose::sparse_all_reduce);
      composer.all_gather(composer.out(outputs), composer.in(input));
    })->wait();
  };

  std::vector<std::int64_t> facts = {own._nnz(), own.sparse_dim()};
  facts.insert(facts.end(), own.sizes().begin(), own.sizes().end());
  const at::Tensor my_facts = at::tensor(facts, at::kLong);
  const List all_facts = at::empty({size_, my_facts.numel()}, at::kLong).unbind();
  gather_all(all_facts, my_facts);

  List indices;
  List values;
  std::vector<std::int64_t> value_sizes = own._values().sizes().vec();
  for (const at::Tensor& theirs : all_facts) {
    if (!theirs.slice(0, 1).equal(my_facts.slice(0, 1)))
      refuse("the ranks' sparse tensors differ in shape");
    value_sizes[0] = theirs[0].item<std::int64_t>();
    indices.push_back(at::empty({own.sparse_dim(), value_sizes[0]}, at::kLong));
    values.push_back(at::empty(value_sizes, own.scalar_type()));
  }
  gather_all(indices, own._indices());
  gather_all(values, own._values());
  tensor.copy_(at::_sparse_coo_tensor_unsafe(at::cat(indices, 1), at::cat(values), own.sizes(),
                                             own.options())
                   .coalesce());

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
