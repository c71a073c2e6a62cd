// Work that outlasts the program's call, and what keeps it moving.
#pragma once

#include <memory>

namespace riser::mpi {

class OpenWork {
 public:
  struct Progress {
    bool moved;
    bool is_open;
  };

  OpenWork() = default;
  OpenWork(const OpenWork&) = delete;
  OpenWork& operator=(const OpenWork&) = delete;
  virtual ~OpenWork() = default;

  /// Waits for no peer.
  virtual Progress advance(bool may_call_mpi) = 0;
};

/// Has the work advanced until it says that it is no longer open.
void leave_open(std::shared_ptr<OpenWork> work);

/// Does nothing within a NoAdvanceScope, or while another thread does it.
void advance_open_work();

/// `ask` makes MPI's progress call advance_for_mpi() for as long as that returns true. Set it
/// before any work is left open.
void set_mpi_hook(void (*ask)());
bool advance_for_mpi();

/// For a thread that calls MPI while it holds what some work needs.
class NoAdvanceScope {
 public:
  NoAdvanceScope();
  NoAdvanceScope(const NoAdvanceScope&) = delete;
  NoAdvanceScope& operator=(const NoAdvanceScope&) = delete;
  ~NoAdvanceScope();
};

/// While any exists, a thread advances the work that needs no MPI. The program takes such work for
/// done, and so may not call MPI again for long.
class BackgroundScope {
 public:
  BackgroundScope();
  BackgroundScope(const BackgroundScope&) = delete;
  BackgroundScope& operator=(const BackgroundScope&) = delete;
  ~BackgroundScope();

  static bool exists();
};

/// Drops what is still open, and ends the thread.
void drop_open_work();

}  // namespace riser::mpi
