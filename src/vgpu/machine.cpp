#include "vgpu/machine.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace riser::vgpu {
namespace {

std::mutex creation_mutex;
/// Never destroyed, since the engine's thread may still be running at exit.
std::atomic<Machine*> the_machine{nullptr};

}  // namespace

Machine& Machine::instance() {
  if (Machine* machine = the_machine.load(std::memory_order_acquire)) return *machine;
  const std::scoped_lock lock(creation_mutex);
  // The engine's thread does not survive a fork.
  [[maybe_unused]] static const int hooked =
      pthread_atfork(nullptr, nullptr, [] { the_machine = nullptr; });
  if (the_machine == nullptr) the_machine = new Machine;
  return *the_machine;
}

int Machine::card_of(int device) const {
  require(!rig.visible.empty(), Status::no_device);
  require(device >= 0 && static_cast<std::size_t>(device) < rig.visible.size(),
          Status::invalid_device);
  return rig.visible[device];
}

int Machine::device_of(int card) const {
  const auto entry = std::ranges::find(rig.visible, card);
  return entry != rig.visible.end() ? static_cast<int>(entry - rig.visible.begin()) : -1;
}

int Machine::current_card() const { return card_of(this_thread().device); }

bool Machine::sees(int card) const {
  return rig.kind != RigKind::hidden_peers || card == current_card();
}

std::shared_ptr<Stream> Machine::stream_of(hip::Stream handle) {
  // 1 and 2 are hipStreamLegacy and hipStreamPerThread, for which the null stream does.
  if (reinterpret_cast<std::uintptr_t>(handle) > 2) return streams.at(handle);
  const int card = current_card();
  const std::scoped_lock lock(mutex);
  if (!null_streams[card]) null_streams[card] = engine.make_stream(card, Stream::Kind::null);
  return null_streams[card];
}

StreamPoint Machine::submit(const std::shared_ptr<Stream>& stream, const Recipe& recipe) {
  return captures.take(*stream, recipe) ? StreamPoint{} : engine.enqueue(stream, recipe());
}

void Machine::check_unsafe_call() { captures.check_unsafe_call(this_thread().capture_mode); }

void Machine::synchronize(const std::vector<StreamPoint>& points) {
  engine.wait_for(points);
  require(!hardware.faulted, Status::illegal_address);
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void call_back(hip::HostFunction function, void* argument) {
  const bool outer = std::exchange(this_thread().in_callback, true);
  function(argument);
  this_thread().in_callback = outer;
}

Machine& enter() {
  if (this_thread().in_callback) {
    fail(ErrorCode::invalid_usage,
         "HIP was called from a host function or a user object's destructor");
  }
  return Machine::instance();
}

Status refuse() noexcept {
  Status status = Status::out_of_memory;
  try {
    throw;
  } catch (const Refusal& refusal) {
    status = refusal.status;
  } catch (const Error& error) {
    write_log(LogLevel::warn, error.what());
    if (error.code() == ErrorCode::invalid_usage) status = Status::invalid_value;
  } catch (const std::exception& error) {
    write_log(LogLevel::warn, error.what());
  }
  if (status != Status::not_ready) this_thread().last_error = status;
  return status;
}

}  // namespace riser::vgpu
