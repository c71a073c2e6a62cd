#include "base/standard_descriptors.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace riser {

void reserve_standard_descriptors() noexcept {
  for (int number = STDIN_FILENO; number <= STDERR_FILENO; ++number) {
    if (fcntl(number, F_GETFD) >= 0) continue;
    // Unlike dup2, this cannot replace a file that another thread has just opened there.
    const int placeholder = open("/", O_PATH | O_CLOEXEC);
    if (placeholder > STDERR_FILENO) close(placeholder);
  }
}

}  // namespace riser
