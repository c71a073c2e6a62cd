#include "exec/device/work_list_pool.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

namespace riser {
namespace {

constexpr std::size_t kInitialBlocks = 2;
constexpr std::size_t kMinCapacity = 256;

std::atomic_ref<std::byte> in_use(const WorkListPool::Block& block) {
  return std::atomic_ref(*block.in_use);
}

}  // namespace

WorkListPool::WorkListPool() {
  for (std::size_t i = 0; i < kInitialBlocks; ++i) add_block(kMinCapacity);
}

WorkListPool::Block& WorkListPool::add_block(std::size_t capacity) {
  const std::size_t bytes = capacity * sizeof(Work);
  return blocks_.emplace_back(
      Block{capacity, hip::allocate_pinned(bytes), hip::allocate(bytes), hip::allocate_pinned(1)});
}

WorkListPool::Block& WorkListPool::upload(std::span<const Work> works, hip::Stream stream) {
  const hip::Runtime& hip = hip::runtime();
  const auto free = std::ranges::find_if(blocks_, [&](const Block& block) {
    return block.capacity >= works.size() && in_use(block).load() == std::byte{0};
  });
  Block& block = free != blocks_.end()
                     ? *free
                     : add_block(std::max(kMinCapacity, std::bit_ceil(works.size())));
  std::memcpy(block.staging.get(), works.data(), works.size_bytes());
  hip::check(hip.hipMemcpyAsync(block.list.get(), block.staging.get(), works.size_bytes(),
                                hip::Copy::host_to_device, stream),
             "upload a group's calls");
  in_use(block).store(std::byte{1});
  return block;
}

void WorkListPool::give_back(const Block& block, hip::Stream stream) {
  hip::check(hip::runtime().hipMemsetAsync(block.in_use.get(), 0, 1, stream),
             "release a group's calls");
}

}  // namespace riser
