// A card's L2, between its workgroups and the bus.
//
// Uncached memory passes it. Cached memory stays in it, blind to outside writes, until a kernel
// starts; what is written to remote cached memory stays in it until the kernel ends. On most cards
// no fence changes that. On gfx90a fences reach through to remote memory. On RDNA4, which also
// caches all host memory, system-scope accesses do too.
#pragma once

#include <vector>

#include "vgpu/bus.hpp"
#include "vgpu/cache.hpp"

namespace riser::vgpu {

enum class Scope : std::uint8_t { plain, system };

class CardMemory {
 public:
  CardMemory(int card, L2Rules rules, Bus& bus) : card_(card), rules_(rules), bus_(bus) {}

  void read(const LineAddress& address, LineData& data, Scope scope);
  void write(const LineWrite& write, Scope scope);

  void release();
  void acquire();

  void begin_kernel();
  void end_kernel();

 private:
  [[nodiscard]] bool is_rdna4() const { return rules_ == L2Rules::fences_and_system_accesses; }
  [[nodiscard]] bool holds(const LineAddress& address) const;
  [[nodiscard]] bool reaches_through(const LineAddress& address) const;
  LineCache::Entry& claim(const LineAddress& address);
  void clean(LineCache::Entry& entry);
  void write_back_all();

  int card_;
  L2Rules rules_;
  Bus& bus_;
  LineCache cache_{16381};
  std::vector<LineCache::Entry*> dirty_;
  std::uint64_t clock_ = 1;
  std::uint64_t kernel_began_at_ = 1;
  std::uint64_t acquired_at_ = 1;
};

}  // namespace riser::vgpu
