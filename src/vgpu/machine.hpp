// The state behind the runtime's entry points, and what they share.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "vgpu/engine.hpp"
#include "vgpu/failure.hpp"
#include "vgpu/grid.hpp"

namespace riser::vgpu {

/// Objects that callers hold by pointer. A stale pointer is refused.
template <class Handle, class Object>
class HandleTable {
 public:
  Handle add(std::shared_ptr<Object> object) {
    const std::scoped_lock lock(mutex_);
    const auto handle = reinterpret_cast<Handle>(object.get());
    objects_[handle] = std::move(object);
    return handle;
  }

  std::shared_ptr<Object> at(Handle handle) const {
    const std::scoped_lock lock(mutex_);
    const auto entry = objects_.find(handle);
    require(entry != objects_.end(), Status::invalid_handle);
    return entry->second;
  }

  void remove(Handle handle) {
    const std::scoped_lock lock(mutex_);
    require(objects_.erase(handle) != 0, Status::invalid_handle);
  }

 private:
  mutable std::mutex mutex_;
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

struct Event {
  using Time = std::chrono::steady_clock::time_point;

  struct Record {
    StreamPoint point;
    std::shared_ptr<Time> time;  ///< Set when the point is reached.
  };

  Event(int owner, bool with_timing) : card(owner), timed(with_timing) {}

  Record last() const {
    const std::scoped_lock lock(mutex);
    return record;
  }

  const int card;
  const bool timed;
  mutable std::mutex mutex;
  Record record;
};

struct Module {
  int card;
  std::string code;  ///< The code object, or nothing for an image of CPU builds alone.
  std::map<std::string, hip::Function> functions;
};

struct Function {
  const Kernel& kernel;
  int card;
};

struct Machine {
  /// Made from the environment on first use, and again in a forked child.
  static Machine& instance();

  /// The card behind a HIP device number.
  [[nodiscard]] int card_of(int device) const;
  [[nodiscard]] int device_of(int card) const;
  [[nodiscard]] int current_card() const;
  /// Whether the process may learn of a card as a peer.
  [[nodiscard]] bool sees(int card) const;

  std::shared_ptr<Stream> stream_of(hip::Stream handle);
  /// Waits, and then reports any kernel's fault.
  void synchronize(const std::vector<StreamPoint>& points);

  const Rig rig = Rig::from_environment();
  const hip::Abi abi = hip::abi_of(rig.hip_major);
  AddressSpace addresses{rig};
  Hardware hardware{rig, addresses};
  WorkgroupPool workgroups;
  Engine engine{hardware};

  HandleTable<hip::Stream, Stream> streams;
  HandleTable<hip::Event, Event> events;
  HandleTable<hip::Module, Module> modules;
  HandleTable<hip::Function, Function> functions;
  std::mutex mutex;  ///< For the null streams, and each module's functions.
  std::array<std::shared_ptr<Stream>, kMaxCards> null_streams;
};

struct ThreadState {
  int device = 0;
  Status last_error = Status::success;
  hip::CaptureMode capture_mode = hip::CaptureMode::global;
};

ThreadState& this_thread();

/// Turns the exception in flight into a status, and keeps it for hipGetLastError.
Status refuse() noexcept;

/// The frame of every entry point.
template <class Body>
Status entry_point(Body body) noexcept {
  try {
    body(Machine::instance());
    return Status::success;
  } catch (...) {
    return refuse();
  }
}

/// What an output argument points at.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

}  // namespace riser::vgpu

#define RISER_HIP_ENTRY extern "C" RISER_EXPORT riser::hip::Status

// The library's own table must agree with the definitions.
namespace riser::hip {
#define RISER_HIP_DECLARE(name, ...) RISER_HIP_ENTRY name(__VA_ARGS__);
RISER_HIP_FUNCTIONS(RISER_HIP_DECLARE)
#undef RISER_HIP_DECLARE
}  // namespace riser::hip
