// Which calls a communicator compresses. All ranks come to the same answers.
#pragma once

#include <optional>

#include "base/settings.hpp"
#include "collectives/call.hpp"
#include "collectives/selector.hpp"
#include "exec/program.hpp"

namespace riser {

class Compression {
 public:
  /// A smaller sum may be a loss or a counter. It is the size of the larger buffer.
  static constexpr std::uint64_t kLeastLossyBytes = 128 << 10;

  /// A calibration may have found the size from which the lossless codec gains.
  Compression(const Settings& settings, const TopoGraph& topo,
              std::optional<std::uint64_t> lossless_from_bytes);

  [[nodiscard]] CodedOperands operands() const { return {is_lossy(codec_), only_network_}; }

  struct Choice : AlgorithmSelector::Choice {
    Codec codec = Codec::none;
  };

  /// The lossless codec changes no other choice, and so no bit of a result. A lossy one is taken
  /// only where its modelled time is less.
  [[nodiscard]] Choice choose(const AlgorithmSelector& selector, const Call& call) const;

  /// Says that results are lossy, if they are.
  void warn(const AlgorithmSelector& selector) const;

 private:
  [[nodiscard]] bool applies_to(const Call& call) const;

  int ranks_;
  bool only_network_;
  Codec codec_;
  std::optional<std::uint64_t> measured_from_bytes_;
};

}  // namespace riser
