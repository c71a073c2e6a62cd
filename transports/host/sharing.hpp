// Collective steps that give every rank a window in host memory, and map its peers'.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "transports/host/heap.hpp"
#include "transports/host/heap_view.hpp"
#include "transports/host/host_window.hpp"

namespace riser {

/// The windows of the `owners`, by owner.
std::map<int, HostWindow> share_host_windows(Bootstrap& bootstrap, const std::set<int>& owners,
                                             const std::function<std::size_t(int owner)>& bytes_of,
                                             bool for_card, Backing backing = Backing::at_once,
                                             std::optional<int> own_numa_node = std::nullopt);

struct SharedHeaps {
  std::shared_ptr<const PrivateDescriptor> own;
  std::map<int, HeapView> views;  ///< By owner.
};

SharedHeaps share_heaps(Bootstrap& bootstrap, const std::set<int>& owners);

}  // namespace riser
