#pragma once

#include <string>

#include "cli/doctor/finding.hpp"
#include "topology/machine.hpp"

namespace riser::cli {

struct Diagnosis {
  Machine machine;
  Findings findings;

  [[nodiscard]] std::string json() const;
  /// For a bug report, and for `riser topo --input`.
  [[nodiscard]] std::string report() const;
};

/// This process must not have used the HIP runtime yet.
Diagnosis diagnose(bool with_self_test);

}  // namespace riser::cli
