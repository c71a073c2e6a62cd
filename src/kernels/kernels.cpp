// Riser's kernels. This file is compiled as HIP for Radeons, and as C++ for the virtual cards.
#include "exec/device/list_walk.hpp"
#include "exec/device/pipeline_kernel.hpp"
#include "exec/device/small_kernel.hpp"
#include "one_sided/kernel.hpp"
#include "region/calls.hpp"
#include "riser/device.hpp"
#include "transports/p2p/queue_test.hpp"
#include "transports/p2p/read_test.hpp"

namespace {

/// Of a workgroup, on any card that this file is compiled for.
constexpr std::uint32_t kMostThreads =
    riser::group_threads(8 * sizeof(riser::device::detail::WaveMask));

}  // namespace

RISER_KERNEL(riser_collectives, kMostThreads, const riser::WorkList list) {
  riser::kernel::run_track(list);
}

#define RISER_SMALL_KERNEL(name, ...)                                           \
  RISER_KERNEL(riser_small_##name, kMostThreads, const riser::SmallCall call) { \
    riser::kernel::run_small_call<riser::SmallShape::__VA_ARGS__>(call);        \
  }

RISER_SMALL_KERNEL(one_shot_half, one_shot, riser::Float16)
RISER_SMALL_KERNEL(one_shot_bfloat16, one_shot, riser::BFloat16)
RISER_SMALL_KERNEL(one_shot_float, one_shot, float)
RISER_SMALL_KERNEL(two_shot_half, two_shot, riser::Float16)
RISER_SMALL_KERNEL(two_shot_bfloat16, two_shot, riser::BFloat16)
RISER_SMALL_KERNEL(two_shot_float, two_shot, float)
RISER_SMALL_KERNEL(all_gather, all_gather)

RISER_KERNEL(riser_deliver_work, riser::WorkDelivery::kThreads,
             const riser::WorkDelivery delivery) {
  for (std::uint32_t i = riser::device::thread_index(); i < delivery.word_count;
       i += riser::WorkDelivery::kThreads) {
    riser::device::store(delivery.target + i, delivery.words[i]);
  }
}

RISER_KERNEL(riser_pipeline_barrier, riser::kNarrowWaveThreads,
             const riser::PipelineStep pipeline) {
  riser::kernel::PipelineBarrier(pipeline).run();
}

RISER_KERNEL(riser_pipeline_reduce, kMostThreads, const riser::PipelineStep pipeline) {
  riser::kernel::reduce_pipeline_step(pipeline);
}

RISER_KERNEL(riser_test_queues, riser::ccnuma::kPathTestThreads,
             const riser::ccnuma::PathTests tests) {
  riser::ccnuma::path_test::run<riser::ccnuma::path_test::QueueTester>(tests);
}

RISER_KERNEL(riser_test_reads, riser::ccnuma::kPathTestThreads,
             const riser::ccnuma::PathTests tests) {
  riser::ccnuma::path_test::run<riser::ccnuma::path_test::ReadTester>(tests);
}

RISER_KERNEL(riser_region_call, riser::kRegionCallThreads, const riser::RegionCall call) {
  riser::run_region_call(call);
}

RISER_KERNEL(riser_one_sided, riser::OneSidedCall::kThreads, const riser::OneSidedCall call) {
  riser::OneSidedKernel(call).run();
}
