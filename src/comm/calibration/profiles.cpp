#include "comm/calibration/profiles.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/files.hpp"
#include "base/log.hpp"
#include "base/standard_descriptors.hpp"
#include "base/timeouts.hpp"
#include "bootstrap/hello.hpp"
#include "comm/calibration/calibration.hpp"
#include "comm/routing.hpp"

namespace riser {
namespace {

namespace fs = std::filesystem;

/// All that a calibration's result depends on. Jobs that differ in any of it keep separate files.
std::string key_of(Hardware hardware, const Settings& settings) {
  std::ranges::sort(hardware);
  Settings plain = settings;  // A calibration chooses its own codecs.
  plain.codec.reset();
  plain.codes_only_network = false;
  return encode(std::string(library_version()), hardware, plain, plain.agreed());
}

std::optional<fs::path> calibration_file(const Hardware& hardware, const Settings& settings) {
  auto file = cache_file("calibration", key_of(hardware, settings));
  if (file) *file += ".json";
  return file;
}

/// What this process's communicators have followed, since the disk may not keep it.
class KnownProfiles {
 public:
  static KnownProfiles& get() { return process_wide<KnownProfiles>(); }

  void add(const Hardware& hardware, const Settings& settings, Profile profile) {
    profile.hardware = hardware;
    const std::scoped_lock lock(mutex_);
    by_key_[key_of(hardware, settings)] = std::move(profile);
  }

  /// Some of the cards of an earlier communicator only take over its transport.
  std::optional<Profile> find(const Hardware& hardware, const Settings& settings) {
    const std::scoped_lock lock(mutex_);
    if (const auto same = by_key_.find(key_of(hardware, settings)); same != by_key_.end())
      return same->second;
    for (const auto& [key, profile] : by_key_) {
      const Hardware& larger = profile.hardware;
      const auto is_among = [&](const RankHardware& rank) {
        return std::ranges::count(larger, rank.name, &RankHardware::name) != 0;
      };
      if (larger.size() > hardware.size() && std::ranges::all_of(hardware, is_among))
        return Profile{{}, {}, {}, {}, profile.prefers_host && !settings.transport};
    }
    return std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Profile> by_key_;
};

/// Two jobs that calibrate at once would time each other. So the second waits for a while.
class CacheLock {
 public:
  CacheLock(double timeout_seconds, const std::stop_token& aborted) {
    const auto folder = cache_folder();
    std::error_code ignored;
    if (!folder || (fs::create_directories(*folder, ignored), !fs::is_directory(*folder, ignored)))
      return;
    reserve_standard_descriptors();
    const int opened = open(folder->c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0) return;
    folder_ = PrivateDescriptor(Descriptor(opened, "open the cache"));
    // The other ranks are waiting too.
    const double half = timeout_seconds > 0 ? timeout_seconds / 2 : HUGE_VAL;
    poll_until(std::min(timeouts::kOtherCalibration, half), [&] {
      return flock(folder_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
             aborted.stop_requested();
    });
  }

 private:
  PrivateDescriptor folder_;
};

/// What a rank tells the others.
struct Proposal {
  bool may_calibrate = false;
  std::optional<std::string> choices;

