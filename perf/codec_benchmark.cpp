// The host's codecs on one core, with realistic values in the cache. Rates count plain bytes.
#include <benchmark/benchmark.h>

#include <vector>

#include "base/format.hpp"
#include "base/names.hpp"
#include "cli/perf/pattern.hpp"
#include "exec/host/codec.hpp"
#include "exec/host/host_executor.hpp"

namespace {

using namespace riser;

void time_codec(benchmark::State& state, const SimdTarget& target, Codec codec, DataType type,
                bool encodes) {
  constexpr std::uint32_t kBytes = kNetworkHostGeometry.slot_bytes;
  std::vector<std::byte> plain(kBytes);
  std::vector<std::byte> coded(with_room_for_codes(kNetworkHostGeometry).slot_bytes);
  std::vector<std::byte> result(kBytes);
  perf::Pattern::realistic(type, 0).fill(plain);
  const Reduction reduction = make_reduction(type, ReduceOp::sum, 2);
  const auto move = [&](const std::vector<std::byte>& from, std::vector<std::byte>& to) {
    BoundStep step{};
    step.source_count = step.target_count = 1;
    (&to == &coded ? step.coded_targets : step.coded_sources) = 1;
    const Transfer transfer{{{from.data()}, {to.data()}}, kBytes, 1, 1, 0, false, false};
    return move_coded({transfer, step, reduction, step.coded_targets, codec}, target);
  };
  state.counters["times fewer"] = static_cast<double>(kBytes) / move(plain, coded);
  for ([[maybe_unused]] auto turn : state) {
    encodes ? move(plain, coded) : move(coded, result);
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * kBytes);
}

}  // namespace

int main(int argc, char** argv) {
  for (const SimdTarget& target : simd_targets()) {
    for (const Codec codec : {Codec::lossless, Codec::bf16, Codec::int8, Codec::int6}) {
      for (const DataType type : {DataType::bfloat16, DataType::float16, DataType::float32}) {
        if (codec == Codec::bf16 && type != DataType::float32) continue;
        for (const bool encodes : {true, false}) {
          const std::string name = formatted("{}/{}/{}/{}", target.name, name_of(codec),
                                             name_of(type), encodes ? "encode" : "decode");
          benchmark::RegisterBenchmark(name.c_str(), time_codec, target, codec, type, encodes);
        }
      }
    }
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
