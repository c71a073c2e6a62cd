// Host queues between two threads that spin: their latency and their throughput.
#include <benchmark/benchmark.h>

#include <cstring>
#include <thread>
#include <vector>

#include "base/posix.hpp"
#include "exec/host/host_executor.hpp"

namespace {

using namespace riser;

/// One queue with both its ends, each on a cache line of its own.
class Pipe {
 public:
  void send(const std::vector<std::byte>& message) {
    while (!writer_.has_room(message.size())) benchmark::ClobberMemory();
    std::memcpy(writer_.reserve(message.size()), message.data(), message.size());
    writer_.push({}, message.size());
  }

  /// False once asked to stop.
  bool receive(std::vector<std::byte>& message, const std::stop_token& stop = {}) {
    while (!reader_.has_message()) {
      if (stop.stop_requested()) return false;
    }
    std::memcpy(message.data(), reader_.payload(message.size()), message.size());
    reader_.pop();
    return true;
  }

 private:
  Mapping window_ = Mapping::anonymous(ccnuma::kLineBytes + kHostGeometry.channel_bytes());
  ccnuma::Endpoint end_{window_.data() + ccnuma::kLineBytes,
                        reinterpret_cast<std::uint64_t*>(window_.data()),
                        nullptr,
                        1,
                        kHostGeometry.slot_bytes,
                        0,
                        0};
  alignas(128) ccnuma::HostQueue writer_{end_, kHostGeometry};
  alignas(128) ccnuma::HostQueue reader_{end_, kHostGeometry};
};

void time_queue(benchmark::State& state, bool round_trip) {
  Pipe there;
  Pipe back;
  const auto bytes = static_cast<std::size_t>(state.range(0));
  const std::jthread peer([&](const std::stop_token& stop) {
    for (std::vector<std::byte> message(bytes); there.receive(message, stop);) {
      if (round_trip) back.send(message);
    }
  });
  std::vector<std::byte> message(bytes);
  for ([[maybe_unused]] auto turn : state) {
    there.send(message);
    if (round_trip) back.receive(message);
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}

}  // namespace

BENCHMARK_CAPTURE(time_queue, round_trip, true)->Range(8, kHostGeometry.slot_bytes)->UseRealTime();
BENCHMARK_CAPTURE(time_queue, stream, false)->Range(8, kHostGeometry.slot_bytes)->UseRealTime();
BENCHMARK_MAIN();