  static auto fields(auto& self) { return std::tie(self.may_calibrate, self.choices); }
};

/// Without what ranks need not agree on, since a message is limited.
std::string choices_in(Profile profile) {
  profile.hardware.clear();
  profile.timings.clear();
  std::erase_if(profile.paths, [](const PathSpeed& path) {
    return path.transport != name_of(TransportKind::p2p);
  });
  profile.paths.assign(std::min<std::size_t>(profile.paths.size(), 4096),
                       {"", "", std::string(name_of(TransportKind::p2p))});
  return profile_text(profile);
}

void log_timings(const Profile& profile) {
  if (!logs(LogLevel::info)) return;
  for (const std::string& line : describe_timings(profile))
    log(LogLevel::info, "measured {}", line);
}

void store(const Profile& profile, const Settings& settings) try {
  const auto file = calibration_file(profile.hardware, settings);
  if (!file) fail(ErrorCode::system, "there is no HOME");
  replace_file(*file, profile_text(profile));
  log(LogLevel::info, "the calibration is stored in {}", file->string());
} catch (const Error& error) {
  log(LogLevel::info, "every job will calibrate again: {}", error.what());
}

std::optional<Profile> stored_calibration(const Hardware& hardware, const Settings& settings,
                                          bool warns) try {
  const auto file = calibration_file(hardware, settings);
  std::error_code ignored;
  if (!file || !fs::exists(*file, ignored)) return std::nullopt;
  Profile profile = read_profile_file(*file);
  log(LogLevel::info, "using the calibration in {}", file->string());
  return profile;
} catch (const Error& error) {
  if (warns) log(LogLevel::warn, "the cards have to be calibrated again: {}", error.what());
  return std::nullopt;
}

/// If it fails on any rank, all go by the model. A rank that has gone then fails the start.
Profile calibrate_and_store(Comm& comm, const Origin& origin) {
  const Settings& settings = comm.peer_table().settings();
  Profile profile;
  if (const auto cause = first_failure(
          comm, [&] { profile = calibrate(comm, settings, Effort::quick(), origin); })) {
    if (comm.rank() == 0)
      log(LogLevel::warn, "routes are chosen by a model, since the calibration failed: {}", *cause);
    return {};
  }
  if (comm.rank() == 0) {
    log_timings(profile);
    store(profile, settings);
  }
  return profile;
}

}  // namespace

std::optional<Profile> stored_profile(const Hardware& hardware, const Settings& settings) {
  if (profiles_are_off()) return std::nullopt;
  auto tuned = find_profile(hardware);
  if (!tuned || (tuned->prefers_host && settings.transport == TransportKind::p2p))
    return stored_calibration(hardware, settings, true);
  log(LogLevel::info, "using the tuning profile {}", profile_file(hardware).value().string());
  return tuned;
}

Profile agree_on_profile(Comm& comm, const Origin& origin) {
  const Settings& settings = comm.peer_table().settings();
  const Hardware& hardware = comm.hardware();
  if (settings.algorithm || comm.size() == 1 || hardware.empty()) return {};
  std::optional<CacheLock> lock;
  const std::vector<Proposal> proposals = comm.bootstrap().gather([&] {
    if (settings.usage == Usage::trial || (comm.rank() == 0 && profiles_are_off()))
      return Proposal{};
    const bool may_calibrate = comm.card() && settings.usage == Usage::job && cards_keep_time();
    auto profile = comm.rank() == 0 ? stored_profile(hardware, settings) : std::nullopt;
    if (!profile && may_calibrate) profile = KnownProfiles::get().find(hardware, settings);
    if (!profile && may_calibrate && comm.rank() == 0) {
      lock.emplace(settings.timeout_seconds, origin.aborted);
      profile = stored_calibration(hardware, settings, false);
    }
    if (profile && comm.rank() == 0) log_timings(*profile);
    return Proposal{may_calibrate, profile ? std::optional(choices_in(*profile)) : std::nullopt};
  });
  if (!proposals.front().may_calibrate && !proposals.front().choices) return {};
  const auto known = std::ranges::find_if(
      proposals, [](const Proposal& proposal) { return proposal.choices.has_value(); });
  if (known == proposals.end() && !std::ranges::all_of(proposals, &Proposal::may_calibrate))
    return {};
  Profile profile = known != proposals.end()
                        ? parse_profile(known->choices.value(), "a rank's profile")
                        : calibrate_and_store(comm, origin);
  if (comm.card()) KnownProfiles::get().add(hardware, settings, profile);
  return profile;
}

bool fits_paths(const Profile& profile, int p2p_pairs) {
  return profile.prefers_host || std::ranges::count(profile.paths, name_of(TransportKind::p2p),
                                                    &PathSpeed::transport) <= p2p_pairs;
}

}  // namespace riser
