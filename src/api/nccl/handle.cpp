#include "api/nccl/handle.hpp"

#include <utility>

#include "base/error.hpp"

namespace riser::nccl {

Handle::Turn::Turn(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {
  const std::scoped_lock lock(handle_->mutex_);
  handle_->turns_.push_back(this);
  ++handle_->held_turns_;
}

Handle::Turn::~Turn() {
  release();
  const std::scoped_lock lock(handle_->mutex_);
  std::erase(handle_->turns_, this);
  handle_->changed_.notify_all();
}

void Handle::Turn::release() {
  const std::scoped_lock lock(handle_->mutex_);
  if (std::exchange(held_, false)) --handle_->held_turns_;
}

void Handle::Turn::await() const {
  std::unique_lock lock(handle_->mutex_);
  handle_->changed_.wait(lock, [&] { return handle_->turns_.front() == this; });
}

void Handle::start_as(std::shared_ptr<Comm> comm) {
  comm_ = std::move(comm);
  started_ = true;
  // An abort that has just missed the rank leaves it to this thread.
  if (aborted_.stop_requested()) abort();
}

void Handle::fail_to_start(const Error& error) {
  const std::scoped_lock lock(mutex_);
  error_.emplace(error.code(), error.what());
}

void Handle::await_turns(std::unique_lock<std::mutex>& lock, const std::function<bool()>& enough) {
  if (held_turns_ > 0) {
    fail(ErrorCode::invalid_usage,
         "the communicator is being made, split or finalised in a group that has not ended");
  }
  changed_.wait(lock, [&] { return turns_.empty() || enough(); });
}

void Handle::await_start() {
  {
    std::unique_lock lock(mutex_);
    await_turns(lock, [&] { return started_.load(); });
  }
  if (!started_) throw Error(failure().value());
}

bool Handle::in_progress() {
  const std::scoped_lock lock(mutex_);
  return !turns_.empty();
}

std::optional<Error> Handle::failure() {
  const std::scoped_lock lock(mutex_);
  if (error_) return Error(error_->code(), error_->what());
  if (!started_) {
    return Error(ErrorCode::invalid_usage,
                 "the communicator never started, since nothing in its group ran");
  }
  return finalising_ || forgiven_ ? std::nullopt : comm_->failure();
}

void Handle::finalise() {
  {
    const std::scoped_lock lock(mutex_);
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
    await_turns(lock, [] { return false; });
  }
  if (started_) comm_->close();
}

void Handle::abandon() {
  comm_->abort();
  const std::scoped_lock lock(mutex_);
  forgiven_ = !config_.blocking;
}

void Handle::await_async_jobs() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return std::cmp_equal(turns_.size(), held_turns_); });
}

void Handle::abort() {
  aborted_.request_stop();
  if (!started_) return;
  comm_->abort();
  comm_->close();
}

}  // namespace riser::nccl
