#include "comm/calibration/calibration.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/log.hpp"
#include "base/timeouts.hpp"
#include "collectives/shape.hpp"
#include "comm/calibration/call_timer.hpp"
#include "comm/routing.hpp"
#include "exec/device/copy_staging.hpp"
#include "transports/p2p/p2p_transport.hpp"

namespace riser {
namespace {

constexpr std::uint64_t kSizeFactor = 4;
/// For a call that has not been timed at a smaller size.
constexpr double kUnknownSeconds = 20e-6;
/// From here on the links decide, so a way that wins serves all larger sizes.
constexpr std::uint64_t kLinkBoundBytes = 4 << 20;
/// Host memory also costs the CPU's bandwidth, so it must gain more than other choices.
constexpr double kHostShare = 0.9;

// The shares of the budget by which each stage ends.
constexpr double kTransportsShare = 0.4;
constexpr double kAlgorithmsShare = 0.85;

/// Virtual cards take long to run a call, and their times do not vary.
bool is_emulated(const Comm& comm) { return comm.card() && cards_are_virtual(); }

bool uses_p2p(const CallTimer& timer) {
  return timer.comm().transports().get<P2pTransport>().pairs() > 0;
}

double expected_at(const Curve& curve, std::uint64_t bytes) {
  if (curve.times.empty()) return kUnknownSeconds;
  const auto above = curve.times.lower_bound(bytes);
  if (above != curve.times.end()) return above->second.median;
  const auto& [last_bytes, time] = *curve.times.rbegin();
  return time.median * static_cast<double>(bytes) / static_cast<double>(last_bytes);
}

/// Whether it is far behind, and has been falling further behind as sizes grow.
bool is_hopeless(const Curve& curve, const std::vector<Curve>& curves, std::uint64_t next_bytes) {
  const auto lag_at = [&](std::uint64_t bytes) {
    double least = HUGE_VAL;
    for (const Curve& other : curves) {
      if (other.times.contains(bytes)) least = std::min(least, other.times.at(bytes).median);
    }
    return curve.times.at(bytes).median / least;
  };
  const std::uint64_t last = next_bytes / kSizeFactor;
  if (!curve.times.contains(last)) return !curve.times.empty();
  return curve.times.contains(last / kSizeFactor) &&
         lag_at(last) > std::max(1.5, 1.2 * lag_at(last / kSizeFactor));
}

class Calibration {
 public:
  Calibration(Comm& comm, Settings settings, Effort effort, Origin origin, ProgressReport progress)
      : comm_(comm),
        settings_(std::move(settings)),
        effort_(std::move(effort)),
        origin_(std::move(origin)),
        progress_(std::move(progress)),
        budget_{effort_.budget_seconds, is_emulated(comm)},
        profile_{comm.hardware(), {}, {}} {}

  Profile run() && {
    std::unique_ptr<CallTimer> timer = faster_transport();
    std::vector<Curve> all_reduce;
    for (const Collective collective : effort_.collectives) {
      const std::vector<Curve> curves = choose_ways(*timer, collective);
      if (collective == Collective::all_reduce) all_reduce = curves;
      done_ += 1;
    }
    timer.reset();
    done_ -= 1;
    if (!all_reduce.empty() && !passes([&] { try_copy_engines(all_reduce); }))
      profile_.copy_engine_from_bytes.reset();
    if (!all_reduce.empty() && !passes([&] { try_lossless(all_reduce); }))
      profile_.lossless_from_bytes.reset();
    return std::move(profile_);
  }

 private:
  /// For a stage whose failure is a result too.
  bool passes(const std::function<void()>& stage) {
    const auto failure = first_failure(comm_, stage);
    if (failure && comm_.rank() == 0)
      log(LogLevel::warn, "the calibration rules out a route: {}", *failure);
    return !failure;
  }

  std::unique_ptr<CallTimer> make_timer(std::optional<TransportKind> transport,
                                        std::uint64_t copy_engine_from = Settings::kNever,
                                        Codec codec = Codec::none) {
    Settings settings = settings_;
    settings.transport = transport;
    settings.codec = codec;
    settings.codes_only_network = false;
    settings.copy_engine_from = copy_engine_from;
    const bool emulated = is_emulated(comm_);
    if (copy_engine_from != Settings::kNever && !emulated)
      settings.timeout_seconds = timeouts::kCopyCalibrationWait;
    return std::make_unique<CallTimer>(
        comm_, settings, origin_,
        CallTimer::Options{effort_.max_bytes, emulated ? 1 : 3,
                           emulated ? 0 : effort_.round_seconds, !emulated},
        budget_);
  }

  /// Those of a block.
  [[nodiscard]] std::vector<std::uint64_t> sizes_of(Collective collective) const {
    const std::uint64_t blocks = shape_of(collective).most_blocks(comm_.size());
    std::vector<std::uint64_t> sizes;
    for (std::uint64_t bytes =
             std::max<std::uint64_t>(std::bit_floor(effort_.first_bytes / blocks), sizeof(float));
         bytes * blocks <= effort_.max_bytes; bytes *= kSizeFactor)
      sizes.push_back(bytes);
    return sizes;
  }

