// Measurements of Riser alone. MPI only starts the ranks and keeps them in step.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <fstream>
#include <vector>

#include "perf/mpi_comparison.hpp"

namespace riser::perf {

/// A sum in one type, over the start of buffers that several share.
struct Sum {
  const char* name;
  ncclDataType_t type;
  std::size_t element_bytes;
  std::size_t bytes;
  std::vector<double> times_us = {};
};

class SumBuffers {
 public:
  /// This byte makes a normal number in every floating type.
  explicit SumBuffers(std::size_t bytes) : input_(bytes, 0x3c), output_(bytes) {}

  void take_turns(std::span<Sum> sums, const World& world) {
    for (int turn = 0; turn < kTurns; ++turn) {
      for (Sum& sum : sums) {
        sum.times_us.push_back(time_on_slowest(calls_for(sum.bytes), [&] {
          check(ncclAllReduce(input_.data(), output_.data(), sum.bytes / sum.element_bytes,
                              sum.type, ncclSum, world.comm, nullptr));
        }));
      }
    }
  }

 private:
  std::vector<std::uint8_t> input_;
  std::vector<std::uint8_t> output_;
};

inline void compare_types(const World& world) {
  world.print("# sums on %d host ranks; median of %d turns\n", world.size, kTurns);
  world.print("%10s %10s %12s %10s\n", "bytes", "type", "time (us)", "to float");
  for (const std::size_t bytes : kSizes) {
    std::array sums{Sum{"float", ncclFloat, 4, bytes}, Sum{"half", ncclHalf, 2, bytes},
                    Sum{"bfloat16", ncclBfloat16, 2, bytes}};
    SumBuffers(bytes).take_turns(sums, world);
    for (const Sum& sum : sums) {
      world.print("%10zu %10s %12.2f %10.2f\n", bytes, sum.name, median(sum.times_us),
                  median(sum.times_us) / median(sums.front().times_us));
    }
  }
}

inline double resident_mebibytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages * getpagesize()) / (1 << 20);
}

inline void study_growth(const World& world) {
  std::vector<Sum> sums;
  for (const std::size_t mebibytes : {64, 160, 320, 640})
    sums.push_back({"float", ncclFloat, 4, mebibytes << 20});
  SumBuffers buffers(sums.back().bytes);
  Sum smallest = sums.front();
  buffers.take_turns({&smallest, 1}, world);
  const double resident = resident_mebibytes();
  buffers.take_turns(sums, world);

  world.print("# float sums on %d host ranks; median of %d turns\n", world.size, kTurns);
  world.print("%10s %12s %12s\n", "MiB", "time (us)", "us per MiB");
  for (const Sum& sum : sums) {
    const std::size_t mebibytes = sum.bytes >> 20;
    world.print("%10zu %12.0f %12.1f\n", mebibytes, median(sum.times_us),
                median(sum.times_us) / static_cast<double>(mebibytes));
  }
  world.print("# beyond the smallest size, rank 0's resident memory grew by %.2f MiB\n",
              resident_mebibytes() - resident);
}

/// The ranks have started on cores of their own, and so do not know that they are crowded.
inline void study_one_core(const World& world) {
  int core = sched_getcpu();
  MPI_Bcast(&core, 1, MPI_INT, 0, MPI_COMM_WORLD);
  cpu_set_t before;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  if (sched_getaffinity(0, sizeof before, &before) != 0 ||
      sched_setaffinity(0, sizeof one, &one) != 0)
    give_up("a rank cannot move to rank 0's core");
  Sum sum{"float", ncclFloat, 4, 8};
  SumBuffers(sum.bytes).take_turns({&sum, 1}, world);
  sched_setaffinity(0, sizeof before, &before);
  world.print("# %d host ranks on one core sum 8 B in %.1f us, the median of %d turns\n",
              world.size, median(sum.times_us), kTurns);
}

inline void study_start(const World& world) {
  std::vector<double> times_us;
  for (int turn = 0; turn < kTurns; ++turn) {
    ncclComm_t comm = nullptr;
    times_us.push_back(time_on_slowest(1, [&] { comm = join(world); }));
    check(ncclCommDestroy(comm));
  }
  world.print("# %d host ranks join in %.1f ms, the median of %d turns, and at worst in %.1f ms\n",
              world.size, median(times_us) / 1e3, kTurns, std::ranges::max(times_us) / 1e3);
}

}  // namespace riser::perf
