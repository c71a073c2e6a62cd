// Entry points for streams and events.
#include <future>

#include "vgpu/machine.hpp"

namespace riser::hip {

using vgpu::entry_point;
using vgpu::Machine;
using vgpu::out;
using vgpu::Progress;
using vgpu::require;

namespace {

void query(const Machine& machine, const std::vector<vgpu::StreamPoint>& points) {
  require(machine.engine.reached(points), Status::not_ready);
  require(!machine.hardware.faulted, Status::illegal_address);
}

std::vector<vgpu::StreamPoint> awaited(Machine& machine, Stream handle) {
  const auto stream = machine.stream_of(handle);
  machine.captures.check_waiting_for(*stream, vgpu::this_thread().capture_mode);
  return machine.engine.pending_on(stream);
}

std::vector<vgpu::StreamPoint> awaited(Machine& machine, Event handle) {
  const auto event = machine.events.at(handle);
  machine.captures.check_not_captured(*event, machine.rig.hip_major < 7);
  machine.check_unsafe_call();
  return {event->last().point};
}

/// The function gets a thread of its own, so that it may block without stopping other queues.
vgpu::Action calling(HostFunction function, void* argument) {
  return [=, call = std::shared_future<void>()]() mutable {
    if (!call.valid()) call = std::async(std::launch::async, vgpu::call_back, function, argument);
    return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? Progress::done
                                                                               : Progress::waiting;
  };
}

}  // namespace

RISER_HIP_ENTRY hipStreamCreateWithFlags(Stream* stream, unsigned flags) {
  return entry_point([&](Machine& machine) {
    require(stream != nullptr && (flags & ~kStreamNonBlocking) == 0);
    using Kind = vgpu::Stream::Kind;
    *stream = machine.streams.add(machine.engine.make_stream(
        machine.current_card(), flags == 0 ? Kind::blocking : Kind::non_blocking));
  });
}

RISER_HIP_ENTRY hipStreamCreate(Stream* stream) { return hipStreamCreateWithFlags(stream, 0); }

RISER_HIP_ENTRY hipStreamDestroy(Stream stream) {
  return entry_point([&](Machine& machine) {
    const auto gone = machine.streams.remove(stream);
    gone->destroyed = true;
    gone->lease.reset();
    if (const auto graph = machine.captures.forget(*gone)) {
      machine.graphs.remove(reinterpret_cast<Graph>(graph.get()));
    }
  });
}

RISER_HIP_ENTRY hipStreamSynchronize(Stream stream) {
  return entry_point([&](Machine& machine) { machine.synchronize(awaited(machine, stream)); });
}

RISER_HIP_ENTRY hipStreamQuery(Stream stream) {
  return entry_point([&](Machine& machine) { query(machine, awaited(machine, stream)); });
}

RISER_HIP_ENTRY hipStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  return entry_point([&](Machine& machine) {
    require(flags == 0);
    const auto waiter = machine.stream_of(stream);
    const auto marker = machine.events.at(event);
    if (machine.captures.take_wait(*waiter, *marker)) return;
    const vgpu::StreamPoint point = marker->last().point;
    if (point.stream == waiter || machine.engine.reached({point})) return;
    // The real runtime takes an event for complete once the stream of its last hipEventRecord is
    // gone, though a graph may have recorded it since.
    const auto recorder = machine.captures.recorder_of(*marker);
    if (recorder && recorder->destroyed && recorder != point.stream) return;
    machine.engine.enqueue(waiter, vgpu::do_nothing, {point});
  });
}

RISER_HIP_ENTRY hipLaunchHostFunc(Stream stream, HostFunction function, void* argument) {
  return entry_point([&](Machine& machine) {
    require(function != nullptr);
    machine.submit(machine.stream_of(stream), [=] { return calling(function, argument); });
  });
}

RISER_HIP_ENTRY hipEventCreateWithFlags(Event* event, unsigned flags) {
  return entry_point([&](Machine& machine) {
    require(event != nullptr &&
            (flags & ~(kEventBlockingSync | kEventDisableTiming | kEventDisableSystemFence)) == 0);
    *event = machine.events.add(
        std::make_shared<vgpu::Event>(machine.current_card(), (flags & kEventDisableTiming) == 0));
  });
}

RISER_HIP_ENTRY hipEventCreate(Event* event) { return hipEventCreateWithFlags(event, 0); }

RISER_HIP_ENTRY hipEventDestroy(Event event) {
  return entry_point([&](Machine& machine) {
    const auto gone = machine.events.remove(event);
    gone->destroyed = true;
    machine.captures.forget(*gone);
  });
}

RISER_HIP_ENTRY hipEventRecord(Event event, Stream stream) {
  return entry_point([&](Machine& machine) {
    const auto recorded = machine.events.at(event);
    const auto queue = machine.stream_of(stream);
    require(recorded->card == queue->card, Status::invalid_handle);
    if (!machine.captures.take_record(queue, *recorded)) recorded->record(machine.engine, queue);
  });
}

RISER_HIP_ENTRY hipEventQuery(Event event) {
  return entry_point([&](Machine& machine) { query(machine, awaited(machine, event)); });
}

RISER_HIP_ENTRY hipEventSynchronize(Event event) {
  return entry_point([&](Machine& machine) { machine.synchronize(awaited(machine, event)); });
}

RISER_HIP_ENTRY hipEventElapsedTime(float* milliseconds, Event start, Event stop) {
  return entry_point([&](Machine& machine) {
    const auto time_of = [&](Event handle) {
      const auto event = machine.events.at(handle);
      const vgpu::Event::Record record = event->last();
      require(event->timed && record.time, Status::invalid_handle);
      query(machine, {record.point});
      return *record.time;
    };
    out(milliseconds) =
        std::chrono::duration<float, std::milli>(time_of(stop) - time_of(start)).count();
  });
}

}  // namespace riser::hip
