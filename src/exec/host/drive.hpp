#pragma once

#include <functional>
#include <span>

#include "exec/host/host_executor.hpp"

namespace riser {

/// Runs whenever no executor can move, for a caller with progress of its own to make.
using IdleHook = std::function<void()>;

/// Runs the executors side by side until all are idle, and says whether all their jobs completed.
/// While none can move it spins briefly, then yields, then sleeps.
bool drive(std::span<HostExecutor* const> executors, const IdleHook& idle_hook = {});

}  // namespace riser
