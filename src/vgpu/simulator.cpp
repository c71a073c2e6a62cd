#include "vgpu/simulator.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace riser::vgpu {
namespace {

std::mutex creation_mutex;
/// Never destroyed, since the scheduler's thread may still be running at exit.
std::atomic<Simulator*> the_simulator{nullptr};

}  // namespace

Simulator& Simulator::instance() {
  if (Simulator* simulator = the_simulator.load(std::memory_order_acquire)) return *simulator;
  const std::scoped_lock lock(creation_mutex);
  // The scheduler's thread does not survive a fork.
  [[maybe_unused]] static const int hooked =
      pthread_atfork(nullptr, nullptr, [] { the_simulator = nullptr; });
  if (the_simulator == nullptr) the_simulator = new Simulator;
  return *the_simulator;
}

int Simulator::card_of(int device) const {
  require(!rig.visible.empty(), Status::no_device);
  require(device >= 0 && static_cast<std::size_t>(device) < rig.visible.size(),
          Status::invalid_device);
  return rig.visible[device];
}

int Simulator::device_of(int card) const {
  const auto entry = std::ranges::find(rig.visible, card);
  return entry != rig.visible.end() ? static_cast<int>(entry - rig.visible.begin()) : -1;
}

int Simulator::current_card() const { return card_of(this_thread().device); }

bool Simulator::sees(int card) const {
  return rig.kind != RigKind::hidden_peers || card == current_card();
}

std::shared_ptr<Stream> Simulator::stream_of(hip::Stream handle) {
  // 1 and 2 are hipStreamLegacy and hipStreamPerThread, for which the null stream does.
  if (reinterpret_cast<std::uintptr_t>(handle) > 2) return streams.at(handle);
  const int card = current_card();
  const std::scoped_lock lock(mutex);
  if (!null_streams[card]) null_streams[card] = scheduler.make_stream(card, Stream::Kind::null);
  return null_streams[card];
}

StreamPoint Simulator::submit(const std::shared_ptr<Stream>& stream,
                              const ActionFactory& make_action) {
  return captures.take(*stream, make_action) ? StreamPoint{}
                                             : scheduler.enqueue(stream, make_action());
}

void Simulator::check_unsafe_call() { captures.check_unsafe_call(this_thread().capture_mode); }

void Simulator::synchronize(const std::vector<StreamPoint>& points) {
  scheduler.wait_for(points);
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

Simulator& enter() {
  if (this_thread().in_callback) {
    fail(ErrorCode::invalid_usage,
         "HIP was called from a host function or a user object's destructor");
  }
  return Simulator::instance();
}

Status current_status() noexcept {
  Status status = Status::out_of_memory;
  try {
    throw;
  } catch (const StatusError& error) {
    status = error.status;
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
