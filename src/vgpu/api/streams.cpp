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

}  // namespace

RISER_HIP_ENTRY hipStreamCreateWithFlags(Stream* stream, unsigned flags) {
  return entry_point([&](Machine& machine) {
    require(stream != nullptr && (flags & ~kStreamNonBlocking) == 0);
    using Kind = vgpu::Stream::Kind;
    *stream = machine.streams.add(std::make_shared<vgpu::Stream>(
        vgpu::Stream{machine.current_card(), flags == 0 ? Kind::blocking : Kind::non_blocking}));
  });
}

RISER_HIP_ENTRY hipStreamCreate(Stream* stream) { return hipStreamCreateWithFlags(stream, 0); }

RISER_HIP_ENTRY hipStreamDestroy(Stream stream) {
  return entry_point([&](Machine& machine) { machine.streams.remove(stream); });
}

RISER_HIP_ENTRY hipStreamSynchronize(Stream stream) {
  return entry_point([&](Machine& machine) {
    machine.synchronize(machine.engine.pending_on(machine.stream_of(stream)));
  });
}

RISER_HIP_ENTRY hipStreamQuery(Stream stream) {
  return entry_point([&](Machine& machine) {
    query(machine, machine.engine.pending_on(machine.stream_of(stream)));
  });
}

RISER_HIP_ENTRY hipStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  return entry_point([&](Machine& machine) {
    require(flags == 0);
    machine.engine.enqueue(machine.stream_of(stream), [] { return Progress::done; },
                           {machine.events.at(event)->last().point});
  });
}

/// The function gets a thread of its own, so that it may block without stopping the cards.
RISER_HIP_ENTRY hipLaunchHostFunc(Stream stream, void (*function)(void*), void* argument) {
  return entry_point([&](Machine& machine) {
    require(function != nullptr);
    machine.engine.enqueue(
        machine.stream_of(stream), [=, call = std::shared_future<void>()]() mutable {
          if (!call.valid()) call = std::async(std::launch::async, function, argument);
          return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready
                     ? Progress::done
                     : Progress::waiting;
        });
  });
}

RISER_HIP_ENTRY hipThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  return entry_point([&](Machine&) {
    require(out(mode) >= CaptureMode::global && *mode <= CaptureMode::relaxed);
    std::swap(*mode, vgpu::this_thread().capture_mode);
  });
}

RISER_HIP_ENTRY hipStreamGetCaptureInfo_v2(Stream stream, CaptureStatus* status,
                                           unsigned long long*, Graph*, const GraphNode**,
                                           std::size_t*) {
  return entry_point([&](Machine& machine) {
    machine.stream_of(stream);
    out(status) = CaptureStatus::none;
  });
}

// With no capture, there is no graph to add to.
RISER_HIP_ENTRY hipStreamUpdateCaptureDependencies(Stream, GraphNode*, std::size_t, unsigned) {
  return Status::illegal_state;
}
RISER_HIP_ENTRY hipGraphAddEventRecordNode(GraphNode*, Graph, const GraphNode*, std::size_t,
                                           Event) {
  return Status::invalid_value;
}
RISER_HIP_ENTRY hipGraphAddEventWaitNode(GraphNode*, Graph, const GraphNode*, std::size_t, Event) {
  return Status::invalid_value;
}

RISER_HIP_ENTRY hipEventCreateWithFlags(Event* event, unsigned flags) {
  return entry_point([&](Machine& machine) {
    require(event != nullptr && (flags & ~(kEventBlockingSync | kEventDisableTiming)) == 0);
    *event = machine.events.add(
        std::make_shared<vgpu::Event>(machine.current_card(), (flags & kEventDisableTiming) == 0));
  });
}

RISER_HIP_ENTRY hipEventCreate(Event* event) { return hipEventCreateWithFlags(event, 0); }

RISER_HIP_ENTRY hipEventDestroy(Event event) {
  return entry_point([&](Machine& machine) { machine.events.remove(event); });
}

RISER_HIP_ENTRY hipEventRecord(Event event, Stream stream) {
  return entry_point([&](Machine& machine) {
    const auto recorded = machine.events.at(event);
    const auto queue = machine.stream_of(stream);
    require(recorded->card == queue->card, Status::invalid_handle);
    auto time = std::make_shared<vgpu::Event::Time>();
    const vgpu::StreamPoint point = machine.engine.enqueue(queue, [time] {
      *time = std::chrono::steady_clock::now();
      return Progress::done;
    });
    const std::scoped_lock lock(recorded->mutex);
    recorded->record = {point, std::move(time)};
  });
}

RISER_HIP_ENTRY hipEventQuery(Event event) {
  return entry_point(
      [&](Machine& machine) { query(machine, {machine.events.at(event)->last().point}); });
}

RISER_HIP_ENTRY hipEventSynchronize(Event event) {
  return entry_point(
      [&](Machine& machine) { machine.synchronize({machine.events.at(event)->last().point}); });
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
