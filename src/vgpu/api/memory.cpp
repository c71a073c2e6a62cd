// Entry points that allocate, share and copy memory.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/deadline.hpp"
#include "base/environment.hpp"
#include "vgpu/simulator.hpp"

namespace riser::hip {

using namespace vgpu;

namespace {

Status allocate_vram(void** address, std::size_t bytes, bool cached) {
  return entry_point([&](Simulator& simulator) {
    simulator.check_unsafe_call();
    const int card = simulator.current_card();
    out(address) = nullptr;
    if (bytes == 0) return;
    *address =
        simulator.addresses.allocate_vram(card, bytes, cached || simulator.rig.caches_all_vram());
  });
}

/// Like the real runtime, this first waits for each stream of the memory's card, and meanwhile lets
/// nobody add to that stream.
void release(Simulator& simulator, const std::shared_ptr<Allocation>& allocation) {
  for (const StreamPoint& point : simulator.scheduler.pending_on(allocation->card)) {
    const std::scoped_lock lock(point.stream->submission);
    simulator.scheduler.wait_for({point});
  }
  simulator.addresses.release(allocation);
}

std::shared_ptr<Allocation> starting_at(const Simulator& simulator, const void* address) {
  auto allocation = simulator.addresses.find(address);
  require(allocation && allocation->address == address);
  return allocation;
}

/// One side of a copy. Without an allocation, it is pageable host memory.
struct Range {
  std::shared_ptr<Allocation> allocation;
  std::byte* bytes;
};

Range resolve(const Simulator& simulator, const void* address, std::size_t bytes) {
  require(address != nullptr);
  auto allocation = simulator.addresses.find_either(address);
  auto* first = static_cast<std::byte*>(const_cast<void*>(address));
  if (allocation && allocation->holds(address, 1)) first = allocation->backing_of(address);
  require(!allocation || bytes <= allocation->bytes - (first - allocation->backing));
  return {std::move(allocation), first};
}

constexpr std::size_t kFlagBytes = sizeof(std::uint64_t);

/// A copy engine takes its time, and lands a copy's halves apart, so that a missing wait shows.
Action copying_slowly(Hardware& hardware, const Range& to, const Range& from, std::size_t bytes,
                      std::uint64_t& counter) {
  constexpr double kStallSeconds = 4;
  const bool stalls = hardware.rig.kind == RigKind::stalling_copies;
  const bool corrupts = hardware.rig.kind == RigKind::corrupt_copies && bytes > kFlagBytes;
  // An aligned word does not tear, and the CPU may poll it.
  const bool is_word =
      bytes == kFlagBytes && reinterpret_cast<std::uintptr_t>(to.bytes) % kFlagBytes == 0;
  return [=, &hardware, &counter, end_of_stall = Deadline(kStallSeconds), stall = Stall(),
          left = bytes]() mutable {
    if (stalls && !end_of_stall.passed()) return Progress::waiting;
    if (stall.holds(hardware.random, 2)) return Progress::moved;
    const std::size_t piece = is_word ? bytes : std::min(left, bytes - bytes / 2);
    left -= piece;
    if (is_word) {
      std::uint64_t word = 0;
      std::memcpy(&word, from.bytes, sizeof word);
      std::atomic_ref(*reinterpret_cast<std::uint64_t*>(to.bytes)).store(word);
    } else {
      std::memcpy(to.bytes + left, from.bytes + left, piece);
    }
    if (corrupts) to.bytes[left + hardware.random.below(piece)] ^= std::byte{1};
    std::atomic_ref(counter) += piece;
    if (left != 0) return Progress::moved;
    hardware.time.add_copy(std::max(to.allocation->home, from.allocation->home), bytes);
    return Progress::done;
  };
}

Action copying(Hardware& hardware, const Range& to, const Range& from, std::size_t bytes) {
  if (to.allocation && from.allocation) {
    const int source = from.allocation->home;
    const int target = to.allocation->home;
    if (source != kHost && target == kHost) {
      RiserVgpuTraffic& copied = hardware.copied[source];
      return copying_slowly(hardware, to, from, bytes,
                            bytes == kFlagBytes ? copied.flags_written : copied.payload_written);
    }
    if (source == kHost && target != kHost)
      return copying_slowly(hardware, to, from, bytes, hardware.copied[target].payload_read);
  }
  return [=] {
    std::memmove(to.bytes, from.bytes, bytes);
    return Progress::done;
  };
}

Status copy(void* target, const void* source, std::size_t bytes, Copy kind, Stream stream,
            bool waits) {
  return entry_point([&](Simulator& simulator) {
    if (waits) simulator.captures.check_none(Status::capture_implicit);
    require(kind >= Copy::host_to_host && kind <= Copy::inferred);
    const auto queue = simulator.stream_of(stream);
    if (bytes == 0) return;
    const Range to = resolve(simulator, target, bytes);
    const Range from = resolve(simulator, source, bytes);
    // A captured copy reads its source at each replay, even from pageable memory.
    const auto make = [=, &simulator] { return copying(simulator.hardware, to, from, bytes); };
    if (simulator.captures.take(*queue, make)) return;
    const StreamPoint point = simulator.scheduler.enqueue(queue, make());
    // With pageable memory on either side, the real one blocks behind all that the stream holds.
    if (waits || !to.allocation || !from.allocation) simulator.synchronize({point});
  });
}

void fill(Simulator& simulator, void* target, int value, std::size_t bytes, Stream stream) {
  const auto queue = simulator.stream_of(stream);
  if (bytes == 0) return;
  const Range to = resolve(simulator, target, bytes);
  require(to.allocation != nullptr);
  auto action = [to, value, bytes] {
    std::memset(to.bytes, value, bytes);
    return Progress::done;
  };
  if (simulator.captures.take(*queue, [action] { return action; })) return;
  const StreamPoint point = simulator.scheduler.enqueue(queue, action);
  // The real one fills host memory with the CPU, once the stream is idle.
  if (to.allocation->home == kHost) simulator.synchronize({point});
}

}  // namespace

RISER_HIP_ENTRY hipMalloc(void** address, std::size_t bytes) {
  return allocate_vram(address, bytes, true);
}

RISER_HIP_ENTRY hipExtMallocWithFlags(void** address, std::size_t bytes, unsigned flags) {
  if (flags == 0) return allocate_vram(address, bytes, true);
  if (flags == kDeviceMallocUncached) return allocate_vram(address, bytes, false);
  if (flags != kDeviceMallocFineGrained) return entry_point([](Simulator&) { require(false); });
  // On PCIe the real runtime silently hands out ordinary VRAM without this.
  return allocate_vram(address, bytes, read_variable("HSA_FORCE_FINE_GRAIN_PCIE") != "1");
}

RISER_HIP_ENTRY hipFree(void* address) {
  return entry_point([&](Simulator& simulator) {
    simulator.check_unsafe_call();
    if (address == nullptr) return;
    const auto allocation = starting_at(simulator, address);
    require(allocation->origin == Origin::vram || allocation->origin == Origin::pinned);
    release(simulator, allocation);
  });
}

RISER_HIP_ENTRY hipHostMalloc(void** address, std::size_t bytes, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    simulator.check_unsafe_call();
    constexpr unsigned kBoth = kHostMallocCoherent | kHostMallocNonCoherent;
    require((flags & ~(kHostMallocPortable | kHostMallocMapped | kBoth)) == 0 &&
            (flags & kBoth) != kBoth);
    const bool cached = flags == kHostMallocPortable || (flags & kHostMallocNonCoherent) != 0;
    const int card = simulator.current_card();
    out(address) = bytes == 0 ? nullptr : simulator.addresses.allocate_pinned(card, bytes, cached);
  });
}

