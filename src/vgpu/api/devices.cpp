// Entry points for cards, peers and errors.
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/format.hpp"
#include "riser/device.hpp"
#include "vgpu/simulator.hpp"

namespace riser::hip {

using namespace vgpu;

namespace {

std::string pci_address(int card) { return formatted("0000:{:02x}:00.0", Rig::pci_bus(card)); }

int plain_attribute(const Rig& rig, Attribute attribute, int card) {
  switch (attribute) {
    case Attribute::multiprocessor_count:
      return rig.processors;
    case Attribute::pci_bus:
      return Rig::pci_bus(card);
    case Attribute::pci_device:
    case Attribute::pci_domain:
      return 0;
    case Attribute::warp_size:
      return static_cast<int>(rig.wave_threads(card));
    case Attribute::is_large_bar:
      return 1;
    case Attribute::wall_clock_khz:
      return device::detail::kCpuTicksPerSecond / 1000;
    default:
      throw StatusError{Status::invalid_value};
  }
}

/// Only the name and the architecture are filled in.
Status describe(void* properties, int device, const Abi& layout) {
  return entry_point([&](Simulator& simulator) {
    require(layout.properties_bytes <= simulator.abi.properties_bytes, Status::not_found);
    const std::string architecture =
        simulator.rig.reported_architecture(simulator.card_of(device)) +
        (simulator.rig.wave_threads(simulator.card_of(device)) == 64 ? ":sramecc+:xnack-" : "");
    char* bytes = &out(static_cast<char*>(properties));
    std::memset(bytes, 0, layout.properties_bytes);
    constexpr std::size_t kTextBytes = 255;
    std::string_view("Riser virtual card").copy(bytes, kTextBytes);
    architecture.copy(bytes + layout.architecture_offset, kTextBytes);
  });
}

bool can_access(const Simulator& simulator, int card, int peer) {
  return card != peer && simulator.sees(peer) &&
         simulator.rig.path(card, peer) != PeerPath::refused;
}

struct StatusText {
  Status status;
  const char* name;
  const char* text;
};

const StatusText& text_of(Status status) {
  static constexpr auto kTexts = std::to_array<StatusText>({
      {Status::success, "hipSuccess", "no error"},
      {Status::invalid_value, "hipErrorInvalidValue", "invalid argument"},
      {Status::out_of_memory, "hipErrorOutOfMemory", "out of memory"},
      {Status::invalid_configuration, "hipErrorInvalidConfiguration", "invalid launch shape"},
      {Status::invalid_device_pointer, "hipErrorInvalidDevicePointer", "invalid device pointer"},
      {Status::no_device, "hipErrorNoDevice", "no card: RISER_VGPU is not set, or all are hidden"},
      {Status::invalid_device, "hipErrorInvalidDevice", "wrong or unknown device"},
      {Status::invalid_image, "hipErrorInvalidImage", "not a kernel image"},
      {Status::invalid_context, "hipErrorInvalidContext", "invalid context"},
      {Status::no_binary_for_gpu, "hipErrorNoBinaryForGpu", "the image has no code for the card"},
      {Status::invalid_handle, "hipErrorInvalidHandle", "invalid handle, or one of another card"},
      {Status::not_found, "hipErrorNotFound", "no such kernel"},
      {Status::not_ready, "hipErrorNotReady", "not ready"},
      {Status::illegal_address, "hipErrorIllegalAddress", "a kernel made an illegal access"},
      {Status::peer_access_already_enabled, "hipErrorPeerAccessAlreadyEnabled",
       "peer access is on already"},
      {Status::peer_access_not_enabled, "hipErrorPeerAccessNotEnabled", "peer access is off"},
      {Status::host_memory_already_registered, "hipErrorHostMemoryAlreadyRegistered",
       "the memory is registered already"},
      {Status::host_memory_not_registered, "hipErrorHostMemoryNotRegistered",
       "the memory is not registered"},
      {Status::launch_failure, "hipErrorLaunchFailure", "more threads than the kernel allows"},
      {Status::illegal_state, "hipErrorIllegalState", "the stream is capturing already, or is not"},
      {Status::capture_unsupported, "hipErrorStreamCaptureUnsupported",
       "not allowed during a capture"},
      {Status::capture_invalidated, "hipErrorStreamCaptureInvalidated",
       "an earlier call has invalidated the capture"},
      {Status::capture_unmatched, "hipErrorStreamCaptureUnmatched",
       "the capture began on another stream"},
      {Status::capture_unjoined, "hipErrorStreamCaptureUnjoined",
       "a forked stream has not been joined"},
      {Status::capture_isolation, "hipErrorStreamCaptureIsolation",
       "the dependency would cross the edge of a capture"},
      {Status::capture_implicit, "hipErrorStreamCaptureImplicit",
       "the null stream would depend on a capture"},
      {Status::captured_event, "hipErrorCapturedEvent", "the event's stream is capturing"},
      {Status::capture_wrong_thread, "hipErrorStreamCaptureWrongThread",
       "the capture began on another thread"},
      {Status{999}, "hipErrorUnknown", "unknown error"},
  });
  return *std::ranges::find(kTexts.begin(), kTexts.end() - 1, status, &StatusText::status);
}

}  // namespace

RISER_HIP_ENTRY hipInit(unsigned flags) {
  return entry_point([&](Simulator&) { require(flags == 0); });
}

RISER_HIP_ENTRY hipRuntimeGetVersion(int* version) {
  return entry_point([&](Simulator& simulator) { out(version) = simulator.rig.hip_version(); });
}

RISER_HIP_ENTRY hipGetDeviceCount(int* count) {
  return entry_point([&](Simulator& simulator) {
    out(count) = static_cast<int>(simulator.rig.visible.size());
    require(*count != 0, Status::no_device);
  });
}

RISER_HIP_ENTRY hipGetDevice(int* device) {
  return entry_point(
      [&](Simulator& simulator) { out(device) = simulator.device_of(simulator.current_card()); });
}

RISER_HIP_ENTRY hipSetDevice(int device) {
  return entry_point([&](Simulator& simulator) {
    this_thread().device = simulator.device_of(simulator.card_of(device));
  });
}

RISER_HIP_ENTRY hipDeviceSynchronize() {
  return entry_point([&](Simulator& simulator) {
    simulator.captures.check_none(Status::capture_unsupported);
    simulator.synchronize(simulator.scheduler.pending_on(simulator.current_card()));
  });
}

RISER_HIP_ENTRY hipDeviceGetAttribute(int* value, Attribute attribute, int device) {
  return entry_point([&](Simulator& simulator) {
    const int card = simulator.card_of(device);
    if (attribute != Attribute::hdp_flush_register) {
      out(value) = plain_attribute(simulator.rig, attribute, card);
      return;
    }
    require(simulator.sees(card), Status::invalid_device);
    void* address =
        simulator.rig.has_hdp_register() ? simulator.addresses.hdp_register(card) : nullptr;
    std::memcpy(&out(value), static_cast<const void*>(&address), sizeof address);
  });
}

RISER_HIP_ENTRY hipGetDeviceProperties(void* properties, int device) {
  return describe(properties, device, abi_of(kOldestMajor));
}

RISER_HIP_ENTRY hipGetDevicePropertiesR0600(void* properties, int device) {
  return describe(properties, device, abi_of(kNewestMajor));
}

RISER_HIP_ENTRY hipDeviceGetPCIBusId(char* text, int length, int device) {
  return entry_point([&](Simulator& simulator) {
    const std::string address = pci_address(simulator.card_of(device));
    require(std::cmp_greater(length, address.size()));
    std::memcpy(&out(text), address.c_str(), address.size() + 1);
  });
}

RISER_HIP_ENTRY hipDeviceGetByPCIBusId(int* device, const char* address) {
  return entry_point([&](Simulator& simulator) {
    require(address != nullptr);
    const auto& cards = simulator.rig.visible;
    const auto card = std::ranges::find(cards, std::string(address), pci_address);
    require(card != cards.end() && simulator.sees(*card));
    out(device) = simulator.device_of(*card);
  });
}

RISER_HIP_ENTRY hipDeviceCanAccessPeer(int* allowed, int device, int peer) {
  return entry_point([&](Simulator& simulator) {
    out(allowed) =
        can_access(simulator, simulator.card_of(device), simulator.card_of(peer)) ? 1 : 0;
  });
}

RISER_HIP_ENTRY hipExtGetLinkTypeAndHopCount(int device, int peer, unsigned* link, unsigned* hops) {
  return entry_point([&](Simulator& simulator) {
    require(device != peer);
    const bool is_bridge =
        simulator.rig.are_bridged(simulator.card_of(device), simulator.card_of(peer));
    out(link) = is_bridge ? kXgmiLink : kPcieLink;
    out(hops) = is_bridge ? 1 : 2;
  });
}

RISER_HIP_ENTRY hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    require(flags == 0);
    require(can_access(simulator, simulator.current_card(), simulator.card_of(peer)),
            Status::invalid_device);
    require(simulator.addresses.set_peer_access(simulator.current_card(), simulator.card_of(peer),
                                                true),
            Status::peer_access_already_enabled);
  });
}

