#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "vgpu/workgroup.hpp"

namespace riser::vgpu {

/// As on a card, further workgroups start only when earlier ones end.
inline constexpr std::uint32_t kResidentGroups = 32;

using WorkgroupPool = std::vector<std::unique_ptr<Workgroup>>;

/// One launch of a kernel. Any thread makes it, and the engine's steps it.
class Grid {
 public:
  /// Copies the arguments, as a launch does.
  Grid(Hardware& hardware, WorkgroupPool& pool, const Kernel& kernel, int card,
       std::uint32_t groups, std::uint32_t threads, std::span<void* const> arguments);

  Progress step();

 private:
  void start_groups();

  Hardware& hardware_;
  WorkgroupPool& pool_;
  std::vector<std::vector<std::max_align_t>> values_;
  std::vector<void*> arguments_;
  Dispatch dispatch_;
  std::uint32_t started_ = 0;
  WorkgroupPool resident_;
  Stall stall_;
};

}  // namespace riser::vgpu
