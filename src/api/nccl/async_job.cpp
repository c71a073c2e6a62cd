#include "api/nccl/async_job.hpp"

#include "base/async_cleanup.hpp"
#include "base/error.hpp"
#include "base/last_error.hpp"
#include "base/threads.hpp"
#include "comm/group.hpp"

namespace riser::nccl {
namespace {

/// An asynchronous job, with its entries in the handles' queues.
class Task {
 public:
  explicit Task(AsyncJob job) : job_(std::move(job)) {
    if (job_.subject) subject_entry_.emplace(job_.subject);
    if (job_.child) child_entry_.emplace(job_.child);
  }

  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  ~Task() {
    try {
      if (job_.work) job_.on_cancel({ErrorCode::invalid_usage, "nothing in the call's group ran"});
    } catch (const std::exception&) {
      return;  // The other ranks then take it for late.
    }
  }

  void release() {
    if (subject_entry_) subject_entry_->release();
    if (child_entry_) child_entry_->release();
  }

  void run() {
    try {
      if (subject_entry_) subject_entry_->await();
      std::shared_ptr<Comm> comm = job_.work();
      if (job_.child) job_.child->start_as(std::move(comm));
    } catch (const std::exception&) {
      give_up(current_error());
      throw;
    }
    end();
  }

  void run_in_background() noexcept try {
    try {
      run();
    } catch (const Error& error) {
      if (!aborted_.stop_requested()) announce_error(error.what());
    }
  } catch (const std::exception&) {
    return;  // The handles have the error.
  }

  void cancel(const Error& error) {
    job_.on_cancel(error);
    give_up(error);
  }

 private:
  void give_up(const Error& error) {
    if (job_.child) job_.child->fail_to_start(error);
    end();
  }

  /// Callers poll the parent, and then use the child.
  void end() {
    job_ = {};
    child_entry_.reset();
    subject_entry_.reset();
  }

  AsyncJob job_;
  std::stop_token aborted_ = job_.child ? job_.child->origin().aborted : std::stop_token();
  std::optional<Handle::QueueEntry> subject_entry_;
  std::optional<Handle::QueueEntry> child_entry_;
};

}  // namespace

ncclResult_t submit_async_job(AsyncJob job) {
  const bool blocking = job.blocking;
  const auto task = std::make_shared<Task>(std::move(job));
  const auto begin = [=] {
    task->release();
    if (blocking) return task->run();
    try {
      // The thread may be left with a Comm's last reference.
      start_thread("riser-async", [task, delay = std::make_shared<ExitDelay>()] {
        task->run_in_background();
      }).detach();
    } catch (const Error& error) {
      task->cancel(error);
      throw;
    }
  };
  submit_initialisation(begin, !blocking);
  return blocking || group_is_open() ? ncclSuccess : ncclInProgress;
}

}  // namespace riser::nccl
