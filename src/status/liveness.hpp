// How ranks learn that a process has ended, and how it ended.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "status/status_table.hpp"

namespace riser {

/// Holds a rank's liveness futex, on a thread that the ranks of a process share. It is a robust
/// futex: the kernel marks it the moment that the thread dies, however that happens, and forked
/// children have no part in it.
class LivenessFutex {
 public:
  explicit LivenessFutex(RankStatus& status);
  LivenessFutex(const LivenessFutex&) = delete;
  LivenessFutex& operator=(const LivenessFutex&) = delete;
  ~LivenessFutex();

 private:
  class Holder;

  RankStatus& status_;
  std::shared_ptr<Holder> holder_;
};

/// Whether the rank has died, and nobody has yet said how.
bool died_unexplained(const RankStatus& status);

ProcessId this_process();

/// Made while a process lives, so as to learn later how it ended. Any thread may call it.
class ExitStatusReader {
 public:
  ExitStatusReader(const ProcessId& subject, const ProcessId& self);

  /// For a process that has died: killed, exited, or lost. Nothing while it is too early to tell.
  std::optional<RankState> read();
  /// For a process that has gone quiet: killed, if it is writing a core dump. Its threads, and so
  /// its liveness futex, last until that is done.
  [[nodiscard]] std::optional<RankState> read_if_dumping();

 private:
  [[nodiscard]] std::optional<RankState> find_state();

  ProcessId subject_;
  bool visible_;
  bool shows_status_ = false;
  PrivateDescriptor handle_;

  std::mutex mutex_;  ///< Guards what follows.
  std::optional<RankState> ended_;
  std::optional<std::uint64_t> first_asked_;
  std::uint64_t last_look_for_dump_ = 0;
};

}  // namespace riser
