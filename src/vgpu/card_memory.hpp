// A card's L2, between its workgroups and the bus.
//
// Uncached memory passes it. Cached memory stays in it, blind to outside writes, until a kernel
// starts; what is written to remote cached memory stays in it until the kernel ends. No RDNA2 or
// RDNA3 fence changes that. RDNA4 also caches all host memory, but there system-scope accesses and
// fences do reach through to remote memory.
#pragma once

#include <vector>

#include "vgpu/bus.hpp"
#include "vgpu/cache.hpp"

namespace riser::vgpu {

enum class Scope : std::uint8_t { plain, system };

class CardMemory {
 public:
  CardMemory(int card, bool rdna4, Bus& bus) : card_(card), rdna4_(rdna4), bus_(bus) {}

  void read(const LineAddress& address, LineData& data, Scope scope);
  void write(const LineWrite& write, Scope scope);

  void release();
  void acquire();

  void begin_kernel();
  void end_kernel();

 private:
  [[nodiscard]] bool holds(const LineAddress& address) const;
  [[nodiscard]] bool reaches_through(const LineAddress& address) const;
  LineCache::Entry& claim(const LineAddress& address);
  void clean(LineCache::Entry& entry);
  void write_back_all();

  int card_;
  bool rdna4_;
  Bus& bus_;
  LineCache cache_{16381};
  std::vector<LineCache::Entry*> dirty_;
  std::uint64_t clock_ = 1;
  std::uint64_t kernel_began_at_ = 1;
  std::uint64_t acquired_at_ = 1;
};

}  // namespace riser::vgpu
