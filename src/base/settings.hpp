#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "base/names.hpp"

namespace riser {

/// Some of an enumeration's values: by default, all.
template <class Enum>
struct Selection {
  std::uint32_t bits = (1U << kValueCount<Enum>)-1;

  static constexpr Selection only(Enum value) { return {1U << static_cast<unsigned>(value)}; }
  [[nodiscard]] constexpr bool has(Enum value) const { return (bits & only(value).bits) != 0; }
};

template <class Enum>
using SelectionByCollective = std::array<Selection<Enum>, kValueCount<Collective>>;

/// The farthest that two cards may be apart and still use p2p. NCCL calls these LOC, NVL, PIX,
/// PXB, PHB and SYS.
enum class P2pLevel : std::uint8_t { never, bridge, one_switch, switches, socket, machine };

/// What a communicator is for.
enum class Usage : std::uint8_t {
  job,    ///< It calibrates, if it finds no profile.
  tool,   ///< It follows a profile, but makes none.
  trial,  ///< A calibration times it. It has no profile, and does not repeat its parent's messages.
};

/// Every environment variable that shapes a communicator. docs/settings.md describes them.
struct Settings {
  /// A size that no call has.
  static constexpr std::uint64_t kNever = UINT64_MAX;

  std::optional<Algorithm> algorithm;             ///< RISER_ALGO
  SelectionByCollective<Algorithm> algorithms{};  ///< NCCL_ALGO
  SelectionByCollective<Protocol> protocols{};    ///< NCCL_PROTO
  std::optional<TransportKind> transport;         ///< RISER_TRANSPORT
  bool p2p_disabled = false;                      ///< NCCL_P2P_DISABLE, or a level of never
  std::optional<P2pLevel> p2p_level;              ///< NCCL_P2P_LEVEL, or else NCCL_SHM_DISABLE
  std::optional<int> max_channels;                ///< NCCL_MAX_NCHANNELS, NCCL_MIN_NCHANNELS
  std::optional<std::uint64_t> copy_engine_from;  ///< RISER_COPY_ENGINE_FROM, in bytes
  std::optional<Codec> codec;                     ///< RISER_COMPRESS, unless that is auto
  bool codes_only_network = false;                ///< RISER_COMPRESS_LINKS=network
  bool graph_mixing = false;                      ///< NCCL_GRAPH_MIXING_SUPPORT
  bool host_forced = false;                       ///< RISER_DEVICE=host
  double timeout_seconds = 0;                     ///< RISER_TIMEOUT; 0 waits for ever
  std::optional<std::string> topology_dump_file;  ///< NCCL_TOPO_DUMP_FILE
  Usage usage = Usage::job;

  static Settings from_environment();

  [[nodiscard]] Selection<Algorithm> algorithms_for(Collective collective) const {
    return algorithm ? Selection<Algorithm>::only(*algorithm)
                     : algorithms[static_cast<std::size_t>(collective)];
  }
  [[nodiscard]] Selection<Protocol> protocols_for(Collective collective) const {
    return protocols[static_cast<std::size_t>(collective)];
  }

  /// By variable, the settings that must be equal on all ranks.
  [[nodiscard]] std::map<std::string, std::string> agreed() const;

  /// Those in which ranks may differ, although they must choose alike.
  static auto fields(auto& self) {
    return std::tie(self.algorithms, self.protocols, self.p2p_level, self.max_channels);
  }
  /// For each of those, takes the more cautious value.
  void narrow_to(const Settings& other);
};

}  // namespace riser
