#include "status/liveness.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"

namespace riser {
namespace {

/// How long a dying process may take to show its exit status.
constexpr double kExitStatusSeconds = 0.3;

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

LivenessFutex::LivenessFutex(RankStatus& status) {
  // The C library's own list is empty on a thread that takes no robust mutex.
  std::size_t bytes = 0;
  syscall(SYS_get_robust_list, 0, &previous_, &bytes);
  entry_.next = &list_.list;
  list_.list.next = &entry_;
  list_.futex_offset = static_cast<long>(reinterpret_cast<std::uintptr_t>(&status.liveness_futex) -
                                         reinterpret_cast<std::uintptr_t>(&entry_));
  status.liveness_futex = static_cast<std::uint32_t>(gettid());
  syscall(SYS_set_robust_list, &list_, sizeof list_);
}

LivenessFutex::~LivenessFutex() { syscall(SYS_set_robust_list, previous_, sizeof list_); }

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
  reserve_standard_descriptors();
  const auto result = static_cast<int>(syscall(kPidfdOpenCall, subject.pid, 0));
  if (result >= 0) handle_ = PrivateDescriptor({result, "open a process"});
}

std::optional<RankState> ExitStatusReader::read_if_dumping() const {
  if (!visible_) return std::nullopt;
  reserve_standard_descriptors();
  std::ifstream status(formatted("/proc/{}/status", subject_.pid));
  bool dumping = false;
  for (std::string line; !dumping && std::getline(status, line);)
    dumping = line == "CoreDumping:\t1";
  const auto facts = dumping ? read_facts(std::to_string(subject_.pid)) : std::nullopt;
  if (!facts || !WIFSIGNALED(facts->wait_status)) return std::nullopt;
  return state_after(facts->wait_status);
}

/// The status is in /proc until the parent reaps the process, and with the handle after that.
std::optional<RankState> ExitStatusReader::read() {
  constexpr RankState kLost{Presence::lost, 0};
  if (!visible_) return kLost;
  const auto facts = read_facts(std::to_string(subject_.pid));
  const bool unreaped = facts && facts->start_time == subject_.start_time;
  // A process that is stopped shows the signal that stopped it.
  if (unreaped && (facts->state == 'Z' || (facts->wait_status != 0 && facts->state != 'T')))
    return state_after(facts->wait_status);

  PidfdInfo info{PidfdInfo::kExit, {}, 0};
  if (ioctl(handle_.get(), kPidfdGetInfo, &info) == 0 && (info.mask & PidfdInfo::kExit) != 0)
    return state_after(info.wait_status);

  if (!first_asked_) first_asked_ = node_time();
  if (seconds_since(*first_asked_) > kExitStatusSeconds) return kLost;
  return std::nullopt;
}

}  // namespace riser
