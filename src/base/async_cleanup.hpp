#pragma once

#include <atomic>
#include <functional>

namespace riser {

/// While one lives, the process's exit gives its thread one more moment.
class ExitDelay {
 public:
  ExitDelay();
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay();

 private:
  std::atomic<int>& count_;
};

/// Runs clean-up that normally ends at once but may block on something unrelated, as freeing does
/// behind another communicator's kernel. After a moment it goes on in the background.
void clean_up_without_blocking(std::function<void()> clean_up);

}  // namespace riser
