#include "comm/snapshots.hpp"

#include <algorithm>
#include <map>

namespace riser {

std::vector<std::shared_ptr<std::byte>> add_snapshots(std::vector<GroupedCall>& calls) {
  if (std::ranges::none_of(calls, &GroupedCall::needs_scratch)) return {};
  struct Layout {
    std::map<std::uint32_t, std::size_t> bytes_by_stage;
    std::size_t most_bytes = 0;
    hip::Stream stream = nullptr;
    std::byte* memory = nullptr;
  };
  std::map<Comm*, Layout> layouts;
  std::vector<std::size_t> offsets(calls.size());
  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (!calls[i].needs_scratch()) continue;
    Layout& layout = layouts[calls[i].comm.get()];
    std::size_t& bytes = layout.bytes_by_stage[calls[i].stage];
    offsets[i] = bytes;
    bytes += round_up(calls[i].call.block_bytes(), kChunkAlignment);
    layout.most_bytes = std::max(layout.most_bytes, bytes);
    layout.stream = calls[i].stream;
  }
  std::vector<std::shared_ptr<std::byte>> memory;
  for (auto& [comm, layout] : layouts) {
    memory.push_back(
        comm->snapshot_memory().reserve(layout.most_bytes, comm->card(), layout.stream));
    layout.memory = memory.back().get();
  }
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    calls[i].stage = 2 * calls[i].stage + 1;
    if (calls[i].is_discarded)
      calls[i].job.output = layouts[calls[i].comm.get()].memory + offsets[i];
    if (!calls[i].needs_snapshot) continue;
    GroupedCall copy = calls[i];
    copy.call.root = copy.comm->rank();
    copy.job = copy.comm->prepare(copy.call);
    calls[i].job.input = copy.job.output = layouts[copy.comm.get()].memory + offsets[i];
    --copy.stage;
    calls.push_back(std::move(copy));
  }
  return memory;
}

}  // namespace riser
