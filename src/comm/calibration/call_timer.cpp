#include "comm/calibration/call_timer.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/timeouts.hpp"
#include "comm/split.hpp"

namespace riser {
namespace {

constexpr int kMostCallsInRound = 200;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

CallTimer::CallTimer(Comm& parent, Settings settings, const Origin& origin, const Options& options,
                     Budget& budget)
    : options_(options), budget_(budget), card_(parent.card()) {
  settings.usage = Usage::trial;
  if (settings.timeout_seconds == 0 || settings.timeout_seconds > timeouts::kCalibrationWait)
    settings.timeout_seconds = timeouts::kCalibrationWait;
  trial_->comm = shrink(parent, {}, settings, {.name = "calibration", .aborted = origin.aborted});
  try {
    trial_->comm->bootstrap().all_succeed([&] {
      if (!card_) return trial_->host_buffers.resize(2 * options.max_bytes);
      trial_->stream = hip::create_stream();
      trial_->card_buffers = hip::allocate(2 * options.max_bytes);
      hip::zero_now(trial_->card_buffers.get(), 2 * options.max_bytes, trial_->stream.get());
    });
  } catch (const std::exception&) {
    release();
    throw;
  }
}

CallTimer::~CallTimer() { release(); }

/// Host ranks must not load HIP.
void CallTimer::release() noexcept {
  if (card_) hip::release_without_blocking(std::move(trial_), card_);
}

/// Cards mostly sum bfloat16, whose conversions make the number of workgroups matter.
Call CallTimer::call_of(Collective collective, std::uint64_t block_bytes) const {
  std::byte* input = card_ ? trial_->card_buffers.get() : trial_->host_buffers.data();
  const DataType type = card_ ? DataType::bfloat16 : DataType::float32;
  return {collective, input, input + options_.max_bytes, block_bytes / element_bytes(type), type};
}

void CallTimer::prefer(Collective collective, std::optional<Preference> way) const {
  comm().planner().prefer({{collective, way ? std::vector{*way} : std::vector<Preference>()}});
}

Route CallTimer::route_of(Collective collective, std::uint64_t block_bytes,
                          std::optional<Preference> way) const {
  prefer(collective, way);
  return comm().route_of(call_of(collective, block_bytes));
}

/// Past the calling thread's group, which may be open, and the mark that `riser run` looks for.
void CallTimer::repeat(const Call& call, int calls) const {
  for (int i = 0; i < calls; ++i) {
    comm().require_working();
    comm().executor().submit(comm().planner().prepare(call), trial_->stream.get());
    if (!card_) comm().executor().wait();
  }
}

/// The seconds of each. The first call also brings the ranks into step.
std::vector<double> CallTimer::run_rounds(const Call& call, int calls) const {
  std::vector<double> seconds(options_.rounds);
  repeat(call, options_.warms_up ? 1 : 0);
  if (card_) {
    std::vector<hip::OwnedEvent> events(options_.rounds + 1);
    std::ranges::generate(events, hip::create_timed_event);
    for (int round = 0; round <= options_.rounds; ++round) {
      repeat(call, round == 0 ? 0 : calls);
      hip::record(events[round].get(), trial_->stream.get());
    }
    hip::check(hip::runtime().hipStreamSynchronize(trial_->stream.get()), "time a call");
    for (int round = 0; round < options_.rounds; ++round)
      seconds[round] = hip::seconds_between(events[round].get(), events[round + 1].get());
  } else {
    for (double& round : seconds) round = seconds_of([&] { repeat(call, calls); });
  }
  comm().require_working();
  return seconds;
}

std::optional<CallTime> CallTimer::time(Collective collective, std::uint64_t block_bytes,
                                        std::optional<Preference> way, double expected_seconds,
                                        double share) {
  const auto calls = static_cast<int>(
      std::clamp<double>(options_.round_seconds / expected_seconds, 1, kMostCallsInRound));
  if (!budget_.allows((options_.rounds * calls + 1) * expected_seconds, share)) return std::nullopt;
  prefer(collective, way);
  // Each rank gives its rounds, and then what it has used of the budget.
  const auto by_rank = comm().bootstrap().gather([&] {
    try {
      std::vector<double> seconds;
      const double passed =
          seconds_of([&] { seconds = run_rounds(call_of(collective, block_bytes), calls); });
      seconds.push_back(budget_.is_modelled ? std::reduce(seconds.begin(), seconds.end()) : passed);
      return seconds;
    } catch (const std::exception&) {
      trial_->comm->abort();  // The others may be waiting for a call that this rank never made.
      throw;
    }
  });
  std::vector<double> slowest(options_.rounds + 1);
  for (const std::vector<double>& seconds : by_rank) {
    for (std::size_t i = 0; i < slowest.size(); ++i)
      slowest[i] = std::max(slowest[i], seconds.at(i));
  }
  budget_.used += slowest.back();
  slowest.pop_back();
  std::ranges::sort(slowest);
  // A clock that tells no time must not make anything seem free.
  if (slowest.front() <= 0) return std::nullopt;
  return CallTime{slowest.front() / calls, slowest[slowest.size() / 2] / calls};
}

}  // namespace riser
