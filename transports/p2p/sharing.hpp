// The collective step that gives every rank a window in VRAM, and maps its peers'.
#pragma once

#include <map>
#include <set>

#include "bootstrap/peer_table.hpp"
#include "transports/p2p/peer_window.hpp"

namespace riser {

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