RISER_HIP_ENTRY hipHostFree(void* address) {
  return entry_point([&](Simulator& simulator) {
    simulator.check_unsafe_call();
    if (address == nullptr) return;
    const auto allocation = starting_at(simulator, address);
    require(allocation->origin == Origin::pinned);
    release(simulator, allocation);
  });
}

RISER_HIP_ENTRY hipHostRegister(void* host, std::size_t bytes, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    simulator.check_unsafe_call();
    require(host != nullptr && bytes != 0 &&
            (flags & ~(kHostRegisterPortable | kHostRegisterMapped)) == 0);
    simulator.addresses.register_host(simulator.current_card(), host, bytes,
                                      (flags & kHostRegisterPortable) != 0);
  });
}

RISER_HIP_ENTRY hipHostUnregister(void* host) {
  return entry_point([&](Simulator& simulator) {
    simulator.check_unsafe_call();
    const auto allocation = simulator.addresses.find_either(host);
    require(allocation && allocation->origin == Origin::registered && allocation->backing == host,
            Status::host_memory_not_registered);
    release(simulator, allocation);
  });
}

RISER_HIP_ENTRY hipHostGetDevicePointer(void** address, void* host, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    const auto [allocation, bytes] = resolve(simulator, host, 1);
    require(flags == 0 && allocation && allocation->home == kHost);
    out(address) = allocation->address + (bytes - allocation->backing);
  });
}

