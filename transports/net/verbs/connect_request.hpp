// What one end of a connection must know of the other.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transports/net/verbs/ports.hpp"

namespace riser::verbs {

struct ConnectRequest {
  struct Head {
    /// Names the format and the RequestQueue's depths, so a change to either needs a new one.
    std::uint32_t version = 0x52565231;
    std::uint32_t queue_pair = 0;
    std::uint32_t first_packet = 0;
    std::uint32_t mtu_bytes = 0;
    /// Where writes of no bytes aim, since some adapters check even their keys.
    std::uint64_t scratch_address = 0;
    std::uint32_t scratch_key = 0;
    std::uint16_t lid = 0;
    std::uint16_t needs_global_route = 0;
  } head;
  std::vector<Gid> gids;

  static auto fields(auto& self) { return std::tie(self.head, self.gids); }

  [[nodiscard]] std::string encode() const;
  /// Throws unless encode() could have written `bytes`.
  static ConnectRequest decode(std::string_view bytes);
};

}  // namespace riser::verbs
