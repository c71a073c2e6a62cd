// Times Riser on host ranks against the MPI library's own collectives, in turn, in one run. Riser's
// side is the MPI call under the shim, and the NCCL call without it:
//
//   mpirun -np 2 env LD_PRELOAD=P/lib/libriser_mpi.so compare-mpi [EVENT...]
//   mpirun -np 2 compare-mpi [EVENT...]
#include <dlfcn.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "perf/mpi_comparison.hpp"
#include "perf/mpi_studies.hpp"

namespace riser::perf {
namespace {

constexpr std::array kEvents{
    Event{"allreduce", Collective::all_reduce},
    Event{"in-place", Collective::all_reduce, Buffers::in_place},
    Event{"registered", Collective::all_reduce, Buffers::registered},
    Event{"broadcast", Collective::broadcast},
    Event{"gather", Collective::gather},
    Event{"allgather", Collective::all_gather},
    Event{"reduce-scatter", Collective::reduce_scatter},
    Event{"alltoall", Collective::all_to_all},
};

struct Study {
  const char* name;
  void (*run)(const World&);
};

constexpr std::array kStudies{Study{"types", compare_types}, Study{"growth", study_growth},
                              Study{"start", study_start}};

/// Whether MPI_Allreduce comes from another library than PMPI_Allreduce.
bool is_under_shim() {
  const auto library_of = [](const char* symbol) {
    Dl_info info{};
    dladdr(dlsym(RTLD_DEFAULT, symbol), &info);
    return info.dli_fbase;
  };
  return library_of("MPI_Allreduce") != library_of("PMPI_Allreduce");
}

void compare_sizes(const Event& event, const World& world) {
  world.print("# %s of floats on %d host ranks, through %s; median of %d turns\n", event.name,
              world.size, world.comm != nullptr ? "the NCCL API" : "the shim", kTurns);
  world.print("%10s %12s %12s %8s\n", "bytes", "MPI (us)", "Riser (us)", "ratio");
  std::vector<double> ratios;
  for (const std::size_t bytes : kSizes) {
    Comparison comparison(event, bytes, world);
    std::vector<double> theirs(kTurns);
    std::vector<double> ours(kTurns);
    for (int turn = 0; turn < kTurns; ++turn) {
      theirs[turn] = comparison.turn(Side::library);
      ours[turn] = comparison.turn(world.comm != nullptr ? Side::nccl : Side::shim);
    }
    ratios.push_back(median(theirs) / median(ours));
    world.print("%10zu %12.3f %12.3f %8.2f\n", bytes, median(theirs), median(ours), ratios.back());
  }
  double mean = 1;
  for (const double ratio : ratios)
    mean *= std::pow(ratio, 1.0 / static_cast<double>(ratios.size()));
  world.print("# least ratio %.2f, geometric mean %.2f\n", std::ranges::min(ratios), mean);
}

void run_event(std::string_view name, const World& world) {
  std::string choices;
  for (const Event& event : kEvents) {
    if (name == event.name) return compare_sizes(event, world);
    choices += std::string(" ") + event.name;
  }
  for (const Study& study : kStudies) {
    if (world.comm == nullptr) break;
    if (name == study.name) return study.run(world);
    choices += std::string(" ") + study.name;
  }
  give_up("there is no event " + std::string(name) + "; choose among" + choices);
}

/// Microseconds to make a communicator, add up one float so many times, and free it.
double time_life(int calls, decltype(MPI_Allreduce)& all_reduce, decltype(MPI_Comm_free)& release) {
  std::vector<double> times(kTurns);
  for (double& time_us : times) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    float value = 0;
    for (int call = 0; call < calls; ++call)
      all_reduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, comm);
    release(&comm);
    time_us = (MPI_Wtime() - start) * 1e6;
  }
  return median(times);
}

void compare_lives(const World& world) {
  world.print("# a communicator's whole life\n%10s %12s %12s\n", "calls", "MPI (us)", "Riser (us)");
  for (const int calls : {1, 100, 1000, 2000, 50'000}) {
    const double theirs = time_life(calls, PMPI_Allreduce, PMPI_Comm_free);
    const double ours = time_life(calls, MPI_Allreduce, MPI_Comm_free);
    world.print("%10d %12.1f %12.1f\n", calls, theirs, ours);
  }
}

}  // namespace
}  // namespace riser::perf

int main(int argc, char** argv) {
  using namespace riser::perf;
  const bool under_shim = is_under_shim();
  // NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread yet.
  // MPI allocates scratch space in every call. Keeping freed memory spares it the page faults.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  // The buffers are on the host even where there are cards. The shim finds that out by itself.
  if (!under_shim) setenv("RISER_DEVICE", "host", 1);
  // NOLINTEND(concurrency-mt-unsafe)

  MPI_Init(&argc, &argv);
  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  if (!under_shim) world.comm = join(world);
  if (argc == 1) compare_sizes(kEvents.front(), world);
  for (int index = 1; index < argc; ++index) run_event(argv[index], world);
  if (under_shim) {
    compare_lives(world);
  } else {
    check(ncclCommDestroy(world.comm));
  }
  MPI_Finalize();
}
