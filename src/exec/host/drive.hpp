#pragma once

#include <functional>
#include <span>

#include "exec/host/host_executor.hpp"

namespace riser {

/// Runs whenever no executor can move, for a caller with progress of its own to make.
using IdleHook = std::function<void()>;

/// Runs the executors side by side until all are idle. While none can move it spins briefly, then
/// yields, then sleeps. If one fails, all that are still busy fail with it, since they may be ranks
/// of one communicator that would wait for each other.
void drive(std::span<HostExecutor* const> executors, const IdleHook& idle_hook = {});

}  // namespace riser
