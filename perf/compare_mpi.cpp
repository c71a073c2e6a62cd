// Times Riser on host ranks against the MPI library's own collectives, in turn, in one run. Riser's
// side is the MPI call under the shim, and the NCCL call without it:
//
//   mpirun -np 2 env LD_PRELOAD=P/lib/libriser_mpi.so compare-mpi [EVENT...] [BYTES...] [near|far]
//   mpirun -np 2 compare-mpi [EVENT...] [BYTES...] [near|far]
#include <dlfcn.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "perf/bare_exchange.hpp"
#include "perf/bare_socket.hpp"
#include "perf/mpi_comparison.hpp"
#include "perf/mpi_studies.hpp"
#include "perf/shim_studies.hpp"
#include "perf/turns.hpp"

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
                              Study{"others", compare_other_calls<Change::nothing>, true},
                              Study{"new-buffers", compare_other_calls<Change::buffers>, true},
                              Study{"new-counts", compare_other_calls<Change::counts>, true},
                              Study{"progress", compare_progress, true}};

bool is_under_shim() {
  Dl_info info{};
  dladdr(dlsym(RTLD_DEFAULT, "MPI_Allreduce"), &info);
  return std::string_view(info.dli_fname).find("libriser_mpi") != std::string_view::npos;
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

void compare_sizes(const Event& event, const Options& options, const World& world) {
  Turns turns(world);
  const Comparison::Bare bare = turns.has_two_cores() ? bare_form_of(event, world) : nullptr;
  world.print("# %s of floats on %d host ranks, through %s; medians\n", event.name, world.size,
              world.comm != nullptr ? "the NCCL API" : "the shim");
  turns.print_header("");
  const Side ours = world.comm != nullptr ? Side::nccl : Side::shim;
  for (const std::size_t bytes : options.sizes) {
    Comparison comparison(event, bytes, world);
    if (bare) comparison.use(bare);
    turns.compare("", bytes, [&] {
      return Times{comparison.turn(Side::library), comparison.turn(ours),
                   bare ? comparison.turn(Side::bare) : NAN};
    });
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
  world.near = options.near;
  for (const std::string& event : options.events) run_event(event, options, world);
  if (!under_shim) check(ncclCommDestroy(world.comm));
  MPI_Finalize();
}
