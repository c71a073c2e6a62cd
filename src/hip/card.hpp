// Questions about cards. A card is a HIP device number, which holds only within one process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "hip/abi.hpp"

namespace riser::hip {

/// Zero without a runtime, a driver or a card.
int card_count();
int current_card();

/// As in 0000:03:00.0. This is how ranks name a card to each other.
std::string pci_address(int card);
std::optional<int> find_card(std::string_view address);

/// As in gfx1100.
std::string architecture(int card);
/// Its compute units, or on RDNA half as many.
int processor_count(int card);
/// A time by the clock that the card's kernels read. Only zero gives zero.
std::uint64_t to_ticks(double seconds, int card);

/// The register that drains writes which arrived through the card's BAR, or null.
std::uint32_t* hdp_flush_register(int card);

bool can_access_peer(int card, int peer);
/// Whether Infinity Fabric joins the current card to the one at this address. False for a hidden
/// one.
bool has_bridge_to(const std::string& pci_address);
/// Lets the current card reach `peer`'s memory.
void enable_peer_access(int peer);

/// Whether the runtime allocated or registered this memory, so that kernels can be given it.
bool knows_pointer(const void* pointer);
bool is_vram_of(const void* pointer, int card);

/// Makes a card current, and restores the caller's choice afterwards.
class CardScope {
 public:
  explicit CardScope(int card);
  CardScope(const CardScope&) = delete;
  CardScope& operator=(const CardScope&) = delete;
  ~CardScope();

 private:
  int card_;
  int previous_;
};

/// Lets this thread allocate, free and synchronise without ruining any capture in the process.
class RelaxedCaptureScope {
 public:
  RelaxedCaptureScope() { exchange(); }
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;
  ~RelaxedCaptureScope() { exchange(); }

 private:
  void exchange();

  CaptureMode mode_ = CaptureMode::relaxed;
};

/// Keeps a card current, and captures safe, while an owner's other members are made and destroyed,
/// so it must be the first member. Some of the runtime's releases wait for the current card,
/// whichever that is.
class MemberScope {
 public:
  /// Starts entered. Without a card it does nothing.
  explicit MemberScope(std::optional<int> card) : card_(card) { enter(); }

  /// At the end of the owner's constructor.
  void leave() {
    scope_.reset();
    relaxed_.reset();
  }
  /// In the owner's destructor.
  void reenter() noexcept;

 private:
  void enter();

  std::optional<int> card_;
  std::optional<RelaxedCaptureScope> relaxed_;
  std::optional<CardScope> scope_;
};

/// Why the current card cannot write the VRAM of the card at this address, or empty if it can.
/// Nothing if that card is hidden from this process, so that the runtime cannot tell.
std::optional<std::string> p2p_obstacle(const std::string& pci_address);

}  // namespace riser::hip
