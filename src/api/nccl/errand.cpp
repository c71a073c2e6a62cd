#include "api/nccl/errand.hpp"

#include "base/error.hpp"
#include "base/last_error.hpp"
#include "base/patience.hpp"
#include "base/threads.hpp"
#include "comm/group.hpp"

namespace riser::nccl {
namespace {

/// An errand, with its turns.
class Task {
 public:
  explicit Task(Errand errand) : errand_(std::move(errand)) {
    if (errand_.subject) subject_turn_.emplace(errand_.subject);
    if (errand_.child) child_turn_.emplace(errand_.child);
  }

  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  ~Task() {
    try {
      if (errand_.work)
        errand_.excuse({ErrorCode::invalid_usage, "nothing in the call's group ran"});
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
      std::shared_ptr<Rank> rank = errand_.work();
      if (errand_.child) errand_.child->start_as(std::move(rank));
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

  void excuse(const Error& error) {
    errand_.excuse(error);
    give_up(error);
  }

 private:
  void give_up(const Error& error) {
    if (errand_.child) errand_.child->fail_to_start(error);
    end();
  }

  /// Callers poll the parent, and then use the child.
  void end() {
    errand_ = {};
    child_turn_.reset();
    subject_turn_.reset();
  }

  Errand errand_;
  std::stop_token aborted_ = errand_.child ? errand_.child->origin().aborted : std::stop_token();
  std::optional<Handle::Turn> subject_turn_;
  std::optional<Handle::Turn> child_turn_;
};

}  // namespace

ncclResult_t submit_errand(Errand errand) {
  const bool blocking = errand.blocking;
  const auto task = std::make_shared<Task>(std::move(errand));
  const auto begin = [=] {
    task->release();
    if (blocking) return task->run();
    try {
      // The thread may be left with a rank's last reference.
      start_thread("riser-errand", [task, delay = std::make_shared<ExitDelay>()] {
        task->run_in_background();
      }).detach();
    } catch (const Error& error) {
      task->excuse(error);
      throw;
    }
  };
  submit_initialisation(begin, !blocking);
  return blocking || group_is_open() ? ncclSuccess : ncclInProgress;
}

}  // namespace riser::nccl
