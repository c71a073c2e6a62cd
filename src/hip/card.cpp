#include "hip/card.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <vector>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/format.hpp"
#include "base/standard_descriptors.hpp"
#include "hip/runtime.hpp"

namespace riser::hip {

int card_count() {
  const Runtime* hip = find_runtime();
  if (hip == nullptr) return 0;
  int count = 0;
  reserve_standard_descriptors();
  const Status status = hip->hipGetDeviceCount(&count);
  if (succeeded(status)) return count;
  if (status != Status::no_device && status != Status::invalid_device &&
      status != Status::insufficient_driver) {
    check(status, "count the cards");
  }
  return 0;
}

int current_card() {
  int card = 0;
  check(runtime().hipGetDevice(&card), "read the current card");
  return card;
}

std::string pci_address(int card) {
  std::array<char, 32> text{};
  check(runtime().hipDeviceGetPCIBusId(text.data(), text.size() - 1, card),
        formatted("read the PCI address of card {}", card));
  std::string address = text.data();
  std::ranges::transform(address, address.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return address;
}

std::optional<int> find_card(std::string_view address) {
  int card = 0;
  const Status status = runtime().hipDeviceGetByPCIBusId(&card, std::string(address).c_str());
  // Not every runtime matches on the whole address, so the answer is checked.
  if (succeeded(status) && pci_address(card) == address) return card;
  return std::nullopt;
}

std::string architecture(int card) {
  const Runtime& hip = runtime();
  // Twice the size, in case a runtime newer than the table has grown the structure.
  std::vector<char> properties(2 * hip.abi.properties_bytes);
  check(hip.get_properties(properties.data(), card), "read a card's properties");
  const std::string name = &properties[hip.abi.architecture_offset];
  return name.substr(0, name.find(':'));  // Features such as ":xnack-" may follow.
}

int processor_count(int card) {
  int count = 0;
  check(runtime().hipDeviceGetAttribute(&count, Attribute::multiprocessor_count, card),
        "count a card's processors");
  return count;
}

std::uint64_t to_ticks(double seconds, int card) {
  constexpr int kRadeonKhz = 100'000;
  int khz = 0;
  const bool known =
      succeeded(runtime().hipDeviceGetAttribute(&khz, Attribute::wall_clock_khz, card)) && khz > 0;
  return riser::to_ticks(seconds, 1e3 * (known ? khz : kRadeonKhz));
}

std::uint32_t* hdp_flush_register(int card) {
  std::uint32_t* address = nullptr;
  const Status status = runtime().hipDeviceGetAttribute(reinterpret_cast<int*>(&address),
                                                        Attribute::hdp_flush_register, card);
  return succeeded(status) ? address : nullptr;
}

bool can_access_peer(int card, int peer) {
  int allowed = 0;
  return succeeded(runtime().hipDeviceCanAccessPeer(&allowed, card, peer)) && allowed != 0;
}

bool has_bridge_to(const std::string& pci_address) {
  const int card = current_card();
  const std::optional<int> peer = find_card(pci_address);
  unsigned link = 0;
  unsigned hops = 0;
  return peer && peer != card &&
         succeeded(runtime().hipExtGetLinkTypeAndHopCount(card, *peer, &link, &hops)) &&
         link == kXgmiLink;
}

void enable_peer_access(int peer) {
  const Status status = runtime().hipDeviceEnablePeerAccess(peer, 0);
  if (!succeeded(status) && status != Status::peer_access_already_enabled) {
    check(status, "enable peer access");
  }
}

bool knows_pointer(const void* pointer) {
  const Runtime& hip = runtime();
  PointerAttributes attributes{};
  return succeeded(hip.hipPointerGetAttributes(&attributes, pointer)) &&
         attributes.memory_type != hip.abi.unregistered_memory_type;
}

bool is_vram_of(const void* pointer, int card) {
  const Runtime& hip = runtime();
  PointerAttributes attributes{};
  return succeeded(hip.hipPointerGetAttributes(&attributes, pointer)) &&
         attributes.memory_type == hip.abi.device_memory_type && attributes.is_managed == 0 &&
         attributes.device == card;
}

CardScope::CardScope(int card) : card_(card), previous_(current_card()) {
  if (card_ != previous_) check(runtime().hipSetDevice(card_), "select a card");
}

CardScope::~CardScope() {
  if (card_ != previous_) runtime().hipSetDevice(previous_);
}

void RelaxedCaptureScope::exchange() {
  succeeded(runtime().hipThreadExchangeStreamCaptureMode(&mode_));
}

void MemberScope::enter() {
  if (!card_) return;
  relaxed_.emplace();
  scope_.emplace(*card_);
}

void MemberScope::reenter() noexcept {
  try {
    enter();
  } catch (const std::exception&) {
    return;  // The runtime is gone, and so is what there was to release.
  }
}

std::optional<std::string> p2p_obstacle(const std::string& pci_address) try {
  const auto peer = find_card(pci_address);
  if (!peer) return std::nullopt;
  return can_access_peer(current_card(), *peer) ? "" : "the driver refuses peer access";
} catch (const Error& error) {
  return error.what();
}

}  // namespace riser::hip
