// What stands between one workgroup and its card's L2, for memory of every kind.
//
// A line that was loaded stays as it was until the loading wave acquires. An ordinary store stays
// behind until its wave releases. A system-scope store leaves by itself, some time later, in no
// order with the others. The workgroup always sees its own stores. At a barrier, each wave takes on
// the others' stores and acquires.
#pragma once

#include <vector>

#include "vgpu/card_memory.hpp"

namespace riser::vgpu {

class GroupMemory {
 public:
  void begin(CardMemory& card, std::uint32_t waves);
  void end();

  /// The bytes lie within one line.
  void load(std::uint32_t wave, const LineAddress& address, std::size_t offset, void* value,
            std::size_t bytes);
  void store(std::uint32_t wave, const LineAddress& address, std::size_t offset, const void* value,
             std::size_t bytes);
  void load_system(const LineAddress& address, std::size_t offset, void* value, std::size_t bytes);
  void store_system(std::uint32_t wave, const LineAddress& address, std::size_t offset,
                    const void* value, std::size_t bytes);

  void release(std::uint32_t wave);
  void acquire(std::uint32_t wave);
  /// An acquire that leaves L2 as it is.
  void acquire_card(std::uint32_t wave) { waves_[wave].acquired_at = ++clock_; }
  /// Sends on the wave's stores, and leaves L2 as it is.
  void drain(std::uint32_t wave);
  void join_waves();

  /// Sends on what this workgroup still holds of these bytes.
  void expose(const LineAddress& address, ByteMask mask);
  /// Performs a write at L2 at once, as an atomic does.
  void write_through(const LineWrite& write);

  /// Lets some system-scope stores leave.
  void tick(RandomSource& random);

 private:
  struct Wave {
    std::vector<LineCache::Entry*> dirty;
    std::uint64_t acquired_at = 0;
  };

  struct LooseStore {
    LineWrite write;
    std::uint32_t waves;  ///< A bit for each that has to send it.
  };

  LineCache::Entry& claim(const LineAddress& address);
  void clean(LineCache::Entry& entry);
  void send_loose(const LineAddress& address, ByteMask mask);
  void remember(const LineWrite& write);

  CardMemory* card_ = nullptr;
  LineCache cache_{2039};
  std::vector<Wave> waves_;
  std::vector<LineCache::Entry*> joined_;  ///< Dirty since before the last barrier.
  std::vector<LooseStore> loose_;
  Stall stall_;
  std::uint64_t clock_ = 0;
};

LineWrite make_write(const LineAddress& address, std::size_t offset, const void* value,
                     std::size_t bytes);

}  // namespace riser::vgpu
