#include "api/nccl/handle.hpp"

#include <utility>

#include "base/error.hpp"

namespace riser::nccl {

Handle::QueueEntry::QueueEntry(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {
  const std::scoped_lock lock(handle_->mutex_);
  handle_->queue_.push_back(this);
  ++handle_->deferred_count_;
}

Handle::QueueEntry::~QueueEntry() {
  release();
  const std::scoped_lock lock(handle_->mutex_);
  std::erase(handle_->queue_, this);
  handle_->changed_.notify_all();
}

void Handle::QueueEntry::release() {
  const std::scoped_lock lock(handle_->mutex_);
  if (std::exchange(deferred_, false)) --handle_->deferred_count_;
}

void Handle::QueueEntry::await() const {
  std::unique_lock lock(handle_->mutex_);
  handle_->changed_.wait(lock, [&] { return handle_->queue_.front() == this; });
}

void Handle::start_as(std::shared_ptr<Comm> comm) {
  comm_ = std::move(comm);
  started_ = true;
  // An abort that has just missed the Comm leaves it to this thread.
  if (aborted_.stop_requested()) abort();
}

void Handle::fail_to_start(const Error& error) {
  const std::scoped_lock lock(mutex_);
  error_.emplace(error.code(), error.what());
}

void Handle::await_queue(std::unique_lock<std::mutex>& lock, const std::function<bool()>& enough) {
  if (deferred_count_ > 0) {
    fail(ErrorCode::invalid_usage,
         "the communicator is being made, split or finalised in a group that has not ended");
  }
  changed_.wait(lock, [&] { return queue_.empty() || enough(); });
}

void Handle::await_start() {
  {
    std::unique_lock lock(mutex_);
    await_queue(lock, [&] { return started_.load(); });
  }
  if (!started_) throw Error(failure().value());
}

bool Handle::in_progress() {
  const std::scoped_lock lock(mutex_);
  return !queue_.empty();
}

std::optional<Error> Handle::failure() {
  const std::scoped_lock lock(mutex_);
  if (error_) return Error(error_->code(), error_->what());
  if (!started_) {
    return Error(ErrorCode::invalid_usage,
                 "the communicator never started, since nothing in its group ran");
  }
  return finalising_ || hides_failure_ ? std::nullopt : comm_->failure();
}

void Handle::finalise() {
  {
    const std::scoped_lock lock(mutex_);
    if (comm_->is_revoked())
      fail(ErrorCode::invalid_usage, "comm has been revoked, so destroy it without finalising");
    if (std::exchange(finalising_, true))
      fail(ErrorCode::invalid_argument, "comm has already been finalised");
  }
  const std::optional<Error> error = comm_->close();
  if (!error) return;
  const std::scoped_lock lock(mutex_);
  error_.emplace(error->code(), error->what());
  throw Error(*error);
}

void Handle::close() {
  {
    std::unique_lock lock(mutex_);
    await_queue(lock, [] { return false; });
  }
  if (started_) comm_->close();
}

void Handle::abort_for_shrink() {
  comm_->abort();
  const std::scoped_lock lock(mutex_);
  hides_failure_ = !config_.blocking;
}

void Handle::revoke() {
  const std::scoped_lock lock(mutex_);
  if (finalising_ || comm_->is_revoked()) {
    fail(ErrorCode::invalid_argument, "comm has already been {}",
         finalising_ ? "finalised" : "revoked");
  }
  hides_failure_ = true;
  comm_->revoke();
}

std::optional<JobId> Handle::exchange_grow_id(std::optional<JobId> id) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(grow_id_, std::move(id));
}

void Handle::await_async_jobs() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return std::cmp_equal(queue_.size(), deferred_count_); });
}

void Handle::abort() {
  aborted_.request_stop();
  if (!started_) return;
  comm_->abort();
  comm_->close();
}

}  // namespace riser::nccl
