// What follows from a card's architecture, which is named as in gfx1100.
#pragma once

#include <fnmatch.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace riser::hip {

/// GCN and CDNA, as against RDNA.
constexpr bool is_gfx9(std::string_view architecture) { return architecture.starts_with("gfx9"); }

constexpr std::uint32_t wave_threads_of(std::string_view architecture) {
  return is_gfx9(architecture) ? 64 : 32;
}

/// How many of the general kernel's workgroups fit one processor. The audit bounds their registers.
constexpr std::uint32_t groups_per_processor(std::string_view architecture) {
  return is_gfx9(architecture) ? 1 : 3;
}

/// Whether writes that come over PCIe are known to pass each other in the card's HDP buffer.
constexpr bool reorders_in_hdp(std::string_view architecture) {
  return is_gfx9(architecture) && !architecture.starts_with("gfx90a");
}

/// The target whose code runs on every card of this one's family.
inline std::optional<std::string_view> generic_target_of(const std::string& architecture) {
  constexpr std::array kFamilies{
      std::pair("gfx90[02469c]", "gfx9-generic"), std::pair("gfx101?", "gfx10-1-generic"),
      std::pair("gfx103?", "gfx10-3-generic"), std::pair("gfx11[05]?", "gfx11-generic"),
      std::pair("gfx120?", "gfx12-generic")};
  for (const auto& [pattern, target] : kFamilies) {
    if (fnmatch(pattern, architecture.c_str(), 0) == 0) return target;
  }
  return std::nullopt;
}

}  // namespace riser::hip
