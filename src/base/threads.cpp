#include "base/threads.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <system_error>

#include "base/error.hpp"
#include "base/fork.hpp"

namespace riser {
namespace {

// As in headers newer than some systems have.
constexpr long kCloseRangeCall = 436;
constexpr unsigned kUnshareFirst = 2;

/// A new thread inherits the mask, so it is never without it.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    // Blocking these would only get around a crash reporter.
    for (const int crash : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, crash);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  try {
    return std::thread([name, run = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      run();
    });
  } catch (const std::system_error& error) {
    fail(ErrorCode::system, "cannot start a thread (out of memory or of processes): {}",
         error.what());
  }
}

void with_spare_descriptors(const std::function<void()>& body, int kept) {
  std::packaged_task<void()> task([&] {
    // This gives the thread a table of its own.
    if (syscall(kCloseRangeCall, std::max(kept, STDERR_FILENO) + 1, ~0U, kUnshareFirst) != 0)
      return;
    if (kept > STDERR_FILENO + 1) syscall(kCloseRangeCall, STDERR_FILENO + 1, kept - 1, 0);
    PrivateDescriptor::ignore_this_thread();
    body();
  });
  start_thread("riser-spare", std::ref(task)).join();
  task.get_future().get();
}

}  // namespace riser
