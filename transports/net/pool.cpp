#include "transports/net/pool.hpp"

#include <unistd.h>

#include "base/vocabulary.hpp"
#include "transports/net/net_buffers.hpp"

namespace riser::net {

std::size_t Pool::stride(const ccnuma::Geometry& geometry) {
  return round_up(ccnuma::net_buffer_bytes(geometry), sysconf(_SC_PAGESIZE));
}

void Pool::add(Block block) {
  owners_.push_back(std::move(block.owner));
  const auto [bytes, address] = block.memory;
  const std::size_t step = stride(geometry_);
  for (std::size_t offset = 0; offset + step <= bytes.size(); offset += step)
    free_.push_back({bytes.subspan(offset, step), address + offset});
}

std::optional<Memory> Pool::take() {
  if (free_.empty()) return std::nullopt;
  const Memory memory = free_.back();
  free_.pop_back();
  format_net_buffer(memory.bytes, geometry_);
  return memory;
}

}  // namespace riser::net
