// Riser's kernels. This file is compiled as HIP for Radeons, and as C++ for the virtual cards.
#include "exec/device/lane.hpp"
#include "riser/device.hpp"
#include "transports/ccnuma/path_test.hpp"
#include "transports/ccnuma/region_calls.hpp"

RISER_KERNEL(riser_collectives, riser::kGroupThreads, const riser::WorkList list) {
  const std::uint32_t lane = riser::device::group_index();
  for (std::uint64_t i = 0; i < list.count; ++i) {
    const riser::Work work = list.long_list != nullptr
                                 ? riser::device::load_constant(list.long_list + i)
                                 : list.short_list[i];
    if (lane < work.job.schedule.lanes) riser::kernel::Lane(work, lane).run();
  }
}

RISER_KERNEL(riser_test_paths, riser::ccnuma::kPathTestThreads,
             const riser::ccnuma::PathTests tests) {
  riser::ccnuma::run_path_tests(tests);
}

RISER_KERNEL(riser_region_call, riser::ccnuma::kRegionCallThreads,
             const riser::ccnuma::RegionCall call) {
  riser::ccnuma::run_region_call(call);
}
