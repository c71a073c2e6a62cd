// The state behind the runtime's entry points, and what they share.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "vgpu/captures.hpp"
#include "vgpu/failure.hpp"
#include "vgpu/grid.hpp"
#include "vgpu/scheduler.hpp"

namespace riser::vgpu {

/// Objects that callers hold by pointer. A stale pointer is refused.
template <class Handle, class Object>
class HandleTable {
 public:
  explicit HandleTable(Status error = Status::invalid_handle) : error_(error) {}

  Handle add(std::shared_ptr<Object> object) {
    const std::scoped_lock lock(mutex_);
    const auto handle = reinterpret_cast<Handle>(object.get());
    objects_[handle] = std::move(object);
    return handle;
  }

  std::shared_ptr<Object> at(Handle handle) const {
    const std::scoped_lock lock(mutex_);
    const auto entry = objects_.find(handle);
    require(entry != objects_.end(), error_);
    return entry->second;
  }

  /// Returns the object, so that it is not destroyed under the lock.
  std::shared_ptr<Object> remove(Handle handle) {
    const std::scoped_lock lock(mutex_);
    auto entry = objects_.extract(handle);
    require(!entry.empty(), error_);
    return std::move(entry.mapped());
  }

 private:
  const Status error_;
  mutable std::mutex mutex_;
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

struct UserObject {
  UserObjectRef ref;
  unsigned references;  ///< The caller's, and not those of graphs.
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

struct Simulator {
  /// Made from the environment on first use, and again in a forked child.
  static Simulator& instance();

  /// The card behind a HIP device number.
  [[nodiscard]] int card_of(int device) const;
  [[nodiscard]] int device_of(int card) const;
  [[nodiscard]] int current_card() const;
  /// Whether the process may learn of a card as a peer.
  [[nodiscard]] bool sees(int card) const;

  std::shared_ptr<Stream> stream_of(hip::Stream handle);
  /// Enqueues a command, or adds it to the stream's capture, where it reaches no point.
  StreamPoint submit(const std::shared_ptr<Stream>& stream, const ActionFactory& make_action);
  /// Refuses an allocation or the like, where a capture forbids it to this thread.
  void check_unsafe_call();
  /// Waits, and then reports any kernel's fault.
  void synchronize(const std::vector<StreamPoint>& points);

  const Rig rig = Rig::from_environment();
  const hip::Abi abi = hip::abi_of(rig.hip_major);
  AddressSpace addresses{rig};
  Hardware hardware{rig, addresses};
  WorkgroupPool workgroups;
  Scheduler scheduler{hardware};
  Captures captures;

  HandleTable<hip::Stream, Stream> streams;
  HandleTable<hip::Event, Event> events;
  HandleTable<hip::Module, Module> modules;
  HandleTable<hip::Function, Function> functions;
  HandleTable<hip::Graph, Graph> graphs{Status::invalid_value};
  HandleTable<hip::GraphExec, Executable> executables{Status::invalid_value};
  HandleTable<hip::UserObject, UserObject> user_objects{Status::invalid_value};
  std::mutex mutex;  ///< For the null streams, modules' functions and user objects' references.
  std::array<std::shared_ptr<Stream>, kMaxCards> null_streams;
};

struct ThreadState {
  int device = 0;
  Status last_error = Status::success;
  hip::CaptureMode capture_mode = hip::CaptureMode::global;
  bool in_callback = false;
};

ThreadState& this_thread();

/// Runs a host function or a user object's destructor, in which HIP must not be called.
void call_back(hip::HostFunction function, void* argument);

/// The simulator, for an entry point that this thread may call.
Simulator& enter();

/// Turns the exception in flight into a status, and keeps it for hipGetLastError.
Status current_status() noexcept;

/// The frame of every entry point.
template <class Body>
Status entry_point(Body body) noexcept {
  try {
    Simulator& simulator = enter();
    body(simulator);
    // From HIP 7, an error outlasts later calls that succeed.
    if (simulator.rig.hip_major < 7) this_thread().last_error = Status::success;
    return Status::success;
  } catch (...) {
    return current_status();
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
RISER_HIP_OPTIONAL_FUNCTIONS(RISER_HIP_DECLARE)
#undef RISER_HIP_DECLARE
}  // namespace riser::hip
