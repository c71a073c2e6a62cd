#include "cli/doctor/config_space.hpp"

#include <cstdint>
#include <cstring>

namespace riser::cli {

std::optional<bool> acs_redirects(std::string_view config) {
  constexpr std::size_t kFirstExtended = 0x100;
  constexpr std::uint16_t kAcs = 0x000d;
  // Requests, completions, and egress control: the three that the kernel counts.
  constexpr std::uint16_t kRedirects = 0x04 | 0x08 | 0x20;
  struct Capability {
    std::uint16_t id;
    std::uint16_t version_and_next;
    std::uint16_t supported;
    std::uint16_t control;
  } capability{};

  if (config.size() < kConfigSpaceBytes) return std::nullopt;
  std::size_t offset = kFirstExtended;
  // The list may run in a circle.
  for (std::size_t step = 0; step < kConfigSpaceBytes / sizeof capability; ++step) {
    if (offset < kFirstExtended) return false;
    if (offset + sizeof capability > config.size()) break;
    std::memcpy(&capability, config.data() + offset, sizeof capability);
    if (capability.id == kAcs) return (capability.control & kRedirects) != 0;
    offset = capability.version_and_next >> 4;
  }
  return std::nullopt;
}

}  // namespace riser::cli
