// What a calibration measured on one set of ranks. docs/tools.md#profiles has the format.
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

/// One timed call. It is only for people to read.
struct Timing {
  std::string collective;
  std::uint64_t bytes = 0;  ///< Of one block.
  std::string way;          ///< As in "p2p oneshot (LL)".
  double time_us = 0;
};

struct Profile {
  Hardware hardware;
  std::vector<PathSpeed> paths;
  Preferences preferences;
  /// The size from which copy engines ran an allreduce faster than any kernel.
  std::optional<std::uint64_t> copy_engine_from_bytes{};
  /// Whether p2p works, but host memory was clearly faster. The preferences are then for that.
  bool prefers_host = false;
  std::vector<Timing> timings{};
  /// The size from which the lossless codec made an allreduce clearly faster.
  std::optional<std::uint64_t> lossless_from_bytes{};
};

/// As in "oneshot (LL) on 4 channels".
std::string describe(const Preference& preference);
/// A line for each collective and size, as in "allreduce of 4096 B: p2p oneshot 7.1 us, ...".
std::vector<std::string> describe_timings(const Profile& profile);

std::string profile_text(const Profile& profile);
/// `name` is for messages.
Profile parse_profile(std::string bytes, const std::string& name);
nlohmann::ordered_json preferences_json(const Preferences& preferences);

/// Riser's folder in the user's cache, which may not exist. Nothing if there is no home.
std::optional<std::filesystem::path> cache_folder();
/// A name in it, as in "STEM-0123456789abcdef", that stands for `key`.
std::optional<std::filesystem::path> cache_file(std::string_view stem, std::string_view key);

/// Whether RISER_PROFILE is "none".
bool profiles_are_off();

/// Where `riser tune` keeps the profile of these ranks. Nothing if RISER_PROFILE is "none", or
/// there is no home.
std::optional<std::filesystem::path> profile_file(Hardware hardware);

Profile read_profile_file(const std::filesystem::path& file);
/// Nothing if there is none. One that is damaged, or was measured on other hardware, is an error.
std::optional<Profile> read_profile(Hardware hardware);
/// The same, but with a warning in place of the error.
std::optional<Profile> find_profile(const Hardware& hardware);

}  // namespace riser
