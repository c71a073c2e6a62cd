// Times the sides of a comparison in turn, and sorts the times by where the cores were meanwhile.
#pragma once

#include <sched.h>

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "perf/mpi_comparison.hpp"
#include "perf/placement.hpp"

namespace riser::perf {

/// Whether there are two ranks, with one node between them and a core for each.
inline bool is_on_two_cores(const World& world) {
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

/// Of one turn, in microseconds.
struct Times {
  double theirs;
  double ours;
  double bare = NAN;
};

class Turns {
 public:
  explicit Turns(const World& world) : world_(world) {
    if (is_on_two_cores(world)) probe_.emplace(world.rank);
  }

  [[nodiscard]] bool has_two_cores() const { return probe_.has_value(); }

  void print_header(const char* name) const {
    world_.print("%-*s%10s %12s %12s %8s %6s %6s %12s\n", width_of(name), name, "bytes", "MPI (us)",
                 "Riser (us)", "ratio", "cores", "turns", "bare (us)");
  }

  /// Prints a row for each placement in which some turns began and ended. `turn()` gives Times.
  void compare(const char* name, std::size_t bytes, const auto& turn) {
    constexpr std::size_t kLeastTurns = 3;
    std::map<std::string, std::vector<Times>> by_placement;
    for (int count = 0; count < kTurns; ++count) {
      if (probe_ && world_.near) probe_->seek(*world_.near);
      const std::string before = placement();
      if (probe_ && world_.near && before != (*world_.near ? "near" : "far")) continue;
      const Times times = turn();
      if (placement() == before) by_placement[before].push_back(times);
    }
    for (const auto& [cores, turns] : by_placement) {
      if (turns.size() < kLeastTurns) continue;
      const double theirs = median_of(turns, &Times::theirs);
      const double ours = median_of(turns, &Times::ours);
      world_.print("%-*s%10zu %12.3f %12.3f %8.2f %6s %6zu %12.3f\n", width_of(name), name, bytes,
                   theirs, ours, theirs / ours, cores.c_str(), turns.size(),
                   median_of(turns, &Times::bare));
    }
  }

 private:
  static int width_of(std::string_view name) { return name.empty() ? 0 : 16; }

  static double median_of(const std::vector<Times>& turns, double Times::* side) {
    if (std::isnan(turns.front().*side)) return NAN;
    std::vector<double> times(turns.size());
    std::ranges::transform(turns, times.begin(), side);
    return median(times);
  }

  std::string placement() { return !probe_ ? "any" : probe_->shares_a_cache() ? "near" : "far"; }

  World world_;
  std::optional<PlacementProbe> probe_;
};

}  // namespace riser::perf
