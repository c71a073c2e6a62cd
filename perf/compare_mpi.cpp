// Times Riser on host ranks against the MPI library's own collectives, in turn, in one run. Riser's
// side is the MPI call under the shim, and the NCCL call without it:
//
//   mpirun -np 2 env LD_PRELOAD=P/lib/libriser_mpi.so compare-mpi [EVENT...] [BYTES...] [near|far]
//   mpirun -np 2 compare-mpi [EVENT...] [BYTES...] [near|far]
#include <dlfcn.h>
#include <malloc.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "perf/bare_exchange.hpp"
#include "perf/bare_socket.hpp"
#include "perf/mpi_comparison.hpp"
#include "perf/mpi_studies.hpp"
#include "perf/placement.hpp"
#include "perf/shim_studies.hpp"

namespace riser::perf {
namespace {

constexpr std::array kEvents{
    Event{"allreduce", Collective::all_reduce},
    Event{"in-place", Collective::all_reduce, Buffers::in_place},
    Event{"registered", Collective::all_reduce, Buffers::registered},
    Event{"broadcast", Collective::broadcast},
    Event{"gather", Collective::gather},
    Event{"scatter", Collective::scatter},
    Event{"reduce", Collective::reduce},
    Event{"allgather", Collective::all_gather},
    Event{"reduce-scatter", Collective::reduce_scatter},
    Event{"alltoall", Collective::all_to_all},
};

struct Study {
  const char* name;
  void (*run)(const World&);
  bool needs_shim = false;
};

constexpr std::array kStudies{Study{"types", compare_types},
                              Study{"growth", study_growth},
                              Study{"start", study_start},
                              Study{"one-core", study_one_core},
                              Study{"lives", compare_lives, true},
                              Study{"others", compare_other_calls, true},
                              Study{"progress", compare_progress, true}};

bool is_under_shim() {
  Dl_info info{};
  dladdr(dlsym(RTLD_DEFAULT, "MPI_Allreduce"), &info);
  return std::string_view(info.dli_fname).find("libriser_mpi") != std::string_view::npos;
}

/// Whether there are two ranks, with one node between them and a core for each.
bool has_two_cores(const World& world) {
  MPI_Comm node = MPI_COMM_NULL;
  int neighbours = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_size(node, &neighbours);
  MPI_Comm_free(&node);
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  PMPI_Allreduce(MPI_IN_PLACE, &cpus, sizeof cpus, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
  return world.size == 2 && neighbours == 2 && CPU_COUNT(&cpus) >= 2;
}

struct Options {
  std::vector<std::string> events;
  std::vector<std::size_t> sizes;
  std::optional<bool> near;  ///< The placement to seek.

  explicit Options(std::span<char*> arguments) {
    for (const std::string argument : arguments) {
      if (argument == "near" || argument == "far") {
        near = argument == "near";
      } else if (std::isdigit(static_cast<unsigned char>(argument[0])) == 0) {
        events.push_back(argument);
      } else if (sizes.emplace_back(std::strtoull(argument.c_str(), nullptr, 10)) < sizeof(float)) {
        give_up("a size must hold a float");
      }
    }
    if (events.empty()) events.emplace_back(kEvents.front().name);
    if (sizes.empty()) sizes.assign(kSizes.begin(), kSizes.end());
  }
};

/// For two ranks, by the kind of path that Riser takes. Empty if there is none.
Comparison::Bare bare_form_of(const Event& event, const World& world) {
  if (event.buffers != Buffers::ordinary) return {};
  const char* transport = std::getenv("RISER_TRANSPORT");  // NOLINT(concurrency-mt-unsafe)
  if (transport != nullptr && std::string_view(transport) == "tcp") {
    if (event.collective != Collective::all_reduce) return {};
    return std::bind_front(&BareSocket::all_reduce, std::make_shared<BareSocket>(world.rank));
  }
  if (!BareExchange::serves(event.collective)) return {};
  return std::bind_front(&BareExchange::run, std::make_shared<BareExchange>(world.rank),
                         event.collective);
}

struct Turns {
  std::vector<double> theirs;
  std::vector<double> ours;
  std::vector<double> bare;
};

/// A row for each placement in which some turns began and ended.
void compare_sizes(const Event& event, const Options& options, const World& world) {
  constexpr std::size_t kLeastTurns = 3;
  std::optional<PlacementProbe> probe;
  if (has_two_cores(world)) probe.emplace(world.rank);
  const Comparison::Bare bare = probe ? bare_form_of(event, world) : nullptr;
  const auto placement = [&]() -> std::string {
    return !probe ? "any" : probe->shares_a_cache() ? "near" : "far";
  };
  world.print("# %s of floats on %d host ranks, through %s; medians\n", event.name, world.size,
              world.comm != nullptr ? "the NCCL API" : "the shim");
  world.print("%10s %12s %12s %8s %6s %6s %12s\n", "bytes", "MPI (us)", "Riser (us)", "ratio",
              "cores", "turns", "bare (us)");
  for (const std::size_t bytes : options.sizes) {
    Comparison comparison(event, bytes, world);
    if (bare) comparison.use(bare);
    std::map<std::string, Turns> by_placement;
    for (int turn = 0; turn < kTurns; ++turn) {
      if (probe && options.near) probe->seek(*options.near);
      const std::string before = placement();
      if (probe && options.near && before != (*options.near ? "near" : "far")) continue;
      const double theirs = comparison.turn(Side::library);
      const double ours = comparison.turn(world.comm != nullptr ? Side::nccl : Side::shim);
      const double least = bare ? comparison.turn(Side::bare) : NAN;
      if (placement() != before) continue;
      by_placement[before].bare.push_back(least);
      by_placement[before].theirs.push_back(theirs);
      by_placement[before].ours.push_back(ours);
    }
    for (const auto& [name, turns] : by_placement) {
      if (turns.ours.size() < kLeastTurns) continue;
      const double theirs = median(turns.theirs);
      const double ours = median(turns.ours);
      world.print("%10zu %12.3f %12.3f %8.2f %6s %6zu %12.3f\n", bytes, theirs, ours, theirs / ours,
                  name.c_str(), turns.ours.size(), bare ? median(turns.bare) : NAN);
    }
  }
}

void run_event(std::string_view name, const Options& options, const World& world) {
  std::string choices;
  for (const Event& event : kEvents) {
    if (name == event.name) return compare_sizes(event, options, world);
    choices += std::string(" ") + event.name;
  }
  for (const Study& study : kStudies) {
    if (study.needs_shim != (world.comm == nullptr)) continue;
    if (name == study.name) return study.run(world);
    choices += std::string(" ") + study.name;
  }
  give_up("there is no event " + std::string(name) + "; choose among" + choices);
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
  const Options options(std::span(argv + 1, argc - 1));
  for (const std::string& event : options.events) run_event(event, options, world);
  if (!under_shim) check(ncclCommDestroy(world.comm));
  MPI_Finalize();
}
