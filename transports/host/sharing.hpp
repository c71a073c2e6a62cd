// Collective steps that give every rank a window, and map its peers'.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "bootstrap/peer_table.hpp"
#include "transports/host/heap.hpp"
#include "transports/host/heap_view.hpp"
#include "transports/host/host_window.hpp"
#include "transports/p2p/peer_window.hpp"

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

struct SharedVram {
  std::map<int, PeerWindow> windows;  ///< By owner.
  /// By rank, then owner: why the one could not map the other's window, or empty.
  std::vector<std::vector<std::string>> failures;
};

/// This rank offers `own_bytes` of VRAM, unless that is zero, and maps that of the other `owners`.
SharedVram share_vram_windows(Bootstrap& bootstrap, const PeerTable& peer_table,
                              const std::set<int>& owners, std::size_t own_bytes,
                              hip::Stream stream);

}  // namespace riser
