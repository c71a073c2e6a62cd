#include "vgpu/group_memory.hpp"

#include <algorithm>
#include <cstring>

namespace riser::vgpu {

LineWrite make_write(const LineAddress& address, std::size_t offset, const void* value,
                     std::size_t bytes) {
  LineWrite write{address, mask_of(offset, bytes), {}};
  std::memcpy(write.data.bytes + offset, value, bytes);
  return write;
}

void GroupMemory::begin(CardMemory& card, std::uint32_t waves) {
  card_ = &card;
  waves_.resize(waves);
  ++clock_;
  for (Wave& wave : waves_) wave.acquired_at = clock_;
}

void GroupMemory::end() {
  for (std::uint32_t wave = 0; wave < waves_.size(); ++wave) drain(wave);
}

LineCache::Entry& GroupMemory::claim(const LineAddress& address) {
  return cache_.claim(address, [&](const LineWrite& write) { card_->write(write, Scope::plain); });
}

void GroupMemory::clean(LineCache::Entry& entry) {
  LineCache::clean(entry, [&](const LineWrite& write) { card_->write(write, Scope::plain); });
}

void GroupMemory::send_loose(const LineAddress& address, ByteMask mask) {
  if (loose_.empty()) return;
  std::erase_if(loose_, [&](const LooseStore& store) {
    if (!store.write.overlaps(address, mask)) return false;
    card_->write(store.write, Scope::system);
    return true;
  });
}

void GroupMemory::expose(const LineAddress& address, ByteMask mask) {
  send_loose(address, mask);
  LineCache::Entry* entry = cache_.find(address);
  if (entry != nullptr && (entry->line.mask & mask) != 0) clean(*entry);
}

void GroupMemory::load(std::uint32_t wave, const LineAddress& address, std::size_t offset,
                       void* value, std::size_t bytes) {
  LineCache::Entry& entry = claim(address);
  if (entry.filled_at < waves_[wave].acquired_at) {
    send_loose(address, kWholeLine);
    LineData fresh;
    card_->read(address, fresh, Scope::plain);
    entry.line.data.take(fresh, ~entry.line.mask);
    entry.filled_at = clock_;
  }
  std::memcpy(value, entry.line.data.bytes + offset, bytes);
}

void GroupMemory::store(std::uint32_t wave, const LineAddress& address, std::size_t offset,
                        const void* value, std::size_t bytes) {
  const ByteMask mask = mask_of(offset, bytes);
  send_loose(address, mask);
  LineCache::Entry& entry = claim(address);
  std::memcpy(entry.line.data.bytes + offset, value, bytes);
  const std::uint32_t bit = 1U << wave;
  if (entry.line.mask == 0) entry.writers = 0;
  if ((entry.writers & bit) == 0) waves_[wave].dirty.push_back(&entry);
  entry.writers |= bit;
  entry.line.mask |= mask;
}

void GroupMemory::load_system(const LineAddress& address, std::size_t offset, void* value,
                              std::size_t bytes) {
  expose(address, mask_of(offset, bytes));
  LineData data;
  card_->read(address, data, Scope::system);
  std::memcpy(value, data.bytes + offset, bytes);
}

void GroupMemory::remember(const LineWrite& write) {
  if (LineCache::Entry* entry = cache_.find(write.address))
    entry->line.data.take(write.data, write.mask);
}

void GroupMemory::store_system(std::uint32_t wave, const LineAddress& address, std::size_t offset,
                               const void* value, std::size_t bytes) {
  LineWrite write = make_write(address, offset, value, bytes);
  write.is_flag = true;
  expose(address, write.mask);
  remember(write);
  loose_.push_back({write, 1U << wave});
}

void GroupMemory::write_through(const LineWrite& write) {
  remember(write);
  card_->write(write, Scope::system);
}

void GroupMemory::drain(std::uint32_t wave) {
  std::ranges::reverse(loose_);  // A fence orders nothing that is on one side of it.
  std::erase_if(loose_, [&](const LooseStore& store) {
    const bool leaves = (store.waves >> wave & 1) != 0;
    if (leaves) card_->write(store.write, Scope::system);
    return leaves;
  });
  for (auto* dirty : {&joined_, &waves_[wave].dirty}) {
    for (LineCache::Entry* entry : *dirty) {
      if ((entry->writers >> wave & 1) != 0) clean(*entry);
    }
    dirty->clear();
  }
}

void GroupMemory::join_waves() {
  constexpr std::uint32_t kAllWaves = ~0U;
  const std::uint64_t latest =
      std::ranges::max_element(waves_, {}, &Wave::acquired_at)->acquired_at;
  for (Wave& wave : waves_) {
    wave.acquired_at = latest;
    for (LineCache::Entry* entry : wave.dirty) joined_.emplace_back(entry)->writers = kAllWaves;
    wave.dirty.clear();
  }
  for (LooseStore& store : loose_) store.waves = kAllWaves;
}

void GroupMemory::release(std::uint32_t wave) {
  drain(wave);
  card_->release();
}

void GroupMemory::acquire(std::uint32_t wave) {
  acquire_card(wave);
  card_->acquire();
}

void GroupMemory::tick(RandomSource& random) {
  if (loose_.empty() || stall_.holds(random, 4)) return;
  for (std::size_t count = 1 + random.below(loose_.size()); count > 0; --count) {
    const auto leaving = loose_.begin() + random.below(loose_.size());
    card_->write(leaving->write, Scope::system);
    loose_.erase(leaving);
  }
}

}  // namespace riser::vgpu
