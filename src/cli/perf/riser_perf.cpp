// riser-perf: see docs/tools.md#riser-perf.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/shared_library.hpp"
#include "base/standard_descriptors.hpp"
#include "cli/perf/launcher.hpp"
#include "cli/perf/options.hpp"
#include "cli/perf/sweep.hpp"
#include "cli/prefix.hpp"
#include "cli/python.hpp"

namespace riser::perf {
namespace {

constexpr int kDefaultRanks = 2;

int complain() {
  std::cerr << formatted("riser-perf: {}\n", current_error().what());
  return EXIT_FAILURE;
}

/// Loads the virtual cards' runtime first, so that Riser binds to it and to no other.
void use_virtual_cards(const std::string& rig, int ranks) {
  const bool has_count = rig.find(':') != std::string::npos;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread yet.
  setenv("RISER_VGPU", (has_count ? rig : formatted("{}:{}", rig, ranks)).c_str(), 1);
  const std::string library = cli::installed_file("lib/riser/vgpu/libamdhip64.so.6");
  if (!SharedLibrary::open(library))
    fail(ErrorCode::system, "cannot load the virtual cards: {} is not found", library);
}

/// RCCL prints its banner and its log on standard output, which is for the results alone.
std::FILE* reserve_standard_output() {
  std::FILE* output = fdopen(dup(STDOUT_FILENO), "w");
  if (output == nullptr || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
    fail_with_errno("set standard output aside");
  return output;
}

int run_process(const Options& options, const Process& process) try {
  const int threads_each = options.ranks_per_process;
  if (options.rig) use_virtual_cards(*options.rig, process.local_count * threads_each);
  std::FILE* output = options.rccl ? reserve_standard_output() : stdout;
  std::atomic<bool> all_right{true};
  const auto run_rank = [&](int thread) {
    const RankIdentity identity{process.index * threads_each + thread, process.count * threads_each,
                                process.local_index * threads_each + thread};
    try {
      if (run_sweep(options, process.id, identity, output) != 0) all_right = false;
    } catch (const std::exception&) {
      _exit(complain());  // The other threads may be waiting for this one.
    }
  };
  {
    std::vector<std::jthread> threads(threads_each);
    for (int i = 0; i < threads_each; ++i) threads[i] = std::jthread(run_rank, i);
  }
  return all_right ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception&) {
  return complain();
}

int default_processes(const Options& options) {
  if (options.ranks_per_process > 1) return 1;
  if (options.rig || Settings::from_environment().host_forced) return kDefaultRanks;
  const int cards = count_cards_forked();
  return cards > 0 ? cards : kDefaultRanks;
}

int run(const Options& options) {
  reserve_standard_descriptors();
  cli::use_runtime_of_active_python();
  if (options.rig && Settings::from_environment().host_forced) {
    fail(ErrorCode::invalid_usage, "--virtual asks for cards, but RISER_DEVICE is host");
  }
  const auto launched = process_from_launcher();
  const int processes = launched            ? launched->count
                        : options.processes ? *options.processes
                                            : default_processes(options);
  if (options.processes && *options.processes != processes) {
    fail(ErrorCode::invalid_usage, "--ranks is {}, but the launcher started {}", *options.processes,
         processes);
  }
  const int ranks = processes * options.ranks_per_process;
  if (options.root >= ranks)
    fail(ErrorCode::invalid_argument, "--root is {}, but there are {} ranks", options.root, ranks);
  if (launched) return run_process(options, *launched);
  return run_processes(processes,
                       [&](const Process& process) { return run_process(options, process); });
}

}  // namespace
}  // namespace riser::perf

int main(int argc, char** argv) try {
  const auto parsed = riser::perf::parse_options(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return riser::perf::run(std::get<riser::perf::Options>(parsed));
} catch (const std::exception&) {
  return riser::perf::complain();
}