RISER_HIP_ENTRY hipDeviceDisablePeerAccess(int peer) {
  return entry_point([&](Simulator& simulator) {
    require(simulator.addresses.set_peer_access(simulator.current_card(), simulator.card_of(peer),
                                                false),
            Status::peer_access_not_enabled);
  });
}

RISER_HIP_ENTRY hipGetLastError() {
  return std::exchange(this_thread().last_error, Status::success);
}

RISER_HIP_ENTRY hipPeekAtLastError() { return this_thread().last_error; }

extern "C" RISER_EXPORT const char* hipGetErrorName(Status status) { return text_of(status).name; }

extern "C" RISER_EXPORT const char* hipGetErrorString(Status status) {
  return text_of(status).text;
}

}  // namespace riser::hip

namespace {

RiserVgpuTraffic snapshot(RiserVgpuTraffic& live) {
  const auto read = [](std::uint64_t& counter) { return std::atomic_ref(counter).load(); };
  return {read(live.payload_written), read(live.payload_read), read(live.flags_written),
          read(live.flags_read)};
}

RiserVgpuTraffic counted(decltype(&riser::vgpu::Hardware::traffic) counters, int card, int home) {
  using namespace riser::vgpu;
  RiserVgpuTraffic copy{};
  entry_point([&](Simulator& simulator) {
    auto& homes = (simulator.hardware.*counters)[simulator.card_of(card)];
    copy = snapshot(homes[home == kHost ? 0 : simulator.card_of(home) + 1]);
  });
  return copy;
}

}  // namespace

