#include "cli/tune/tuner.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "cli/text.hpp"
#include "comm/routing.hpp"

namespace riser::cli {
namespace {

/// The least of a few rounds, since whatever else runs can only add time.
double time_us(const LocalGroup& group, std::uint64_t bytes, const std::string& what,
               const std::function<perf::Measurement(const perf::Trial&)>& work) {
  constexpr std::uint64_t kBytesPerRound = 16 << 20;
  const bool emulated = group.on_cards() && cards_are_virtual();
  const int iterations =
      emulated ? 1 : static_cast<int>(std::clamp<std::uint64_t>(kBytesPerRound / bytes, 4, 200));
  double least = HUGE_VAL;
  for (int round = 0; round < (emulated ? 1 : 3); ++round) {
    const perf::Measurement result = group.run({iterations, iterations / 4, round == 0}, work);
    if (result.wrong != 0)
      fail(ErrorCode::system, "{} gave {} wrong elements; see `riser doctor`", what, result.wrong);
    least = std::min(least, result.time_us);
  }
  return least;
}

std::vector<PathSpeed> measure_paths(const LocalGroup& group, std::uint64_t bytes,
                                     const ProgressReport& progress) {
  std::vector<PathSpeed> paths;
  for (int writer = 0; writer < group.size(); ++writer) {
    for (int reader = 0; reader < group.size(); ++reader) {
      if (writer == reader) continue;
      const std::string what = formatted("{} to {}", group.name_of(writer), group.name_of(reader));
      progress(static_cast<double>(paths.size()) / (group.size() * (group.size() - 1)), what);
      const double time = time_us(group, bytes, what, [&](const perf::Trial& trial) {
        return trial.measure_path(writer, reader, bytes / sizeof(float));
      });
      paths.push_back({group.name_of(writer), group.name_of(reader),
                       std::string(name_of(group.link(writer, reader).transport)),
                       static_cast<double>(bytes) / time / 1e3});
    }
  }
  return paths;
}

}  // namespace

Profile measure_profile(const LocalGroup::Cards& cards, const Settings& settings,
                        std::uint64_t max_bytes, const ProgressReport& progress) {
  constexpr double kPathsShare = 0.1;
  Settings for_paths = settings;
  for_paths.algorithm = Algorithm::oneshot;  // Which also leaves any older profile unread.
  for_paths.protocols.fill(Selection<Protocol>::only(Protocol::simple));
  for_paths.copy_engine_from = Settings::kNever;
  const LocalGroup group(cards, for_paths);
  const auto paths = measure_paths(group, max_bytes, [&](double share, const std::string& next) {
    progress(kPathsShare * share, next);
  });

  // The profile serves every later job, whatever those force.
  Settings open = settings;
  open.algorithm.reset();
  open.algorithms = {};
  open.protocols = {};
  const Effort effort = Effort::thorough(max_bytes);
  Profile profile;
  group.each([&](const std::shared_ptr<Comm>& comm) {
    Profile found = calibrate(*comm, open, effort, {}, [&](double share, const std::string& next) {
      if (comm->rank() == 0) progress(kPathsShare + (1 - kPathsShare) * share, next);
    });
    if (comm->rank() == 0) profile = std::move(found);
  });
  profile.paths = paths;
  return profile;
}

std::string paths_text(const Profile& profile, std::size_t ranks) {
  std::vector<std::vector<std::string>> rows{{""}};
  auto path = profile.paths.begin();
  for (std::size_t writer = 0; writer < ranks; ++writer) {
    rows.front().push_back(path->from);
    rows.push_back({path->from});
    for (std::size_t reader = 0; reader < ranks; ++reader) {
      rows.back().push_back(reader == writer ? "-"
                                             : formatted("{:.3g} {}", path->gbs, path->transport));
      if (reader != writer) ++path;
    }
  }
  return table_text(rows);
}

}  // namespace riser::cli
