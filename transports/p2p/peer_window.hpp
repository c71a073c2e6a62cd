// The `p2p` home: uncached VRAM, which peers write across the bus.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "hip/resources.hpp"

namespace riser {

/// One rank's view of a window in VRAM, its own or a peer's. Every view keeps the memory alive, so
/// a rank may leave while a peer still returns credits to it.
class PeerWindow {
 public:
  /// Zeroed VRAM on the current card.
  static PeerWindow create(std::size_t bytes, hip::Stream stream);

  /// Maps the window that `ticket` names to the current card.
  static PeerWindow open(const std::string& ticket, const std::string& owner_pci_address);

  /// What another rank needs to open this window, while this view lives. Only with
  /// `for_other_processes` does it take HIP IPC, which some kernels lack.
  [[nodiscard]] std::string ticket(bool for_other_processes) const;

  /// The ticket of a rank that has no window. Opening it fails with the cause.
  static std::string failure_ticket(const std::string& cause);

  [[nodiscard]] std::byte* address() const { return memory_.get(); }
  /// The owner's register, or null where there is none, as in the owner's own view, and where
  /// writes cross a bridge, which bypasses the buffer.
  [[nodiscard]] std::uint32_t* hdp_flush() const { return hdp_flush_; }

 private:
  std::string name_;
  std::shared_ptr<std::byte> memory_;
  std::uint32_t* hdp_flush_ = nullptr;
};

}  // namespace riser