RiserVgpuTraffic riser_vgpu_traffic(int card, int home) noexcept {
  return counted(&riser::vgpu::Hardware::traffic, card, home);
}

RiserVgpuTraffic riser_vgpu_accesses(int card, int home) noexcept {
  return counted(&riser::vgpu::Hardware::accesses, card, home);
}

RiserVgpuTraffic riser_vgpu_copied(int card) noexcept {
  using namespace riser::vgpu;
  RiserVgpuTraffic copy{};
  entry_point([&](Simulator& simulator) {
    copy = snapshot(simulator.hardware.copied[simulator.card_of(card)]);
  });
  return copy;
}

bool riser_vgpu_keeps_time() noexcept {
  using namespace riser::vgpu;
  bool keeps_time = false;
  entry_point([&](Simulator& simulator) { keeps_time = simulator.hardware.time.has_speeds(); });
  return keeps_time;
}

RiserVgpuFences riser_vgpu_fences(int card) noexcept {
  using namespace riser::vgpu;
  RiserVgpuFences copy{};
  entry_point([&](Simulator& simulator) {
    RiserVgpuFences& live = simulator.hardware.fences[simulator.card_of(card)];
    copy = {std::atomic_ref(live.releases).load(), std::atomic_ref(live.acquires).load()};
  });
  return copy;
}
