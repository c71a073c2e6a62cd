#include "topology/profile.hpp"

#include <strings.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "base/names.hpp"
#include "topology/stored.hpp"

namespace riser {

// These names, the wording of the facts and the name of the file are all stored.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankHardware, name, facts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PathSpeed, from, to, transport, gbs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, collective, bytes, way, time_us)

namespace {

namespace fs = std::filesystem;

constexpr StoredFormat kProfile{"riser-profile", 1};
constexpr std::array kThresholds{
    std::pair("copy_engine_from_bytes", &Profile::copy_engine_from_bytes),
    std::pair("lossless_from_bytes", &Profile::lossless_from_bytes)};

template <class Enum>
Enum named(const std::string& word, const std::string& file) {
  const auto& names = Names<Enum>::all;
  const auto found = std::ranges::find(names, word);
  if (found == names.end())
    fail(ErrorCode::invalid_argument, "{} is damaged: \"{}\" is unknown", file, word);
  return static_cast<Enum>(found - names.begin());
}

std::vector<Preference> parse_ranges(const nlohmann::json& list, const std::string& file) {
  // Rank 0 sends every collective's list to the others, in one message of at most 1 MiB.
  constexpr std::size_t kMostRanges = 512;
  if (list.size() > kMostRanges) {
    fail(ErrorCode::invalid_argument, "{} is damaged: a collective has over {} ranges", file,
         kMostRanges);
  }
  std::vector<Preference> ranges;
  for (const nlohmann::json& entry : list) {
    const nlohmann::json& from = entry.at("from_bytes");
    if (!from.is_number_unsigned() ||
        (ranges.empty() ? from != 0 : from.get<std::uint64_t>() <= ranges.back().from_bytes)) {
      fail(ErrorCode::invalid_argument, "{} is damaged: from_bytes must start at 0 and rise", file);
    }
    const nlohmann::json channels = entry.value("channels", nlohmann::json(0U));
    if (!channels.is_number_unsigned() || channels > UINT16_MAX)
      fail(ErrorCode::invalid_argument, "{} is damaged: channels is no count", file);
    ranges.push_back({from, named<Algorithm>(entry.at("algorithm"), file),
                      named<Protocol>(entry.at("protocol"), file), channels});
  }
  return ranges;
}

/// FNV-1a, which unlike std::hash is the same in every build.
std::uint64_t digest(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace

RankHardware describe_card(const Machine& machine, const std::string& address,
                           const std::string& architecture, bool is_virtual,
                           std::vector<std::string> p2p_readers) {
  std::vector<std::string> facts{architecture, machine.cpu_model};
  if (const Part* card = machine.find_gpu(address); card != nullptr && card->device != 0) {
    // HSA_OVERRIDE_GFX_VERSION changes the runtime's word, and not the driver's.
    if (!card->architecture.empty()) facts.front() = card->architecture;
    facts.push_back(formatted("{:04x}:{:04x}", card->vendor, card->device));
    for (const Part* part : machine.path_to(*card)) {
      if (part->link.best.known()) facts.push_back(part->link.best.name());
    }
  }
  std::ranges::sort(p2p_readers);
  facts.push_back(p2p_readers.empty() ? "no p2p" : "p2p to " + join(p2p_readers, " "));
  return {is_virtual ? "virtual " + address : address, join(facts, "; ")};
}

RankHardware describe_host_rank(const Machine& machine) { return {"host", machine.cpu_model}; }

nlohmann::ordered_json preferences_json(const Preferences& preferences) {
  auto json = nlohmann::ordered_json::object();
  for (const auto& [collective, ranges] : preferences) {
    for (const Preference& range : ranges) {
      nlohmann::ordered_json entry{{"from_bytes", range.from_bytes},
                                   {"algorithm", name_of(range.algorithm)},
                                   {"protocol", name_of(range.protocol)}};
      if (range.channels != 0) entry["channels"] = range.channels;
      json[std::string(name_of(collective))].push_back(std::move(entry));
    }
  }
  return json;
}

std::string profile_text(const Profile& profile) {
  nlohmann::json members{{"hardware", profile.hardware},
                         {"paths", profile.paths},
                         {"algorithms", preferences_json(profile.preferences)}};
  for (const auto& [key, member] : kThresholds) {
    if (const auto& from = profile.*member) members[key] = *from;
  }
  if (profile.prefers_host) members["prefers_host"] = true;
  if (!profile.timings.empty()) members["timings"] = profile.timings;
  return stored_text(kProfile, members);
}

Profile parse_profile(std::string bytes, const std::string& name) {
  Profile profile;
  read_stored(plain_text(std::move(bytes), name), name, kProfile, [&](const nlohmann::json& json) {
    json.at("hardware").get_to(profile.hardware);
    json.at("paths").get_to(profile.paths);
    profile.prefers_host = json.value("prefers_host", false);
    if (const auto timings = json.find("timings"); timings != json.end())
      timings->get_to(profile.timings);
    for (const auto& [collective, ranges] : json.at("algorithms").items()) {
      profile.preferences[named<Collective>(collective, name)] = parse_ranges(ranges, name);
    }
    for (const auto& [key, member] : kThresholds) {
      const auto from = json.find(key);
      if (from == json.end()) continue;
      if (!from->is_number_unsigned())
        fail(ErrorCode::invalid_argument, "{} is damaged: {} is no size", name, key);
      profile.*member = from->get<std::uint64_t>();
    }
  });
  return profile;
}

std::string describe(const Preference& preference) {
  return formatted("{}{}{}", name_of(preference.algorithm),
                   preference.protocol == Protocol::ll ? " (LL)" : "",
                   preference.channels == 0   ? ""
                   : preference.channels == 1 ? " on 1 channel"
                                              : formatted(" on {} channels", preference.channels));
}

std::vector<std::string> describe_timings(const Profile& profile) {
  std::map<std::pair<std::string, std::uint64_t>, std::vector<std::string>> by_call;
  for (const Timing& timing : profile.timings) {
    by_call[{timing.collective, timing.bytes}].push_back(
        formatted("{} {:.1f} us", timing.way, timing.time_us));
  }
  std::vector<std::string> lines;
  lines.reserve(by_call.size());
  for (const auto& [call, ways] : by_call)
    lines.push_back(formatted("{} of {} B: {}", call.first, call.second, join(ways, ", ")));
  return lines;
}

std::optional<fs::path> cache_folder() {
  fs::path cache = read_variable("XDG_CACHE_HOME").value_or("");
  if (!cache.is_absolute()) cache = fs::path(read_variable("HOME").value_or("")) / ".cache";
  return cache.is_absolute() ? std::optional(cache / "riser") : std::nullopt;
}

std::optional<fs::path> cache_file(std::string_view stem, std::string_view key) {
  const auto folder = cache_folder();
  return folder ? std::optional(*folder / formatted("{}-{:016x}", stem, digest(key))) : folder;
}

bool profiles_are_off() {
  return strcasecmp(read_variable("RISER_PROFILE").value_or("").c_str(), "none") == 0;
}

std::optional<fs::path> profile_file(Hardware hardware) {
  if (profiles_are_off()) return std::nullopt;
  if (const auto chosen = read_variable("RISER_PROFILE")) return *chosen;
  std::ranges::sort(hardware);
  std::string names;
  for (const RankHardware& rank : hardware) names += rank.name + '\n';
  auto file = cache_file("profile", names);
  if (file) *file += ".json";
  return file;
}

Profile read_profile_file(const fs::path& file) {
  std::error_code ignored;
  // A pipe would hold up every rank.
  if (fs::is_other(file, ignored))
    fail(ErrorCode::invalid_argument, "{} is not a plain file", file.string());
  return parse_profile(read_file(file, kMostStoredBytes), file);
}

std::optional<Profile> read_profile(Hardware hardware) {
  const auto file = profile_file(hardware);
  std::error_code ignored;
  if (!file || (!read_variable("RISER_PROFILE") && !fs::exists(*file, ignored)))
    return std::nullopt;
  Profile profile = read_profile_file(*file);
  std::ranges::sort(hardware);
  std::ranges::sort(profile.hardware);
  const auto [then, now] = std::ranges::mismatch(profile.hardware, hardware);
  if (profile.hardware.size() != hardware.size()) {
    fail(ErrorCode::invalid_argument, "{} is stale: it was measured on {} ranks, not {}",
         file->string(), profile.hardware.size(), hardware.size());
  }
  if (now != hardware.end()) {
    fail(ErrorCode::invalid_argument, "{} is stale: it was measured on {} ({}), not {} ({})",
         file->string(), then->name, then->facts, now->name, now->facts);
  }
  return profile;
}

std::optional<Profile> find_profile(const Hardware& hardware) {
  try {
    return read_profile(hardware);
  } catch (const Error& error) {
    log(LogLevel::warn, "ignoring the tuning profile: {}. `riser tune` makes a new one",
        error.what());
    return std::nullopt;
  }
}

}  // namespace riser
