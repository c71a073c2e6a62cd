// What Riser does when a process calls exit() with communicators open.
#pragma once

#include <cstdint>
#include <functional>

#include "base/deadline.hpp"

namespace riser {

/// The first two run among the program's exit handlers, before those of any library that was loaded
/// when they were first used, such as HIP's. The others run after all handlers and static
/// destructors, which may still make calls.
enum class ExitStage : std::uint8_t {
  clean_up,  ///< Threads that free a communicator get one more moment.
  drain,     ///< Proxies deliver what they have, which a reset socket would lose.
  depart,    ///< Ranks post that they have exited. Other nodes would only see sockets close.
  goodbye,   ///< They wait until another node knows.
};

/// While it lives, its step is part of the exit. The steps of a stage share one timeout.
class AtExit {
 public:
  AtExit(ExitStage stage, std::function<void(Timeout&)> step);
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  /// Waits if its stage is running.
  ~AtExit();

  /// What the process passed to exit(), for the last two stages.
  static int status();

  void run(Timeout& timeout) const { step_(timeout); }

 private:
  ExitStage stage_;
  std::function<void(Timeout&)> step_;
};

}  // namespace riser
