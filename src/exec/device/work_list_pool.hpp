#pragma once

#include <span>
#include <vector>

#include "exec/device/work.hpp"
#include "hip/resources.hpp"

namespace riser {

/// Keeps lists that do not fit a kernel's argument, for as long as a kernel may read them.
/// It allocates only when every block is too small or still in flight.
class WorkListPool {
 public:
  struct Block {
    std::size_t capacity;
    hip::PinnedMemory staging;
    hip::DeviceMemory list;
    hip::PinnedMemory in_use;  ///< One byte, which the stream clears.
  };

  /// On the current card.
  WorkListPool();

  /// Copies the list to VRAM in the stream's order.
  Block& upload(std::span<const Work> works, hip::Stream stream);

  /// Frees the block for another list, once the stream has run what it now holds.
  static void give_back(const Block& block, hip::Stream stream);

 private:
  Block& add_block(std::size_t capacity);

  std::vector<Block> blocks_;
};

}  // namespace riser
