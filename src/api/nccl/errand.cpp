#include "api/nccl/errand.hpp"

#include "base/error.hpp"
#include "base/last_error.hpp"
#include "base/threads.hpp"
#include "comm/group.hpp"
#include "hip/resources.hpp"

namespace riser::nccl {
namespace {

/// An errand, with its turns.
class Task {
 public:
  explicit Task(Errand errand) : errand_(std::move(errand)) {
    if (errand_.subject) subject_turn_.emplace(errand_.subject);
    if (errand_.child) child_turn_.emplace(errand_.child);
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
      if (errand_.on_card) hip::ignore_captures_on_this_thread();
      run();
    } catch (const Error& error) {
      if (!aborted_.stop_requested()) announce_error(error.what());
    }
  } catch (const std::exception&) {
    return;  // The handles have the error.
  }

  void give_up(const Error& error) {
    if (errand_.child) errand_.child->fail_to_start(error);
    end();
  }

 private:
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
      start_thread("riser-errand", [task] { task->run_in_background(); }).detach();
    } catch (const Error& error) {
      task->give_up(error);
      throw;
    }
  };
  submit_initialisation(begin, !blocking);
  return blocking || group_is_open() ? ncclSuccess : ncclInProgress;
}

}  // namespace riser::nccl
