#pragma once

#include <string>
#include <string_view>

namespace riser {

/// Lanes and their speed. Zero is unknown.
struct LinkMode {
  int width = 0;
  double gts = 0;

  [[nodiscard]] bool known() const { return width > 0 && gts > 0; }
  /// Each way, after the line code.
  [[nodiscard]] double gbs() const;
  /// As in "Gen4 x16".
  [[nodiscard]] std::string name() const;
};

/// The link above a switch, a card or an adapter. A card's is that of its slot, not the one between
/// its own bridges.
struct PcieLink {
  /// The PCI functions at its two ends. A device on a root bus has no port.
  std::string port;
  std::string end;

  /// What hwloc saw, in GB/s, at the slower end and at the function itself. An idle link slows
  /// down, so these are hints.
  double seen_gbs = 0;
  double function_gbs = 0;

  LinkMode now;     ///< Also a hint, unless the link was busy.
  LinkMode best;    ///< What both ends, and the driver, can do.
  LinkMode device;  ///< What the lower end can do.

  [[nodiscard]] double gbs() const { return best.known() ? best.gbs() : seen_gbs; }
};

/// Fills in the modes from sysfs. `function` is the device itself.
void read_modes(PcieLink& link, std::string_view function);

/// The fastest mode in amdgpu's pp_dpm_pcie.
LinkMode parse_driver_modes(std::string_view text);

/// The lesser of two amounts, of which zero is unknown.
template <class Number>
Number least_known(Number left, Number right) {
  return left > 0 && (right <= 0 || left < right) ? left : right;
}

}  // namespace riser
