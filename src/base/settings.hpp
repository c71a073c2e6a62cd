#pragma once

#include <optional>

#include "base/vocabulary.hpp"

namespace riser {

/// Every environment variable that shapes a communicator. docs/settings.md describes them.
struct Settings {
  std::optional<Algorithm> algorithm;  ///< RISER_ALGO
  std::optional<Transport> transport;  ///< RISER_TRANSPORT
  bool p2p_disabled = false;           ///< NCCL_P2P_DISABLE
  bool host_forced = false;            ///< RISER_DEVICE=host
  double timeout_seconds = 30 * 60;    ///< RISER_TIMEOUT; 0 waits for ever

  static Settings from_environment();
};

}  // namespace riser