RISER_HIP_ENTRY hipPointerGetAttributes(PointerAttributes* attributes, const void* address) {
  return entry_point([&](Simulator& simulator) {
    const auto [allocation, bytes] = resolve(simulator, address, 1);
    if (!allocation) {
      require(simulator.abi.unregistered_memory_type >= 0);
      out(attributes) = {simulator.abi.unregistered_memory_type, -2, nullptr, nullptr, 0, 0};
      return;
    }
    const bool on_host = allocation->home == kHost;
    out(attributes) = {on_host ? simulator.abi.host_memory_type : simulator.abi.device_memory_type,
                       simulator.device_of(allocation->card),
                       allocation->address + (bytes - allocation->backing),
                       on_host ? bytes : nullptr,
                       0,
                       0};
  });
}

RISER_HIP_ENTRY hipMemGetInfo(std::size_t* free, std::size_t* total) {
  return entry_point([&](Simulator& simulator) {
    out(free) =
        simulator.rig.vram_bytes - simulator.addresses.vram_in_use(simulator.current_card());
    out(total) = simulator.rig.vram_bytes;
  });
}

RISER_HIP_ENTRY hipIpcGetMemHandle(IpcHandle* handle, void* address) {
  return entry_point(
      [&](Simulator& simulator) { out(handle) = simulator.addresses.export_vram(address); });
}

RISER_HIP_ENTRY hipIpcOpenMemHandle(void** address, IpcHandle handle, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    require(flags == simulator.abi.ipc_lazy_peer_access && address != nullptr);
    *address = simulator.addresses.import_vram(simulator.current_card(), handle);
  });
}

RISER_HIP_ENTRY hipIpcCloseMemHandle(void* address) {
  return entry_point([&](Simulator& simulator) {
    const auto allocation = starting_at(simulator, address);
    require(allocation->origin == Origin::imported);
    // The real one also waits for the current card's null stream.
    simulator.scheduler.wait_for(simulator.scheduler.pending_on(simulator.stream_of(nullptr)));
    release(simulator, allocation);
  });
}

RISER_HIP_ENTRY hipMemcpy(void* target, const void* source, std::size_t bytes, Copy kind) {
  return copy(target, source, bytes, kind, nullptr, true);
}

RISER_HIP_ENTRY hipMemcpyAsync(void* target, const void* source, std::size_t bytes, Copy kind,
                               Stream stream) {
  return copy(target, source, bytes, kind, stream, false);
}

RISER_HIP_ENTRY hipMemsetAsync(void* target, int value, std::size_t bytes, Stream stream) {
  return entry_point([&](Simulator& simulator) { fill(simulator, target, value, bytes, stream); });
}

/// On device memory the real one does not wait either.
RISER_HIP_ENTRY hipMemset(void* target, int value, std::size_t bytes) {
  return entry_point([&](Simulator& simulator) {
    simulator.captures.check_none(Status::capture_implicit);
    fill(simulator, target, value, bytes, nullptr);
  });
}

}  // namespace riser::hip
