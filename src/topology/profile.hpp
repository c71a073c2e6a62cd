// What `riser tune` measured on one set of ranks. docs/tools.md#riser-tune has the format.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/preferences.hpp"
#include "topology/machine.hpp"

namespace riser {

/// What a measurement on one rank depends on.
struct RankHardware {
  std::string name;  ///< A card's address, or "host".
  std::string facts;

  static auto fields(auto& self) { return std::tie(self.name, self.facts); }

  friend auto operator<=>(const RankHardware&, const RankHardware&) = default;
};

/// The order of the ranks does not matter.
using Hardware = std::vector<RankHardware>;

RankHardware describe_card(const Machine& machine, const std::string& address,
                           const std::string& architecture, bool is_virtual,
                           std::vector<std::string> p2p_readers);
RankHardware describe_host_rank(const Machine& machine);

struct PathSpeed {
  std::string from;
  std::string to;
  std::string transport;
  double gbs = 0;
};

struct Profile {
  Hardware hardware;
  std::vector<PathSpeed> paths;
  Preferences preferences;
  /// The size from which copy engines ran an allreduce faster than any kernel.
  std::optional<std::uint64_t> copy_engine_from_bytes{};
};

std::string profile_text(const Profile& profile);
/// `name` is for messages.
Profile parse_profile(std::string bytes, const std::string& name);
nlohmann::ordered_json preferences_json(const Preferences& preferences);

/// Where the profile of these ranks is kept. Nothing if RISER_PROFILE is "none", or there is no
/// home.
std::optional<std::filesystem::path> profile_file(Hardware hardware);

/// Nothing if there is none. One that is damaged, or was measured on other hardware, is an error.
std::optional<Profile> read_profile(Hardware hardware);
/// The same, but with a warning in place of the error.
std::optional<Profile> find_profile(const Hardware& hardware);

}  // namespace riser
