#include "vgpu/workgroup.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/format.hpp"
#include "base/vocabulary.hpp"

namespace riser::vgpu {
namespace {

/// The odd part keeps the tops of the stacks from sharing cache sets.
constexpr std::size_t kStackBytes = (std::size_t{64} << 10) + 320;

/// A wave naps longer if more than these poll.
constexpr std::uint32_t kManyThreads = 8;

/// Null on every thread but the scheduler's. Every access looks here, hence the quick model.
[[gnu::tls_model("initial-exec")]] thread_local Workgroup* running_group = nullptr;

}  // namespace

Workgroup& Workgroup::current() { return *running_group; }

bool Workgroup::runs_this_thread() { return running_group != nullptr; }

void Workgroup::begin(Dispatch& dispatch, std::uint32_t index) {
  dispatch_ = &dispatch;
  index_ = index;
  shared_.clear();
  steps_ = {};
  wave_shift_ = std::countr_zero(hardware_.rig.wave_threads(dispatch.card));
  if (fibers_.size() < dispatch.threads) {
    fibers_ = std::vector<Fiber>(dispatch.threads);
    stacks_ = Mapping::anonymous(dispatch.threads * kStackBytes);
  }
  waves_.assign(divide_up(dispatch.threads, wave_threads()), {});
  for (std::uint32_t thread = 0; thread < dispatch.threads; ++thread) {
    fibers_[thread].start({stacks_.data() + thread * kStackBytes, kStackBytes}, run_thread, this);
    waves_[thread / wave_threads()].runnable |= std::uint64_t{1} << thread % wave_threads();
  }
  memory_.begin(hardware_.cards[dispatch.card], static_cast<std::uint32_t>(waves_.size()));
}

void Workgroup::end() {
  count_fences();
  dispatch_->longest = std::max(dispatch_->longest, steps_);
  memory_.end();
}

std::uint64_t Workgroup::FenceCount::take(std::uint32_t wave_threads) {
  std::uint64_t fences = 0;
  for (auto wave = by_thread.begin(); wave != by_thread.end(); wave += wave_threads)
    fences += *std::max_element(wave, wave + wave_threads);
  by_thread.clear();
  return fences;
}

void Workgroup::count_fences() {
  RiserVgpuFences& fences = hardware_.fences[dispatch_->card];
  const std::uint64_t releases = releases_.take(wave_threads());
  const std::uint64_t acquires = acquires_.take(wave_threads());
  std::atomic_ref(fences.releases) += releases;
  std::atomic_ref(fences.acquires) += acquires;
  steps_.fences += releases + acquires;
}

void Workgroup::release() {
  releases_.by_thread.resize(waves_.size() * wave_threads());
  ++releases_.by_thread[running_];
  memory_.release(wave());
}

void Workgroup::acquire() {
  acquires_.by_thread.resize(waves_.size() * wave_threads());
  ++acquires_.by_thread[running_];
  memory_.acquire(wave());
}

void Workgroup::barrier(bool orders_memory) {
  if (waves_[wave()].at_gather != 0) fault("is at a barrier while its wave exchanges values");
  barrier_orders_memory_ = orders_memory;
  leave(State::at_barrier);
}

void Workgroup::gather(void* values, const void* value, std::size_t bytes) {
  Wave& own = waves_[wave()];
  if (own.at_barrier != 0 || (own.at_gather != 0 && own.offered.size() != bytes * wave_threads()))
    fault("exchanges values while the rest of its wave is elsewhere");
  if (own.at_gather == 0) own.offered.assign(bytes * wave_threads(), {});
  std::memcpy(&own.offered[running_ % wave_threads() * bytes], value, bytes);
  leave(State::at_gather);
  std::memcpy(values, own.gathered.data(), own.gathered.size());
}

void Workgroup::run_thread(void* self) {
  auto& group = *static_cast<Workgroup*>(self);
  group.dispatch_->kernel.entry(group.dispatch_->arguments);
  group.leave(State::ended);
}

Progress Workgroup::step() {
  Progress progress = Progress::waiting;
  memory_.tick(hardware_.random);
  if (stall_.holds(hardware_.random, 32)) return progress;

  running_group = this;
  const auto waves = static_cast<std::uint32_t>(waves_.size());
  const std::uint32_t first = hardware_.random.below(waves);
  for (std::uint32_t i = 0; i < waves; ++i)
    progress = std::max(progress, step_wave((first + i) % waves));

  if (std::ranges::any_of(waves_, &Wave::runnable)) return progress;
  if (std::ranges::none_of(waves_, &Wave::at_barrier)) return Progress::done;
  for (Wave& wave : waves_) std::swap(wave.runnable, wave.at_barrier);
  if (barrier_orders_memory_) memory_.join_waves();
  count_fences();
  ++steps_.barriers;
  return Progress::moved;
}

Progress Workgroup::step_wave(std::uint32_t index) {
  Wave& wave = waves_[index];
  Progress progress = Progress::waiting;
  if (wave.asleep_for > 0) --wave.asleep_for;
  if (wave.asleep_for > 0) return progress;
  if (wave.runnable == 0 || wave.stall.holds(hardware_.random, 32)) return progress;
  std::uint32_t naps = 0;
  for (std::uint64_t rest = wave.runnable; rest != 0 && !hardware_.faulted;) {
    const int lane = std::countr_zero(rest);
    rest &= rest - 1;
    running_ = index * wave_threads() + lane;
    fibers_[running_].resume();
    naps += left_as_ == State::napping ? 1 : 0;
    if (left_as_ <= State::napping) continue;
    wave.runnable &= ~(std::uint64_t{1} << lane);
    if (left_as_ != State::at_gather) progress = Progress::moved;
    if (left_as_ == State::at_barrier) wave.at_barrier |= std::uint64_t{1} << lane;
    if (left_as_ == State::at_gather) wave.at_gather |= std::uint64_t{1} << lane;
    if (wave.runnable != 0) continue;
    rest = wave.runnable = std::exchange(wave.at_gather, 0);
    wave.gathered.swap(wave.offered);
  }
  if (progress == Progress::moved) wave.nap_ticks = 0;
  if (naps > kManyThreads)
    wave.asleep_for = wave.nap_ticks =
        std::min(2 * wave.nap_ticks + 4, kLongestNapTicks / (hardware_.is_idle ? 8 : 1));
  return progress;
}

void Workgroup::leave(State state) {
  left_as_ = state;
  fibers_[running_].suspend();
}

void Workgroup::maybe_yield() {
  // About as often for a whole wave as for one thread.
  const Wave& own = waves_[wave()];
  if (hardware_.random.one_in(4 * std::popcount(own.runnable | own.at_gather)))
    leave(State::paused);
}

void* Workgroup::shared(const void* key, std::size_t bytes) {
  for (SharedObject& object : shared_) {
    if (object.key == key) return object.storage.data();
  }
  auto& storage = shared_.emplace_back(SharedObject{key, {}}).storage;
  storage.resize(divide_up(bytes, sizeof(std::max_align_t)));
  return std::memset(storage.data(), 0xcd, bytes);
}

void Workgroup::fault(const std::string& cause) {
  hardware_.fault(formatted("kernel {} on card {}, workgroup {}, thread {}, {}",
                            dispatch_->kernel.name, dispatch_->card, index_, running_, cause));
  leave(State::ended);
  std::abort();  // An ended thread is never resumed.
}

}  // namespace riser::vgpu
