// Fuzzes: src/topology/stored.cpp src/topology/report.cpp src/topology/profile.cpp
// Fuzzes: src/topology/machine.cpp src/cli/topo/view.cpp src/cli/topo/as_text.cpp
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>

#include "cli/topo/view.hpp"
#include "collectives/selector.hpp"
#include "riser/error.hpp"
#include "topology/report.hpp"
#include "topology/stored.hpp"

namespace riser {
namespace {

std::string sound_report() {
  Machine machine;
  machine.add(PartKind::socket, 0, "1/0").socket = 0;
  machine.add(PartKind::pcie_switch, 1, "switch").link.best = {16, 16};
  machine.add(PartKind::nic, 2, "nic");
  machine.add(PartKind::gpu, 2, "a");
  machine.add(PartKind::gpu, 2, "b");
  machine.add(PartKind::gpu, 0, "c");
  machine.seen_obstacles["a"]["b"] = "no";
  return report_of(machine);
}

std::string sound_profile() {
  return profile_text({{{"host", ""}},
                       {{"a", "b", "p2p", 1}},
                       {{Collective::all_reduce, {{0, Algorithm::tree}, {9, Algorithm::ring}}}}});
}

/// Random bytes are seldom JSON, so a sound file is edited, mostly at the start of its values.
std::string edited(std::string text, FuzzedDataProvider& input) {
  while (input.remaining_bytes() > 0 && !text.empty()) {
    std::size_t start = input.ConsumeIntegralInRange<std::size_t>(0, text.size() - 1);
    if (const std::size_t colon = text.find(": ", start);
        colon != std::string::npos && !input.ConsumeBool())
      start = colon + 2;
    const auto length = input.ConsumeIntegralInRange<std::size_t>(0, 12);
    text.replace(start, length, input.ConsumeRandomLengthString(12));
  }
  return text;
}

void read_one(FuzzedDataProvider& input) try {
  static const std::string report = sound_report();
  static const std::string profile = sound_profile();
  if (input.ConsumeBool()) {
    const Machine machine = machine_of_report(plain_text(edited(report, input), "it"), "it");
    cli::as_text(cli::view_of(machine, {}, false));
    return;
  }
  const Preferences preferences = parse_profile(edited(profile, input), "it").preferences;
  AlgorithmSelector selector({Ring({0, 1}), true, false}, 0, {});
  selector.prefer(preferences);
  if (selector.choices_by_size().empty()) std::abort();
} catch (const Error& error) {
  if (!std::string_view(error.what()).starts_with("it ")) std::abort();
}

}  // namespace
}  // namespace riser

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  riser::read_one(input);
  return 0;
}
