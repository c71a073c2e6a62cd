// Device memory as a space of its own. A device address is reserved and faults when the host
// touches it; the bytes lie elsewhere, and only a lookup here leads to them.
#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "base/posix.hpp"
#include "hip/abi.hpp"
#include "vgpu/rig.hpp"

namespace riser::vgpu {

enum class Origin : std::uint8_t { vram, imported, pinned, registered, hdp_register };

struct Allocation {
  Allocation() = default;
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  Origin origin = Origin::vram;
  int home = kHost;
  int card = 0;           ///< The card that was current when it was made.
  bool cached = false;    ///< L2 holds it, and is never snooped.
  bool portable = false;  ///< Host memory that every card may use.
  std::byte* address = nullptr;
  std::byte* backing = nullptr;
  std::size_t bytes = 0;
  std::atomic<bool> live{true};

  Mapping address_range;
  Mapping backing_range;
  std::shared_ptr<Descriptor> file;
  std::size_t file_offset = 0;

  [[nodiscard]] bool holds(const void* first, std::size_t count) const {
    const auto offset =
        reinterpret_cast<std::uintptr_t>(first) - reinterpret_cast<std::uintptr_t>(address);
    return offset < bytes && count <= bytes - offset;
  }
  [[nodiscard]] std::byte* backing_of(const void* inside) const {
    return backing + (static_cast<const std::byte*>(inside) - address);
  }
};

class AddressSpace {
 public:
  explicit AddressSpace(const Rig& rig) : rig_(rig) {}

  void* allocate_vram(int card, std::size_t bytes, bool cached);
  void* allocate_pinned(int card, std::size_t bytes, bool cached);
  void register_host(int card, void* host, std::size_t bytes, bool portable);
  void* hdp_register(int card);

  hip::IpcHandle export_vram(const void* address);
  void* import_vram(int card, const hip::IpcHandle& handle);

  void release(const std::shared_ptr<Allocation>& allocation);

  /// The allocation around a device address, or null.
  [[nodiscard]] std::shared_ptr<Allocation> find(const void* address) const;
  /// The same, but also by the host's address of registered memory.
  [[nodiscard]] std::shared_ptr<Allocation> find_either(const void* address) const;

  /// Returns whether that changed anything.
  bool set_peer_access(int card, int peer, bool enabled);
  [[nodiscard]] bool may_access(int card, const Allocation& allocation) const;
  [[nodiscard]] std::size_t vram_in_use(int card) const;

 private:
  using Table = std::map<const std::byte*, std::shared_ptr<Allocation>>;

  void* add(std::shared_ptr<Allocation> allocation);

  const Rig& rig_;
  mutable std::mutex mutex_;
  Table by_address_;
  Table registered_by_host_;
  /// All of this process's VRAM, so that it takes one descriptor. Offsets are never reused.
  std::shared_ptr<Descriptor> file_;
  std::size_t file_bytes_ = 0;
  std::array<std::size_t, kMaxCards> vram_in_use_{};
  std::array<void*, kMaxCards> hdp_registers_{};
  std::array<std::bitset<kMaxCards>, kMaxCards> peer_access_{};
};

}  // namespace riser::vgpu
