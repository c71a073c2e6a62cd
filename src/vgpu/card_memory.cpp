#include "vgpu/card_memory.hpp"

namespace riser::vgpu {

bool CardMemory::holds(const LineAddress& address) const {
  return address.cached || (is_rdna4() && address.home == kHost);
}

/// Memory that the host asked to have cached is beyond help on every generation.
bool CardMemory::reaches_through(const LineAddress& address) const {
  return rules_ != L2Rules::nothing && address.home != card_ &&
         !(address.home == kHost && address.cached);
}

LineCache::Entry& CardMemory::claim(const LineAddress& address) {
  return cache_.claim(address, [&](const LineWrite& write) { bus_.write(card_, write); });
}

void CardMemory::clean(LineCache::Entry& entry) {
  LineCache::clean(entry, [&](const LineWrite& write) { bus_.write(card_, write); });
}

void CardMemory::read(const LineAddress& address, LineData& data, Scope scope) {
  if (!holds(address)) return bus_.read(card_, address, data);
  LineCache::Entry& entry = claim(address);
  const bool refreshable = reaches_through(address);
  if (entry.filled_at < (refreshable ? acquired_at_ : kernel_began_at_) ||
      (refreshable && is_rdna4() && scope == Scope::system)) {
    bus_.read(card_, address, data);
    entry.line.data.take(data, ~entry.line.mask);
    entry.filled_at = clock_;
  }
  data = entry.line.data;
}

void CardMemory::write(const LineWrite& write, Scope scope) {
  const LineAddress& address = write.address;
  if (!holds(address)) return bus_.write(card_, write);
  if (address.home == card_ || (is_rdna4() && scope == Scope::system && reaches_through(address))) {
    if (LineCache::Entry* entry = cache_.find(address)) {
      entry->line.data.take(write.data, write.mask);
      entry->line.mask &= ~write.mask;
    }
    return bus_.write(card_, write);
  }
  LineCache::Entry& entry = claim(address);
  if (entry.line.mask == 0) dirty_.push_back(&entry);
  entry.line.data.take(write.data, write.mask);
  entry.line.mask |= write.mask;
}

void CardMemory::write_back_all() {
  for (LineCache::Entry* entry : dirty_) clean(*entry);
  dirty_.clear();
}

void CardMemory::release() {
  if (rules_ != L2Rules::nothing) write_back_all();
}

void CardMemory::acquire() { acquired_at_ = ++clock_; }

void CardMemory::begin_kernel() { kernel_began_at_ = acquired_at_ = ++clock_; }

void CardMemory::end_kernel() {
  write_back_all();
  bus_.settle(card_);
}

}  // namespace riser::vgpu
