#include "status/liveness.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/error.hpp"
#include "base/shared_instance.hpp"
#include "base/standard_descriptors.hpp"
#include "base/threads.hpp"
#include "base/timeouts.hpp"

namespace riser {
namespace {

/// The first version of pidfd_info, from Linux 6.13. The exit status is there from 6.15.
struct PidfdInfo {
  static constexpr std::uint64_t kExit = 1 << 3;

  std::uint64_t mask;
  std::uint8_t unused[52];
  std::int32_t wait_status;
};
constexpr unsigned long kPidfdGetInfo = _IOWR(0xff, 11, PidfdInfo);
constexpr long kPidfdOpenCall = 434;

struct ProcessFacts {
  char state = 0;
  std::uint64_t start_time = 0;
  int wait_status = 0;
};

std::optional<ProcessFacts> read_facts(const std::string& process) {
  std::string line;
  reserve_standard_descriptors();
  std::getline(std::ifstream(formatted("/proc/{}/stat", process)), line);
  // The second field is the program's name, which may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  const auto skip = [&](int count) {
    for (std::string field; count > 0; --count) fields >> field;
  };
  ProcessFacts facts;
  fields >> facts.state;
  skip(18);
  fields >> facts.start_time;
  skip(29);
  fields >> facts.wait_status;
  return fields ? std::optional(facts) : std::nullopt;
}

RankState state_after(int wait_status) {
  if (WIFSIGNALED(wait_status))
    return {Presence::killed, static_cast<std::uint8_t>(WTERMSIG(wait_status))};
  return {Presence::exited, static_cast<std::uint8_t>(WEXITSTATUS(wait_status))};
}

}  // namespace

/// A thread that only sleeps. The kernel reads its list when it dies, so others may edit that.
class LivenessFutex::Holder {
 public:
  Holder() : thread_(start_thread("riser-liveness", [this] { hold(); })) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return thread_id_ != 0; });
  }
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;

  ~Holder() {
    {
      const std::scoped_lock lock(mutex_);
      ending_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  /// Fails to if the kernel would stop before it came to one more.
  bool try_to_add(RankStatus& status) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() > ROBUST_LIST_LIMIT) return false;
    robust_list* last = entries_.back();
    entries_.push_back(&status.liveness_entry);
    status.liveness_futex = thread_id_;
    status.liveness_entry.next = &list_.list;
    std::atomic_ref(last->next) = &status.liveness_entry;
    return true;
  }

  void remove(RankStatus& status) {
    const std::scoped_lock lock(mutex_);
    const auto next = entries_.erase(std::ranges::find(entries_, &status.liveness_entry));
    std::atomic_ref(next[-1]->next) = next != entries_.end() ? *next : &list_.list;
  }

 private:
  void hold() {
    // The C library's own list is empty on a thread that takes no robust mutex.
    robust_list_head* previous = nullptr;
    std::size_t bytes = 0;
    syscall(SYS_get_robust_list, 0, &previous, &bytes);
    syscall(SYS_set_robust_list, &list_, sizeof list_);
    std::unique_lock lock(mutex_);
    thread_id_ = static_cast<std::uint32_t>(syscall(SYS_gettid));  // glibc 2.28 lacks gettid.
    changed_.notify_all();
    changed_.wait(lock, [&] { return ending_; });
    syscall(SYS_set_robust_list, previous, sizeof list_);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  robust_list_head list_{{&list_.list},
                         static_cast<long>(offsetof(RankStatus, liveness_futex)) -
                             static_cast<long>(offsetof(RankStatus, liveness_entry)),
                         nullptr};
  std::vector<robust_list*> entries_{&list_.list};  ///< The head, and then the list in order.
  std::uint32_t thread_id_ = 0;
  bool ending_ = false;
  std::thread thread_;
};

LivenessFutex::LivenessFutex(RankStatus& status) : status_(status) {
  for (int number = 0; !holder_ || !holder_->try_to_add(status); ++number)
    holder_ = shared_instance<Holder>(number);
}

LivenessFutex::~LivenessFutex() { holder_->remove(status_); }

bool died_unexplained(const RankStatus& status) {
  return (status.liveness_futex & FUTEX_OWNER_DIED) != 0 && status.state.load().is_active();
}

ProcessId this_process() {
  struct stat space{};
  const auto facts = read_facts("self");
  return {static_cast<std::uint64_t>(getpid()),
          stat("/proc/self/ns/pid", &space) == 0 ? space.st_ino : 0, facts ? facts->start_time : 0};
}

ExitStatusReader::ExitStatusReader(const ProcessId& subject, const ProcessId& self)
    : subject_(subject),
      visible_(subject.pid != self.pid && self.pid_namespace != 0 &&
               subject.pid_namespace == self.pid_namespace) {
  if (!visible_) return;
  // For another user's process, /proc shows every exit status as 0.
  std::error_code refusal;
  static_cast<void>(std::filesystem::read_symlink(formatted("/proc/{}/exe", subject.pid), refusal));
  shows_status_ = refusal != std::errc::permission_denied;
  reserve_standard_descriptors();
  const auto result = static_cast<int>(syscall(kPidfdOpenCall, subject.pid, 0));
  if (result >= 0) handle_ = PrivateDescriptor({result, "open a process"});
}

std::optional<RankState> ExitStatusReader::read_if_dumping() {
  const std::scoped_lock lock(mutex_);
  // Every communicator that has the process asks.
  if (ended_ || !visible_ || seconds_since(last_look_for_dump_) < timeouts::kTick / 2)
    return ended_;
  last_look_for_dump_ = node_time();
  reserve_standard_descriptors();
  std::ifstream status(formatted("/proc/{}/status", subject_.pid));
  bool dumping = false;
  for (std::string line; !dumping && std::getline(status, line);)
    dumping = line == "CoreDumping:\t1";
  const auto facts = dumping ? read_facts(std::to_string(subject_.pid)) : std::nullopt;
  if (facts && facts->start_time == subject_.start_time && WIFSIGNALED(facts->wait_status))
    ended_ = state_after(facts->wait_status);
  return ended_;
}

std::optional<RankState> ExitStatusReader::read() {
  const std::scoped_lock lock(mutex_);
  const std::optional<RankState> state = ended_ ? ended_ : find_state();
  // A process that is only lost may have called exec, and start ranks again.
  if (state && state->presence != Presence::lost) ended_ = state;
  return state;
}

/// The status is in /proc until the parent reaps the process, and with the handle after that.
std::optional<RankState> ExitStatusReader::find_state() {
  constexpr RankState kLost{Presence::lost, 0};
  if (!visible_) return kLost;
  const auto facts = read_facts(std::to_string(subject_.pid));
  const bool unreaped = shows_status_ && facts && facts->start_time == subject_.start_time;
  // A process that is stopped shows the signal that stopped it.
  if (unreaped && (facts->state == 'Z' || (facts->wait_status != 0 && facts->state != 'T')))
    return state_after(facts->wait_status);

  PidfdInfo info{PidfdInfo::kExit, {}, 0};
  if (ioctl(handle_.get(), kPidfdGetInfo, &info) == 0 && (info.mask & PidfdInfo::kExit) != 0)
    return state_after(info.wait_status);

  if (!first_asked_) first_asked_ = node_time();
  if (seconds_since(*first_asked_) > timeouts::kExitStatus) return kLost;
  return std::nullopt;
}

}  // namespace riser
