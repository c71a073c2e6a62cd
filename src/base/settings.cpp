#include "base/settings.hpp"

#include "base/environment.hpp"
#include "base/names.hpp"

namespace riser {
namespace {

template <class Enum>
std::optional<Enum> read_enum(const char* name) {
  const auto index = read_choice(name, Names<Enum>::all);
  return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
}

bool read_switch(const char* name, std::string_view off, std::string_view on) {
  return read_choice(name, std::array{off, on}) == 1;
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  settings.algorithm = read_enum<Algorithm>("RISER_ALGO");
  settings.transport = read_enum<Transport>("RISER_TRANSPORT");
  settings.p2p_disabled = read_switch("NCCL_P2P_DISABLE", "0", "1");
  settings.host_forced = read_switch("RISER_DEVICE", "auto", "host");
  settings.timeout_seconds = read_amount("RISER_TIMEOUT", "a number of seconds, or 0 for no limit")
                                 .value_or(settings.timeout_seconds);
  return settings;
}

}  // namespace riser