  /// Says whether the budget allowed it. `like` tells what to expect, in place of the curve itself.
  bool add_time(CallTimer& timer, Collective collective, std::uint64_t bytes, Curve& curve,
                double share, const Curve* like = nullptr) {
    if (curve.times.contains(bytes)) return true;
    const std::string way =
        timer.comm().has_copy_engines()                                 ? "copy engines"
        : timer.comm().peer_table().settings().codec == Codec::lossless ? "lossless"
        : comm_.card() ? formatted("{} {}", uses_p2p(timer) ? "p2p" : "host", describe(curve.way))
                       : describe(curve.way);
    if (progress_) {
      const double part = std::log2(bytes) / std::log2(2 * effort_.max_bytes);
      progress_((done_ + part) / static_cast<double>(effort_.collectives.size()),
                formatted("{} of {} B by {}", name_of(collective), bytes, way));
    }
    const auto time = timer.time(collective, bytes, curve.way,
                                 expected_at(like != nullptr ? *like : curve, bytes), share);
    if (!time) return false;
    curve.times[bytes] = *time;
    const Timing timing{std::string(name_of(collective)), bytes, way, 1e6 * time->median};
    std::erase_if(profile_.timings, [&](const Timing& other) {
      return std::tie(other.collective, other.bytes, other.way) ==
             std::tie(timing.collective, bytes, way);
    });
    profile_.timings.push_back(timing);
    return true;
  }

  /// Both are timed where all cards write to all at once, each by the model's way for it.
  bool beats(CallTimer& host, CallTimer& p2p) {
    std::vector<double> log_ratios;
    std::map<Collective, std::array<Curve, 2>> curves;
    for (std::size_t index = 1; index < sizes_of(Collective::all_reduce).size(); index += 2) {
      for (const Collective collective : {Collective::all_reduce, Collective::all_to_all}) {
        const std::vector<std::uint64_t> sizes = sizes_of(collective);
        if (index >= sizes.size()) continue;
        const std::uint64_t bytes = sizes[index];
        const auto time_on = [&](CallTimer& timer, Curve& curve, double share) {
          const Route route = timer.route_of(collective, bytes, std::nullopt);
          curve.way = {0, route.algorithm, route.protocol};
          return add_time(timer, collective, bytes, curve, share);
        };
        auto& [by_p2p, by_host] = curves[collective];
        // However long p2p has crawled, its time needs one to compare with.
        if (time_on(p2p, by_p2p, kTransportsShare) && time_on(host, by_host, HUGE_VAL))
          log_ratios.push_back(std::log(by_host.times[bytes].median / by_p2p.times[bytes].least));
      }
    }
    return std::reduce(log_ratios.begin(), log_ratios.end()) <
           std::log(kHostShare) * static_cast<double>(log_ratios.size());
  }

  std::unique_ptr<CallTimer> faster_transport() {
    std::unique_ptr<CallTimer> usual = make_timer(settings_.transport);
    if (settings_.transport || !uses_p2p(*usual)) return usual;
    std::unique_ptr<CallTimer> host = make_timer(TransportKind::host);
    bool is_host_faster = false;
    // Paths that pass their test can still hang under load.
    profile_.prefers_host =
        !passes([&] { is_host_faster = beats(*host, *usual); }) || is_host_faster;
    return std::move(profile_.prefers_host ? host : usual);
  }

  static Curve& curve_of(std::vector<Curve>& curves, const Preference& way) {
    const auto found = std::ranges::find(curves, way, &Curve::way);
    return found != curves.end() ? *found : curves.emplace_back(Curve{way, {}});
  }

  /// Halves the fastest way's channels for as long as that gains.
  void try_fewer_channels(CallTimer& timer, Collective collective, std::uint64_t bytes,
                          std::vector<Curve>& curves, const Curve& start) {
    Curve best = start;
    Preference way = start.way;
    for (way.channels = timer.route_of(collective, bytes, way).channels / 2; way.channels > 0;
         way.channels /= 2) {
      Curve& curve = curve_of(curves, way);
      if (!add_time(timer, collective, bytes, curve, kAlgorithmsShare, &best) ||
          !curve.times.at(bytes).clearly_beats(best.times.at(bytes)))
        return;
      best = curve;
    }
  }

