// On its own node, the kernel tells how a process has ended. Other nodes only see its sockets
// close, so a process that calls exit() says so first.
#pragma once

namespace riser {

class Watchdog;

void depart_at_exit(Watchdog& watchdog);
/// Does nothing for a watchdog that was never given to the other.
void forget_at_exit(Watchdog& watchdog) noexcept;

}  // namespace riser
