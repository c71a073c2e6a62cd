#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "transports/ccnuma/queue_format.hpp"

namespace riser::net {

/// Host memory, and where the rank's executor sees it.
struct Memory {
  std::span<std::byte> bytes;
  std::byte* address;
};

/// Zeroed memory that starts on a page, with what keeps it.
struct Block {
  Memory memory;
  std::shared_ptr<void> owner;
};

/// Network buffers that wait for a queue. One that has been taken lasts as long as the pool.
class Pool {
 public:
  explicit Pool(const ccnuma::Geometry& geometry) : geometry_(geometry) {}

  /// A network buffer's share of a block: whole pages, so that each can be registered by itself.
  static std::size_t stride(const ccnuma::Geometry& geometry);

  void add(Block block);
  [[nodiscard]] std::optional<Memory> take();

 private:
  ccnuma::Geometry geometry_;
  std::vector<std::shared_ptr<void>> owners_;
  std::vector<Memory> free_;
};

}  // namespace riser::net
