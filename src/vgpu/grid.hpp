#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "vgpu/workgroup.hpp"

namespace riser::vgpu {

using WorkgroupPool = std::vector<std::unique_ptr<Workgroup>>;

/// A copy of a launch's arguments. Every replay of a captured launch gets the same.
class Arguments {
 public:
  Arguments(const Kernel& kernel, void* const* arguments);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  ~Arguments() = default;

  [[nodiscard]] void** addresses() { return addresses_.data(); }

 private:
  std::vector<std::vector<std::max_align_t>> values_;
  std::vector<void*> addresses_;
};

/// One launch of a kernel. Any thread makes it, and the scheduler steps it.
class Grid {
 public:
  Grid(Hardware& hardware, WorkgroupPool& pool, const Kernel& kernel, int card,
       std::uint32_t groups, std::uint32_t threads, std::shared_ptr<Arguments> arguments);

  Progress step();

 private:
  void start_groups();

  Hardware& hardware_;
  WorkgroupPool& pool_;
  std::shared_ptr<Arguments> arguments_;
  Dispatch dispatch_;
  std::uint32_t started_ = 0;
  WorkgroupPool resident_;
  Stall stall_;
  TrafficByHome traffic_at_start_{};
};

}  // namespace riser::vgpu
