// What one rank computes between the peer table and its first upload: the ring, the trees, every
// pair's transport and every plan. The machines are synthetic.
#include <benchmark/benchmark.h>

#include "collectives/selector.hpp"
#include "comm/routing.hpp"
#include "perf/random_machine.hpp"

namespace riser {
namespace {

void plan(benchmark::State& state) {
  const auto cards = static_cast<int>(state.range(0));
  std::mt19937 random(1);
  const Topology topology =
      test::random_topology(cards, static_cast<double>(state.range(1)) / 100, random);
  while (state.KeepRunning()) {
    for (int writer = 0; writer < cards; ++writer)
      benchmark::DoNotOptimize(p2p_readers(topology, writer, {}));
    benchmark::DoNotOptimize(AlgorithmSelector({ring_of(topology), true, false}, 0, {}));
  }
}

BENCHMARK(plan)
    ->ArgNames({"cards", "percent_without_p2p"})
    ->ArgsProduct({{8, 64, 256}, {0, 30}})
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace riser

BENCHMARK_MAIN();
