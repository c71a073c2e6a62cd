#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "api/torch/callbacks.hpp"
#include "api/torch/conversions.hpp"
#include "api/torch/progress_thread.hpp"
#include "api/torch/timeout_messages.hpp"

namespace riser::pytorch {

/// PyTorch's handle on an operation. It keeps the tensors alive.
class Work final : public c10d::Work {
 public:
  using Future = c10::ivalue::Future;

  struct Tensors {
    std::vector<at::Tensor> inputs;
    std::vector<at::Tensor> outputs;
    /// A program may give a tensor other memory while the operation still uses this.
    std::vector<c10::Storage> memory = {};
  };

  Work(int rank, c10d::OpType type, const char* title, Tensors tensors,
       std::weak_ptr<ProgressThread> progress_thread)
      : c10d::Work(rank, type, title, tensors.inputs),
        tensors_(std::move(tensors)),
        progress_thread_(std::move(progress_thread)) {}

  ~Work() override {
    // Letting go of a tensor may need Python's lock.
    if (ProgressThread::is_driving_here())
      call_back([tensors = std::move(tensors_), future = std::move(future_)] {});
  }

  bool wait(std::chrono::milliseconds timeout) override {
    if (timeout == kNoTimeout) {
      awaited_ = true;
      drive();
    } else if (c10d::isP2POp(opType_)) {
      // As in Gloo, this limit stands in for the group's.
      std::unique_lock lock(mutex_);
      TORCH_CHECK(
          cv_.wait_for(lock, timeout, [&] { return completed_; }), "riser: ",
          describe_timeout(seconds_in(timeout), opType_ == c10d::OpType::SEND ? "send" : "recv"));
    }
    return c10d::Work::wait(timeout);
  }

  [[nodiscard]] const Tensors& tensors() const { return tensors_; }

  [[nodiscard]] const std::atomic<bool>& awaited() const { return awaited_; }

  void drive() {
    if (const auto progress_thread = ended_ ? nullptr : progress_thread_.lock())
      translating_errors([&] { progress_thread->drive(ended_); });
  }

  std::vector<at::Tensor> result() override {
    TORCH_CHECK(ended_, "riser: call wait() before result()");
    if (error_) std::rethrow_exception(error_);
    return tensors_.outputs;
  }

  [[nodiscard]] int sourceRank() const override {
    TORCH_CHECK(ended_ && source_ != kAnyRank, "riser: only a finished receive has a source");
    return source_;
  }

  c10::intrusive_ptr<Future> getFuture() override {
    awaited_ = true;
    const std::scoped_lock lock(future_mutex_);
    if (future_) return future_;
    future_ = c10::make_intrusive<Future>(c10::ListType::ofTensors());
    if (ended_) {
      complete_future();
    } else {
      // As the first callback, so that whoever sees one of the two done can use the other.
      future_->addCallback([this](Future&) { finish(error_); }, false);
    }
    return future_;
  }

  /// The caller holds a reference.
  void end(std::exception_ptr error, int source = kAnyRank) {
    std::unique_lock lock(future_mutex_);
    error_ = std::move(error);
    source_ = source;
    ended_ = true;
    if (!future_) return finish(error_);
    lock.unlock();
    call_back([self = c10::intrusive_ptr<Work>::reclaim_copy(this)] { self->complete_future(); },
              nested_);
  }

 private:
  void complete_future() {
    if (error_) return future_->setError(error_);
    future_->markCompleted(c10::IValue(tensors_.outputs));
  }

  Tensors tensors_;
  std::weak_ptr<ProgressThread> progress_thread_;
  bool nested_ = is_in_callback();

  std::mutex future_mutex_;
  c10::intrusive_ptr<Future> future_;  ///< Made on demand, since it costs a change of thread.
  std::exception_ptr error_;
  int source_ = kAnyRank;
  std::atomic<bool> awaited_ = false;
  std::atomic<bool> ended_ = false;
};

}  // namespace riser::pytorch
