#include "api/mpi/report.hpp"

#include <array>
#include <atomic>
#include <vector>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/log.hpp"

namespace riser::mpi {
namespace {

enum class Reporters : std::uint8_t { none, first, all };

/// In the order of Outcome.
constexpr auto kOutcomes =
    std::to_array<std::string_view>({"host", "cards", "staged", "function", "operation or datatype",
                                     "size", "warm-up", "one rank", "communicator", "arguments"});
constexpr auto kFirstPassedOn = static_cast<std::size_t>(Outcome::function);

using Counts = std::array<std::atomic<std::uint64_t>, kOutcomes.size()>;
std::array<std::array<Counts, kForms>, kFunctions.size()> counts;

[[gnu::noinline]] Reporters read_reporters() try {
  constexpr auto kChoices = std::to_array<std::string_view>({"0", "1", "all"});
  return static_cast<Reporters>(read_choice("RISER_MPI_REPORT", kChoices).value_or(0));
} catch (const Error& error) {
  log(LogLevel::warn, "{}", error.what());
  return Reporters::none;
}

Reporters reporters() {
  static const Reporters chosen = read_reporters();
  return chosen;
}

/// As in "5 served (host 3, staged 2)". It adds to `total`.
std::string summarise(const Counts& row, bool served, std::uint64_t& total) {
  std::uint64_t sum = 0;
  std::vector<std::string> parts;
  for (std::size_t outcome = 0; outcome < row.size(); ++outcome) {
    const std::uint64_t count = row[outcome];
    if (count == 0 || served != (outcome < kFirstPassedOn)) continue;
    sum += count;
    parts.push_back(formatted("{} {}", kOutcomes[outcome], count));
  }
  total += sum;
  return formatted("{} {}{}", sum, served ? "served" : "passed on",
                   parts.empty() ? "" : formatted(" ({})", join(parts, ", ")));
}

}  // namespace

[[gnu::flatten]] void record(Function function, Form form, Outcome outcome) {
  if (reporters() == Reporters::none) return;
  ++counts[static_cast<std::size_t>(function)][static_cast<std::size_t>(form)]
          [static_cast<std::size_t>(outcome)];
}

void print_report(int rank) {
  if (reporters() == Reporters::none || (reporters() == Reporters::first && rank != 0)) return;
  std::uint64_t served = 0;
  std::uint64_t passed_on = 0;
  for (std::size_t function = 0; function < kFunctions.size(); ++function) {
    for (std::size_t form = 0; form < kForms; ++form) {
      const std::uint64_t before = served + passed_on;
      const Counts& row = counts[function][form];
      const std::string line =
          formatted("rank {}: {}: {}, {}", rank, kFunctions[function].names[form],
                    summarise(row, true, served), summarise(row, false, passed_on));
      if (served + passed_on != before) write_log(LogLevel::info, line);
    }
  }
  write_log(LogLevel::info,
            formatted("rank {}: in all: {} served, {} passed on", rank, served, passed_on));
}

}  // namespace riser::mpi
