#include "cli/tune/tuner.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/survey.hpp"
#include "cli/text.hpp"
#include "cli/tune/crossovers.hpp"
#include "collectives/shape.hpp"
#include "comm/routing.hpp"
#include "exec/device/copy_staging.hpp"

namespace riser::cli {
namespace {

constexpr std::uint64_t kFirstBytes = 256;
constexpr std::uint64_t kSizeFactor = 4;

/// What one communicator, forced to one algorithm and protocol, has to time.
struct Batch {
  Algorithm algorithm;
  Protocol protocol;
  std::vector<Call> calls;
};

std::vector<std::uint64_t> block_sizes(std::uint64_t max_bytes, Protocol protocol) {
  std::vector<std::uint64_t> sizes{kFirstBytes};
  while (sizes.back() * kSizeFactor <= max_bytes) sizes.push_back(sizes.back() * kSizeFactor);
  if (protocol == Protocol::ll) {
    sizes.pop_back();  // Whatever wins at the last size serves all larger ones.
    std::erase_if(sizes, [](std::uint64_t bytes) { return bytes > kMaxLLBytes; });
  }
  return sizes;
}

/// A forced network transport makes each rank a node of its own, and nodes have other algorithms.
std::vector<AlgorithmEntry> algorithms_of(int ranks, const Settings& settings) {
  std::vector<int> order(ranks);
  std::vector<Site> sites(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    order[rank] = rank;
    sites[rank].node = forces_network(settings) ? rank : 0;
  }
  return algorithms_for(Ring(order, sites));
}

std::vector<Batch> plan_batches(const LocalGroup::Cards& cards, const Settings& settings,
                                std::uint64_t max_bytes) {
  const int ranks = static_cast<int>(cards.size());
  const bool on_cards = cards.front().has_value();
  const std::vector<AlgorithmEntry> algorithms = algorithms_of(ranks, settings);
  std::vector<Batch> batches;
  for (const Algorithm algorithm : all_values<Algorithm>()) {
    for (const Protocol protocol : all_values<Protocol>()) {
      if (protocol == Protocol::ll && !on_cards) continue;
      Batch batch{algorithm, protocol, {}};
      for (const AlgorithmEntry& entry : algorithms) {
        if (entry.algorithm != algorithm) continue;
        for (const std::uint64_t bytes :
             block_sizes(max_bytes / shape_of(entry.collective).most_blocks(ranks), protocol))
          batch.calls.push_back(
              {entry.collective, nullptr, nullptr, bytes / sizeof(float), DataType::float32});
      }
      if (!batch.calls.empty()) batches.push_back(batch);
    }
  }
  return batches;
}

Settings forcing(Settings settings, Algorithm algorithm, Protocol protocol) {
  settings.algorithm = algorithm;
  settings.protocols.fill(Selection<Protocol>::only(protocol));
  settings.copy_engine_from = Settings::kNever;
  return settings;
}

/// Copy engines can win only large calls, so they are timed at the last few sizes.
std::vector<std::uint64_t> copy_engine_sizes(const LocalGroup::Cards& cards,
                                             const Settings& settings, std::uint64_t max_bytes) {
  constexpr std::ptrdiff_t kSizes = 3;
  const bool could_serve =
      copy_engine_threshold(static_cast<int>(cards.size()), settings, 0).has_value();
  if (!cards.front() || forces_network(settings) || !could_serve) return {};
  const std::vector<std::uint64_t> sizes = block_sizes(max_bytes, Protocol::simple);
  return {sizes.end() - std::min(kSizes, std::ssize(sizes)), sizes.end()};
}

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

using Step = std::function<void(const std::string& next)>;

Profile measure_paths(const LocalGroup& group, std::uint64_t bytes, const Step& step) {
  Profile profile{group.first().hardware(), {}, {}};
  for (int writer = 0; writer < group.size(); ++writer) {
    for (int reader = 0; reader < group.size(); ++reader) {
      if (writer == reader) continue;
      const std::string what = formatted("{} to {}", group.name_of(writer), group.name_of(reader));
      step(what);
      const double time = time_us(group, bytes, what, [&](const perf::Trial& trial) {
        return trial.measure_path(writer, reader, bytes / sizeof(float));
      });
      profile.paths.push_back({group.name_of(writer), group.name_of(reader),
                               std::string(name_of(group.link(writer, reader).transport)),
                               static_cast<double>(bytes) / time / 1e3});
    }
  }
  return profile;
}

Curve measure_copy_engines(const LocalGroup::Cards& cards, Settings settings,
                           const std::vector<std::uint64_t>& sizes, const Step& step) {
  settings = forcing(settings, Algorithm::oneshot, Protocol::simple);
  settings.copy_engine_from = 0;
  const LocalGroup group(cards, settings);
  Curve curve{};
  for (const std::uint64_t bytes : sizes) {
    const std::string what = formatted("allreduce of {} by copy engines", size_text(bytes));
    step(what);
    const Call call{Collective::all_reduce, nullptr, nullptr, bytes / sizeof(float),
                    DataType::float32};
    curve.time_us[bytes] = time_us(
        group, bytes, what, [&](const perf::Trial& trial) { return trial.measure(call, false); });
  }
  return curve;
}

}  // namespace

Profile measure_profile(const LocalGroup::Cards& cards, const Settings& settings,
                        std::uint64_t max_bytes, const Progress& progress) {
  const std::vector<Batch> batches = plan_batches(cards, settings, max_bytes);
  const std::vector<std::uint64_t> copy_sizes = copy_engine_sizes(cards, settings, max_bytes);
  std::size_t steps = cards.size() * (cards.size() - 1) + copy_sizes.size();
  for (const Batch& batch : batches) steps += batch.calls.size();
  double done = 0;
  const Step step = [&](const std::string& next) {
    progress(done++ / static_cast<double>(steps), next);
  };

  Profile profile = measure_paths(
      LocalGroup(cards, forcing(settings, Algorithm::oneshot, Protocol::simple)), max_bytes, step);
  std::map<Collective, std::vector<Curve>> curves;
  for (const Batch& batch : batches) {
    const LocalGroup group(cards, forcing(settings, batch.algorithm, batch.protocol));
    for (const Call& call : batch.calls) {
      const std::string what = formatted("{} of {} by {}", name_of(call.collective),
                                         size_text(call.block_bytes()), name_of(batch.algorithm));
      step(what);
      if (call.block_bytes() == kFirstBytes)
        curves[call.collective].push_back({batch.algorithm, batch.protocol, {}});
      curves[call.collective].back().time_us[call.block_bytes()] =
          time_us(group, call.block_bytes(), what,
                  [&](const perf::Trial& trial) { return trial.measure(call, false); });
    }
  }
  for (const auto& [collective, measured] : curves)
    profile.preferences[collective] = find_crossovers(measured);
  if (copy_sizes.empty()) return profile;
  try {
    profile.copy_engine_from_bytes = find_threshold(
        curves[Collective::all_reduce], measure_copy_engines(cards, settings, copy_sizes, step));
  } catch (const Error& error) {
    log(LogLevel::warn, "the profile leaves the copy engines off: {}", error.what());
  }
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
