#pragma once

#include <optional>
#include <string>

#include "base/settings.hpp"
#include "rccl/rccl.h"

namespace riser::nccl {

/// What Riser uses of an ncclConfig_t.
struct Config {
  bool blocking = true;
  std::optional<int> max_channels;
  bool graph_mixing = false;
  std::string name;

  /// Takes null, and the layout of any NCCL release. NCCL_COMM_BLOCKING wins over the field.
  static Config read(const ncclConfig_t* config);

  /// The environment's settings, within this config's limits.
  [[nodiscard]] Settings settings() const;
};

}  // namespace riser::nccl
