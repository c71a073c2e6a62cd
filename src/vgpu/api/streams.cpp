// Entry points for streams and events.
#include <future>

#include "vgpu/simulator.hpp"

namespace riser::hip {

using vgpu::entry_point;
using vgpu::out;
using vgpu::Progress;
using vgpu::require;
using vgpu::Simulator;

namespace {

void query(const Simulator& simulator, const std::vector<vgpu::StreamPoint>& points) {
  require(simulator.scheduler.reached(points), Status::not_ready);
  require(!simulator.hardware.faulted, Status::illegal_address);
}

std::vector<vgpu::StreamPoint> awaited(Simulator& simulator, Stream handle) {
  const auto stream = simulator.stream_of(handle);
  simulator.captures.check_waiting_for(*stream, vgpu::this_thread().capture_mode);
  return simulator.scheduler.pending_on(stream);
}

std::vector<vgpu::StreamPoint> awaited(Simulator& simulator, Event handle) {
  const auto event = simulator.events.at(handle);
  simulator.captures.check_not_captured(*event, simulator.rig.hip_major < 7);
  simulator.check_unsafe_call();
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

RISER_HIP_ENTRY hipStreamCreateWithPriority(Stream* stream, unsigned flags, int priority) {
  return entry_point([&](Simulator& simulator) {
    require(stream != nullptr && (flags & ~kStreamNonBlocking) == 0);
    using Kind = vgpu::Stream::Kind;
    *stream = simulator.streams.add(simulator.scheduler.make_stream(
        simulator.current_card(), flags == 0 ? Kind::blocking : Kind::non_blocking, priority));
  });
}

RISER_HIP_ENTRY hipStreamCreateWithFlags(Stream* stream, unsigned flags) {
  return hipStreamCreateWithPriority(stream, flags, 0);
}

RISER_HIP_ENTRY hipStreamCreate(Stream* stream) { return hipStreamCreateWithFlags(stream, 0); }

RISER_HIP_ENTRY hipStreamDestroy(Stream stream) {
  return entry_point([&](Simulator& simulator) {
    const auto gone = simulator.streams.remove(stream);
    gone->destroyed = true;
    gone->lease.reset();
    if (const auto graph = simulator.captures.forget(*gone)) {
      simulator.graphs.remove(reinterpret_cast<Graph>(graph.get()));
    }
  });
}

RISER_HIP_ENTRY hipStreamSynchronize(Stream stream) {
  return entry_point(
      [&](Simulator& simulator) { simulator.synchronize(awaited(simulator, stream)); });
}

RISER_HIP_ENTRY hipStreamQuery(Stream stream) {
  return entry_point([&](Simulator& simulator) { query(simulator, awaited(simulator, stream)); });
}

RISER_HIP_ENTRY hipStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    require(flags == 0);
    const auto waiter = simulator.stream_of(stream);
    const auto marker = simulator.events.at(event);
    if (simulator.captures.take_wait(*waiter, *marker)) return;
    const vgpu::StreamPoint point = marker->last().point;
    if (point.stream == waiter || simulator.scheduler.reached({point})) return;
    // The real runtime takes an event for complete once the stream of its last hipEventRecord is
    // gone, though a graph may have recorded it since.
    const auto recorder = simulator.captures.recorder_of(*marker);
    if (recorder && recorder->destroyed && recorder != point.stream) return;
    simulator.scheduler.enqueue(waiter, vgpu::do_nothing, {point});
  });
}

RISER_HIP_ENTRY hipLaunchHostFunc(Stream stream, HostFunction function, void* argument) {
  return entry_point([&](Simulator& simulator) {
    require(function != nullptr);
    simulator.submit(simulator.stream_of(stream), [=] { return calling(function, argument); });
  });
}

RISER_HIP_ENTRY hipEventCreateWithFlags(Event* event, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    require(event != nullptr &&
            (flags & ~(kEventBlockingSync | kEventDisableTiming | kEventDisableSystemFence)) == 0);
    *event = simulator.events.add(std::make_shared<vgpu::Event>(
        simulator.current_card(), (flags & kEventDisableTiming) == 0));
  });
}

RISER_HIP_ENTRY hipEventCreate(Event* event) { return hipEventCreateWithFlags(event, 0); }

RISER_HIP_ENTRY hipEventDestroy(Event event) {
  return entry_point([&](Simulator& simulator) {
    const auto gone = simulator.events.remove(event);
    gone->destroyed = true;
    simulator.captures.forget(*gone);
  });
}

RISER_HIP_ENTRY hipEventRecord(Event event, Stream stream) {
  return entry_point([&](Simulator& simulator) {
    const auto recorded = simulator.events.at(event);
    const auto queue = simulator.stream_of(stream);
    require(recorded->card == queue->card, Status::invalid_handle);
    if (!simulator.captures.take_record(queue, *recorded))
      recorded->record(simulator.scheduler, queue);
  });
}

RISER_HIP_ENTRY hipEventQuery(Event event) {
  return entry_point([&](Simulator& simulator) { query(simulator, awaited(simulator, event)); });
}

RISER_HIP_ENTRY hipEventSynchronize(Event event) {
  return entry_point(
      [&](Simulator& simulator) { simulator.synchronize(awaited(simulator, event)); });
}

RISER_HIP_ENTRY hipEventElapsedTime(float* milliseconds, Event start, Event stop) {
  return entry_point([&](Simulator& simulator) {
    const auto time_of = [&](Event handle) {
      const auto event = simulator.events.at(handle);
      const vgpu::Event::Record record = event->last();
      require(event->timed && record.time, Status::invalid_handle);
      query(simulator, {record.point});
      return *record.time;
    };
    out(milliseconds) =
        std::chrono::duration<float, std::milli>(time_of(stop) - time_of(start)).count();
  });
}

}  // namespace riser::hip
