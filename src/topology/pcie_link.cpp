#include "topology/pcie_link.hpp"

#include <charconv>
#include <cmath>

#include "base/format.hpp"
#include "topology/system_files.hpp"

namespace riser {
namespace {

/// The number that `text` starts with, or 0 if there is none up to `most`.
template <class Number>
Number leading_number(std::string_view text, Number most) {
  Number number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number > 0 && number <= most ? number : 0;
}

/// A function without a link gives a width of 63 or 255, and a speed of "Unknown".
LinkMode mode_of(std::string_view width, std::string_view speed) {
  return {leading_number(width, 32), leading_number(speed, 1024.0)};
}

LinkMode read_mode(std::string_view address, const std::string& which) {
  if (address.empty()) return {};
  const auto read = [&](const char* name) {
    return read_small_file(pci_folder(address) / (which + name)).value_or("");
  };
  return mode_of(read("_link_width"), read("_link_speed"));
}

LinkMode lesser(LinkMode left, LinkMode right) {
  return {least_known(left.width, right.width), least_known(left.gts, right.gts)};
}

}  // namespace

double LinkMode::gbs() const { return width * gts / 8 * (gts < 8 ? 8.0 / 10 : 128.0 / 130); }

std::string LinkMode::name() const {
  if (!known()) return "unknown";
  return formatted("Gen{} x{}", gts < 5 ? 1 : gts < 8 ? 2 : std::ilogb(gts), width);
}

LinkMode parse_driver_modes(std::string_view text) {
  LinkMode fastest;
  // As in "1: 16.0GT/s, x8 1143Mhz *".
  for (const std::string& line : lines_of(text)) {
    const LinkMode mode =
        mode_of(line.substr(line.find('x') + 1), trimmed(line.substr(line.find(':') + 1)));
    if (line.find("GT/s, x") != std::string::npos && mode.gbs() > fastest.gbs()) fastest = mode;
  }
  return fastest;
}

void read_modes(PcieLink& link, std::string_view function) {
  link.now = lesser(read_mode(link.port, "current"), read_mode(link.end, "current"));
  link.device = read_mode(link.end, "max");
  const auto driver = read_small_file(pci_folder(function) / "pp_dpm_pcie").value_or("");
  link.best = lesser(lesser(read_mode(link.port, "max"), link.device), parse_driver_modes(driver));
}

}  // namespace riser
