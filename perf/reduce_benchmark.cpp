// The host's reduction loops, on one slot of cached data, for each instruction set that the CPU
// has.
#include <benchmark/benchmark.h>

#include <vector>

#include "base/format.hpp"
#include "base/names.hpp"
#include "exec/host/host_executor.hpp"

namespace {

using namespace riser;

void time_loop(benchmark::State& state, const SimdTarget& target, DataType type, ReduceOp op) {
  constexpr std::uint32_t kBytes = kHostGeometry.slot_bytes;
  // As a float of any width, this is a normal number.
  const std::vector left(kBytes, std::byte{0x3c});
  const std::vector right(kBytes, std::byte{0x3c});
  std::vector<std::byte> result(kBytes);
  const Transfer transfer{
      {{left.data(), right.data()}, {result.data()}}, kBytes, 2, 1, 1, true, false};
  const ReduceLoop loop = target.loop_for(type, op);
  const Reduction reduction = make_reduction(type, op, 2);
  for ([[maybe_unused]] auto turn : state) {
    loop(transfer, reduction);
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * kBytes);
}

}  // namespace

int main(int argc, char** argv) {
  for (const SimdTarget& target : simd_targets()) {
    for (const DataType type : all_values<DataType>()) {
      for (const ReduceOp op : all_values<ReduceOp>()) {
        const std::string name = formatted("{}/{}/{}", target.name, name_of(type), name_of(op));
        benchmark::RegisterBenchmark(name.c_str(), time_loop, target, type, op);
      }
    }
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
