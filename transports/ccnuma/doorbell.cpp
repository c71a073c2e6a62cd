#include "transports/ccnuma/doorbell.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace riser::ccnuma {

void Doorbell::sleep(std::chrono::microseconds limit) const {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(limit);
  const timespec timeout{seconds.count(), std::chrono::nanoseconds(limit - seconds).count()};
  syscall(SYS_futex, word_, FUTEX_WAIT, 1, &timeout);
}

void Doorbell::wake() const {
  if (armed().exchange(0) != 0) syscall(SYS_futex, word_, FUTEX_WAKE, INT_MAX);
}

}  // namespace riser::ccnuma
