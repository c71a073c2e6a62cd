#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/posix.hpp"
#include "vgpu/fiber.hpp"
#include "vgpu/group_memory.hpp"
#include "vgpu/hardware.hpp"
#include "vgpu/kernel_table.hpp"

namespace riser::vgpu {

inline constexpr std::uint32_t kMaxGroupThreads = 1024;
/// A wave that polls with many threads naps ever longer, up to this, or it would take all the time.
inline constexpr std::uint32_t kLongestNapTicks = 32;

/// Ordered, so that the greater of two says how a whole went.
enum class Progress : std::uint8_t {
  waiting,
  moved,
  done,
};

/// One launch, as its workgroups see it.
struct Dispatch {
  const Kernel& kernel;
  int card;
  std::uint32_t groups;
  std::uint32_t threads;
  void** arguments;
  /// Every allocation that it has been allowed, kept until its last write has landed.
  std::vector<std::shared_ptr<Allocation>> touched;
  TimeModel::Steps longest{};  ///< Of its workgroups that have ended.
};

/// A fiber for each thread. Workgroups are reused, since their stacks and caches are large.
class Workgroup {
 public:
  explicit Workgroup(Hardware& hardware) : hardware_(hardware) {}

  void begin(Dispatch& dispatch, std::uint32_t index);
  /// Runs each thread that can run, until it naps, meets a barrier or ends.
  Progress step();
  void end();

  /// The workgroup whose thread is running.
  static Workgroup& current();
  static bool runs_this_thread();

  // For the running thread.
  [[nodiscard]] Hardware& hardware() const { return hardware_; }
  [[nodiscard]] Dispatch& dispatch() const { return *dispatch_; }
  [[nodiscard]] std::uint32_t index() const { return index_; }
  [[nodiscard]] std::uint32_t thread() const { return running_; }
  [[nodiscard]] std::uint32_t wave() const { return running_ >> wave_shift_; }
  [[nodiscard]] std::uint32_t wave_threads() const { return 1U << wave_shift_; }
  [[nodiscard]] GroupMemory& memory() { return memory_; }

  void* shared(const void* key, std::size_t bytes);
  void barrier(bool orders_memory);
  /// Meets the rest of the wave, and copies out every thread's value. An ended one's is zero.
  void gather(void* values, const void* value, std::size_t bytes);
  void release();
  void acquire();
  void nap() { leave(State::napping); }
  /// Where the seed says so, lets everything else run first.
  void maybe_yield();
  [[noreturn]] void fault(const std::string& cause);

 private:
  enum class State : std::uint8_t { paused, napping, at_gather, at_barrier, ended };

  struct SharedObject {
    const void* key;
    std::vector<std::max_align_t> storage;
  };

  struct Wave {
    std::uint64_t runnable = 0;  ///< A bit for each thread.
    std::uint64_t at_gather = 0;
    std::uint64_t at_barrier = 0;
    Stall stall;
    std::uint32_t nap_ticks = 0;  ///< Of its last nap, if it has done nothing but poll since.
    std::uint32_t asleep_for = 0;
    std::vector<std::byte> offered;
    std::vector<std::byte> gathered;
  };

  /// A wave runs a fence once for all its threads, so it has run as many as any one of them has.
  struct FenceCount {
    std::vector<std::uint32_t> by_thread;
    std::uint64_t take(std::uint32_t wave_threads);
  };

  static void run_thread(void* self);
  Progress step_wave(std::uint32_t index);
  void count_fences();
  void leave(State state);

  Hardware& hardware_;
  Dispatch* dispatch_ = nullptr;
  std::uint32_t index_ = 0;
  std::uint32_t running_ = 0;
  int wave_shift_ = 0;
  State left_as_ = State::paused;
  Mapping stacks_;
  std::vector<Fiber> fibers_;
  std::vector<Wave> waves_;
  std::vector<SharedObject> shared_;
  GroupMemory memory_;
  bool barrier_orders_memory_ = false;
  TimeModel::Steps steps_;
  FenceCount releases_;
  FenceCount acquires_;
  Stall stall_;
};

}  // namespace riser::vgpu
