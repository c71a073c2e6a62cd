// The `host` home: a memfd, which has no name and vanishes with its last user.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/posix.hpp"
#include "hip/resources.hpp"

namespace riser {

/// A multiple of every page size in use.
inline constexpr std::size_t kSharedGranule = std::size_t{64} << 10;

/// Fails if the machine or the container cannot spare this much. Taking it would not fail: the
/// kernel would end some process.
void require_host_memory(std::size_t bytes);

/// When a window takes its pages.
enum class Backing : std::uint8_t { at_once, on_first_use };

/// Zeroed memory to share. It lies on `numa_node` while that has room, if the system allows the
/// choice, and otherwise near whoever takes its pages.
Descriptor create_host_window(std::size_t bytes, Backing backing = Backing::at_once,
                              std::optional<int> numa_node = std::nullopt);

void extend_shared_memory(const Descriptor& file, std::size_t bytes, Backing backing);
/// Gives a part of the file its pages. The file grows if need be, and never shrinks.
void allocate_shared_memory(const Descriptor& file, std::size_t offset, std::size_t bytes);

/// One rank's view of a host window, its own or a peer's.
class HostWindow {
 public:
  /// With `for_card`, the memory is also pinned and mapped to the current card.
  HostWindow(const Descriptor& file, std::size_t bytes, bool for_card);

  [[nodiscard]] std::byte* host_address() const { return mapping_.data(); }
  /// Where this rank's executor sees it.
  [[nodiscard]] std::byte* address() const { return address_; }

 private:
  Mapping mapping_;
  hip::Registration registration_;
  std::byte* address_;
};

}  // namespace riser
