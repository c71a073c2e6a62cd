#include "api/nccl/async_job.hpp"

#include "base/async_cleanup.hpp"
#include "base/error.hpp"
#include "base/last_error.hpp"
#include "base/threads.hpp"
#include "comm/group.hpp"

namespace riser::nccl {
namespace {

/// An asynchronous job, with its turns.
class Task {
 public:
  explicit Task(AsyncJob async_job) : async_job_(std::move(async_job)) {
    if (async_job_.subject) subject_turn_.emplace(async_job_.subject);
    if (async_job_.child) child_turn_.emplace(async_job_.child);
  }

  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  ~Task() {
    try {
      if (async_job_.work)
        async_job_.on_cancel({ErrorCode::invalid_usage, "nothing in the call's group ran"});
    } catch (const std::exception&) {
      return;  // The other ranks then take it for late.
    }
  }

  void release() {
    if (subject_turn_) subject_turn_->release();
    if (child_turn_) child_turn_->release();
  }

  void run() {
    try {
      if (subject_turn_) subject_turn_->await();
      std::shared_ptr<Comm> rank = async_job_.work();
      if (async_job_.child) async_job_.child->start_as(std::move(rank));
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

  void on_cancel(const Error& error) {
    async_job_.on_cancel(error);
    give_up(error);
  }

 private:
  void give_up(const Error& error) {
    if (async_job_.child) async_job_.child->fail_to_start(error);
    end();
  }

  /// Callers poll the parent, and then use the child.
  void end() {
    async_job_ = {};
    child_turn_.reset();
    subject_turn_.reset();
  }

  AsyncJob async_job_;
  std::stop_token aborted_ =
      async_job_.child ? async_job_.child->origin().aborted : std::stop_token();
  std::optional<Handle::Turn> subject_turn_;
  std::optional<Handle::Turn> child_turn_;
};

}  // namespace

ncclResult_t submit_async_job(AsyncJob async_job) {
  const bool blocking = async_job.blocking;
  const auto task = std::make_shared<Task>(std::move(async_job));
  const auto begin = [=] {
    task->release();
    if (blocking) return task->run();
    try {
      // The thread may be left with a rank's last reference.
      start_thread("riser-asynchronous job", [task, delay = std::make_shared<ExitDelay>()] {
        task->run_in_background();
      }).detach();
    } catch (const Error& error) {
      task->on_cancel(error);
      throw;
    }
  };
  submit_initialisation(begin, !blocking);
  return blocking || group_is_open() ? ncclSuccess : ncclInProgress;
}

}  // namespace riser::nccl
