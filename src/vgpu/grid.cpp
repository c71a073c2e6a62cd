#include "vgpu/grid.hpp"

#include <algorithm>
#include <cstring>

#include "base/vocabulary.hpp"

namespace riser::vgpu {

Arguments::Arguments(const Kernel& kernel, void* const* arguments) {
  for (const std::size_t bytes : kernel.argument_bytes) {
    auto& value = values_.emplace_back(divide_up(bytes, sizeof(std::max_align_t)));
    addresses_.push_back(std::memcpy(value.data(), arguments[addresses_.size()], bytes));
  }
}

Grid::Grid(Hardware& hardware, WorkgroupPool& pool, const Kernel& kernel, int card,
           std::uint32_t groups, std::uint32_t threads, std::shared_ptr<Arguments> arguments)
    : hardware_(hardware),
      pool_(pool),
      arguments_(std::move(arguments)),
      dispatch_{kernel, card, groups, threads, arguments_->addresses(), {}} {}

void Grid::start_groups() {
  const bool neighbour_starts = hardware_.rig.has_busy_neighbour() && hardware_.random.one_in(2000);
  if (started_ == 0) traffic_at_start_ = hardware_.traffic[dispatch_.card];
  if (started_ == 0 || neighbour_starts) hardware_.cards[dispatch_.card].begin_kernel();
  while (started_ < dispatch_.groups &&
         resident_.size() < hardware_.rig.resident_groups(dispatch_.card)) {
    if (pool_.empty()) pool_.push_back(std::make_unique<Workgroup>(hardware_));
    resident_.push_back(std::move(pool_.back()));
    pool_.pop_back();
    resident_.back()->begin(dispatch_, started_++);
  }
}

Progress Grid::step() {
  if (stall_.holds(hardware_.random, 32)) return Progress::waiting;
  start_groups();

  Progress progress = Progress::waiting;
  for (auto& group : resident_) {
    const Progress made = hardware_.faulted ? Progress::done : group->step();
    progress = std::max(progress, std::min(made, Progress::moved));
    if (made != Progress::done) continue;
    group->end();
    pool_.push_back(std::move(group));
  }
  std::erase(resident_, nullptr);
  if (!resident_.empty() || (started_ < dispatch_.groups && !hardware_.faulted)) return progress;
  hardware_.cards[dispatch_.card].end_kernel();
  hardware_.time.add_kernel(dispatch_.card, dispatch_.groups, dispatch_.longest, traffic_at_start_,
                            hardware_.traffic[dispatch_.card]);
  return Progress::done;
}

}  // namespace riser::vgpu