  std::vector<Curve> choose_ways(CallTimer& timer, Collective collective) {
    const AlgorithmSelector& selector = timer.comm().planner().selector();
    timer.comm().planner().prefer({{collective, {}}});
    const std::vector<Preference> modelled = selector.choices_by_size().at(collective);
    std::vector<Curve> curves;
    std::vector<std::uint64_t> timed;
    for (const std::uint64_t bytes : sizes_of(collective)) {
      const auto time = [&](const Preference& way) {
        return add_time(timer, collective, bytes, curve_of(curves, way), kAlgorithmsShare);
      };
      if (!time(way_at(modelled, bytes))) break;
      for (const Preference& way : selector.options(collective, bytes)) {
        if (const Curve curve = curve_of(curves, way); !is_hopeless(curve, curves, bytes))
          time(way);
      }
      try_fewer_channels(timer, collective, bytes, curves,
                         Curve(winner_at(curves, modelled, bytes)));
      timed.push_back(bytes);
    }
    if (timed.empty()) return {};
    // To find where two winners' lines cross, each needs a time at the other's size.
    for (std::size_t i = 0; i + 1 < timed.size(); ++i) {
      for (const auto& [at, other] :
           {std::pair(timed[i], timed[i + 1]), {timed[i + 1], timed[i]}}) {
        const Preference way = winner_at(curves, modelled, at).way;
        if (way.protocol == Protocol::simple || other <= kMaxLLBytes)
          add_time(timer, collective, other, curve_of(curves, way), kAlgorithmsShare);
      }
    }
    const std::uint64_t last = timed.back();
    const bool lasts = last * shape_of(collective).most_blocks(comm_.size()) >= kLinkBoundBytes &&
                       winner_at(curves, modelled, last).way.protocol == Protocol::simple;
    profile_.preferences[collective] =
        find_crossovers(curves, modelled, lasts ? UINT64_MAX : 2 * last);
    return curves;
  }

  /// Copy engines and the codec can win only large calls.
  static std::set<std::uint64_t> last_sizes(const std::vector<Curve>& curves) {
    constexpr std::size_t kSizes = 3;
    std::set<std::uint64_t> sizes;
    for (const Curve& curve : curves) {
      for (const auto& [bytes, time] : curve.times) sizes.insert(bytes);
    }
    while (sizes.size() > kSizes) sizes.erase(sizes.begin());
    return sizes;
  }

  /// Each size goes the way that jobs will take. The buffers hold zeros, which take as many
  /// instructions and bytes as the values of a real tensor.
  void try_lossless(const std::vector<Curve>& plain) {
    if (!comm_.card() || profile_.copy_engine_from_bytes || !budget_.allows(0)) return;
    const std::unique_ptr<CallTimer> timer =
        make_timer(profile_.prefers_host ? TransportKind::host : settings_.transport,
                   Settings::kNever, Codec::lossless);
    Curve coded{{}, {}};
    for (const std::uint64_t bytes : last_sizes(plain)) {
      coded.way = way_at(profile_.preferences.at(Collective::all_reduce), bytes);
      if (coded.way.protocol != Protocol::simple) continue;
      const Curve* like = coded.times.empty() ? &plain.front() : nullptr;
      if (!add_time(*timer, Collective::all_reduce, bytes, coded, 1, like)) return;
    }
    profile_.lossless_from_bytes = find_threshold(plain, coded);
  }

  void try_copy_engines(const std::vector<Curve>& kernels) {
    if (!comm_.card() || comm_.peer_table().nodes().size() > 1 || settings_.copy_engine_from ||
        !copy_engine_threshold({ring_of(comm_.topology())}, settings_, 0) || !budget_.allows(0))
      return;
    const std::unique_ptr<CallTimer> timer = make_timer(TransportKind::host, 0);
    if (!timer->comm().has_copy_engines()) return;
    Curve copies{{0, copy_engine_algorithm(comm_.size()), Protocol::simple}, {}};
    for (const std::uint64_t bytes : last_sizes(kernels)) {
      const Curve* like = copies.times.empty() ? &kernels.front() : nullptr;
      if (!add_time(*timer, Collective::all_reduce, bytes, copies, 1, like)) return;
    }
    profile_.copy_engine_from_bytes = find_threshold(kernels, copies);
  }

  Comm& comm_;
  Settings settings_;
  Effort effort_;
  Origin origin_;
  ProgressReport progress_;
  Budget budget_;
  Profile profile_;
  double done_ = 0;  ///< Collectives.
};

}  // namespace

/// The rest of 2 s is for the ranks' exchanges, and a last call that takes longer than expected.
Effort Effort::quick() {
  using enum Collective;
  const std::uint64_t max_bytes = cards_are_virtual() ? 1 << 20 : 16 << 20;
  return {{all_reduce, all_gather, reduce_scatter}, 4 << 10, max_bytes, 400e-6, 1.6};
}

Effort Effort::thorough(std::uint64_t max_bytes) {
  return {plain_collectives(), 256, max_bytes, 5e-3, HUGE_VAL};
}

std::optional<std::string> first_failure(Comm& comm, const std::function<void()>& stage) {
  std::string own;
  try {
    stage();
  } catch (const std::exception&) {
    own = current_error().what();
  }
  for (const std::string& cause : comm.bootstrap().all_gather(own)) {
    if (!cause.empty()) return cause;
  }
  return std::nullopt;
}

Profile calibrate(Comm& comm, const Settings& settings, const Effort& effort, const Origin& origin,
                  const ProgressReport& progress) {
  const auto mark =
      mark_for_freezes(comm.rank(), comm.peer_table(), comm.topology(), FreezeMark::When::always);
  return Calibration(comm, settings, effort, origin, progress).run();
}

}  // namespace riser
