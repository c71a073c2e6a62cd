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
};

/// A fiber for each thread. Workgroups are reused, since their stacks and caches are large.
class Workgroup {
 public:
  explicit Workgroup(Hardware& hardware) : hardware_(hardware) {}

  void begin(Dispatch& dispatch, std::uint32_t index);
  /// Runs each thread that can run, until it naps, meets a barrier or ends.
  Progress step();
  void end() { memory_.end(); }

  /// The workgroup whose thread is running.
  static Workgroup& current();
  static bool runs_this_thread();

  // For the running thread.
  [[nodiscard]] Hardware& hardware() const { return hardware_; }
  [[nodiscard]] Dispatch& dispatch() const { return *dispatch_; }
  [[nodiscard]] std::uint32_t index() const { return index_; }
  [[nodiscard]] std::uint32_t thread() const { return running_; }
  [[nodiscard]] std::uint32_t wave() const { return running_ / kWaveThreads; }
  [[nodiscard]] GroupMemory& memory() { return memory_; }

  void* shared(const void* key, std::size_t bytes);
  void barrier() { leave(State::at_barrier); }
  void nap() { leave(State::paused); }
  /// Where the seed says so, lets everything else run first.
  void maybe_yield();
  [[noreturn]] void fault(const std::string& cause);

 private:
  enum class State : std::uint8_t { paused, at_barrier, ended };

  struct SharedObject {
    const void* key;
    std::vector<std::max_align_t> storage;
  };

  struct Wave {
    std::uint32_t runnable = 0;  ///< A bit for each thread.
    std::uint32_t at_barrier = 0;
    Stall stall;
  };

  static void run_thread(void* self);
  Progress step_wave(std::uint32_t index);
  void leave(State state);

  Hardware& hardware_;
  Dispatch* dispatch_ = nullptr;
  std::uint32_t index_ = 0;
  std::uint32_t running_ = 0;
  State left_as_ = State::paused;
  Mapping stacks_;
  std::vector<Fiber> fibers_;
  std::vector<Wave> waves_;
  std::vector<SharedObject> shared_;
  GroupMemory memory_;
  Stall stall_;
};

}  // namespace riser::vgpu
