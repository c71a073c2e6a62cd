// How ranks learn that a process has ended, and how it ended.
#pragma once

#include <linux/futex.h>

#include <optional>

#include "status/status_table.hpp"

namespace riser {

/// Holds a rank's liveness futex on this thread. It is a robust futex: the kernel marks it the
/// moment that the thread dies, however that happens, and forked children have no part in it.
class LivenessFutex {
 public:
  explicit LivenessFutex(RankStatus& status);
  LivenessFutex(const LivenessFutex&) = delete;
  LivenessFutex& operator=(const LivenessFutex&) = delete;
  ~LivenessFutex();

 private:
  robust_list_head list_{};
  robust_list entry_{};
  robust_list_head* previous_ = nullptr;
};

/// Whether the rank has died, and nobody has yet said how.
bool died_unexplained(const RankStatus& status);

ProcessId this_process();

/// Made while a process lives, so as to learn later how it ended.
class ExitStatusReader {
 public:
  ExitStatusReader(const ProcessId& subject, const ProcessId& self);

  /// For a process that has died: killed, exited, or lost. Nothing while it is too early to tell.
  std::optional<RankState> read();
  /// For a process that has gone quiet: killed, if it is writing a core dump. Its threads, and so
  /// its liveness futex, last until that is done.
  [[nodiscard]] std::optional<RankState> read_if_dumping() const;

 private:
  ProcessId subject_;
  bool visible_;
  PrivateDescriptor handle_;
  std::optional<std::uint64_t> first_asked_;
};

}  // namespace riser
