#include "cli/perf/report.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/format.hpp"
#include "base/names.hpp"

namespace riser::perf {
namespace {

constexpr auto kBackendNames = std::to_array<std::string_view>({"host", "hip", "virtual"});

std::string virtual_note() {
  return formatted(
      "Virtual cards (seed {}) run the kernels on the CPU: these times are not GPU times.",
      read_variable("RISER_VGPU_SEED").value_or("1"));
}

std::vector<std::string> names_of(const std::set<TransportKind>& transports) {
  std::vector<std::string> names;
  names.reserve(transports.size());
  for (const TransportKind transport : transports) names.emplace_back(name_of(transport));
  return names;
}

std::string text_of(const Route& route) {
  return formatted("{}{}/{}", name_of(route.algorithm), route.protocol == Protocol::ll ? "-LL" : "",
                   route.transports.empty() ? "local" : join(names_of(route.transports), "+"));
}

/// As in "  int8: 8912896 B on links, 1.88 times fewer, error 0.77%". Nothing without a codec.
std::string compression_of(const Row& row) {
  if (!row.route || row.route->codec == Codec::none) return "";
  const Measurement& found = row.out_of_place;
  return formatted("  {}: {} B on links, {:.2f} times fewer{}", name_of(row.route->codec),
                   found.link_bytes,
                   static_cast<double>(found.plain_link_bytes) /
                       static_cast<double>(std::max<std::uint64_t>(found.link_bytes, 1)),
                   found.error == 0 ? "" : formatted(", error {:.2f}%", 100 * found.error));
}

}  // namespace

Report::Report(Job job, std::FILE* output) : job_(std::move(job)), output_(output) {
  if (job_.json) return;
  print(formatted("# riser-perf {}: {} ranks, backend {}\n", timed_name(job_.collective),
                  job_.ranks.size(), kBackendNames.at(static_cast<std::size_t>(job_.backend))));
  if (job_.rccl_version) print(formatted("# RCCL {}, in place of Riser\n", *job_.rccl_version));
  if (job_.backend == Backend::virtual_cards) print(formatted("# {}\n", virtual_note()));
  for (std::size_t rank = 0; rank < job_.ranks.size(); ++rank) {
    print(formatted("#  Rank {:2} {}\n", rank, job_.ranks[rank]));
  }
  const auto line = [&](std::array<std::string_view, 10> cell) {
    const std::string timing =
        formatted("{:>10} {:>7} {:>7} {:>6}", cell[5], cell[6], cell[7], cell[8]);
    print(formatted("#{:>11} {:>12} {:>9} {:>6} {:>5} {} {}  {}\n", cell[0], cell[1], cell[2],
                    cell[3], cell[4], timing, timing, cell[9]));
  };
  print(formatted("#\n#{:47} {:^33} {:^33}\n", "", "out-of-place", "in-place"));
  line({"size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "route"});
  line({"(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", ""});
}

std::uint64_t Report::bytes_of(const Row& row) const {
  return row.call.block_bytes() * shape_.most_blocks(static_cast<int>(job_.ranks.size()));
}

double Report::algorithm_gbs(const Row& row, const Measurement& measurement) const {
  return measurement.time_us > 0 ? static_cast<double>(bytes_of(row)) / measurement.time_us / 1e3
                                 : 0;
}

/// Scaled to what the busiest link carries at best, so that it can be held against the link's rate.
double Report::bus_gbs(const Row& row, const Measurement& measurement) const {
  const double others = 1 - 1 / static_cast<double>(job_.ranks.size());
  const double share = job_.collective == Collective::all_reduce         ? 2 * others
                       : shape_.splits_input() || shape_.splits_output() ? others
                                                                         : 1;
  return share * algorithm_gbs(row, measurement);
}

void Report::add(const Row& row) {
  rows_.push_back(row);
  if (job_.json) return;
  const auto timing = [&](const std::optional<Measurement>& measurement) {
    if (!measurement) return formatted("{0:>10} {0:>7} {0:>7} {0:>6}", "N/A");
    return formatted("{:10.2f} {:7.2f} {:7.2f} {:>6}", measurement->time_us,
                     algorithm_gbs(row, *measurement), bus_gbs(row, *measurement),
                     job_.checked ? std::to_string(measurement->wrong) : "N/A");
  };

  print(formatted("{:12} {:12} {:>9} {:>6} {:5} {} {}  {}\n", bytes_of(row), row.call.count,
                  name_of(row.call.type), shape_.reduces ? name_of(row.call.op) : "none",
                  shape_.has_root() ? row.call.root : -1, timing(row.out_of_place),
                  timing(row.in_place),
                  row.route ? text_of(*row.route) + compression_of(row) : "rccl"));
}

void Report::finish() const {
  if (job_.json) return print_json();
  std::uint64_t wrong = 0;
  double bus = 0;
  for (const Row& row : rows_) {
    wrong += row.wrong();
    bus +=
        (bus_gbs(row, row.out_of_place) + bus_gbs(row, row.in_place.value_or(row.out_of_place))) /
        2;
  }
  const std::string verdict = formatted("{} {}", wrong, wrong == 0 ? "OK" : "FAILED");
  print(formatted("# Out of bounds values : {}\n# Avg bus bandwidth    : {:.4g}\n",
                  job_.checked ? verdict : "not checked", bus / static_cast<double>(rows_.size())));
}

void Report::print_json() const {
  nlohmann::ordered_json report{
      {"backend", kBackendNames.at(static_cast<std::size_t>(job_.backend))},
      {"collective", timed_name(job_.collective)},
      {"ranks", job_.ranks.size()},
      {"checked", job_.checked}};
  if (job_.backend == Backend::virtual_cards) report["note"] = virtual_note();
  if (job_.rccl_version) report["rccl"] = *job_.rccl_version;
  for (const Row& row : rows_) {
    nlohmann::ordered_json entry{{"bytes", bytes_of(row)},
                                 {"count", row.call.count},
                                 {"type", name_of(row.call.type)},
                                 {"op", shape_.reduces ? name_of(row.call.op) : "none"},
                                 {"time_us", row.out_of_place.time_us},
                                 {"busbw_gbs", bus_gbs(row, row.out_of_place)},
                                 {"wrong", row.wrong()},
                                 {"error", row.out_of_place.error}};
    if (row.in_place) entry["in_place_time_us"] = row.in_place->time_us;
    if (row.route) {
      entry["algorithm"] = name_of(row.route->algorithm);
      entry["protocol"] = name_of(row.route->protocol);
      entry["transports"] = names_of(row.route->transports);
      entry["codec"] = name_of(row.route->codec);
      entry["link_bytes"] = row.out_of_place.link_bytes;
      entry["plain_link_bytes"] = row.out_of_place.plain_link_bytes;
    }
    report["rows"].push_back(std::move(entry));
  }
  print(report.dump(2) + '\n');
}

void Report::print(const std::string& text) const {
  if (std::fputs(text.c_str(), output_) < 0 || std::fflush(output_) != 0)
    fail_with_errno("print the results");
}

}  // namespace riser::perf
