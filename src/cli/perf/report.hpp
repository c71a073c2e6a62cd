#pragma once

#include <cstdint>
#include <cstdio>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/perf/trial.hpp"
#include "collectives/call.hpp"
#include "collectives/shape.hpp"

namespace riser::perf {

enum class Backend : std::uint8_t { host, hip, virtual_cards };

struct Route {
  Algorithm algorithm;
  Protocol protocol;
  std::set<TransportKind> transports;
  Codec codec;
};

struct Row {
  Call call;
  std::optional<Route> route;  ///< RCCL does not tell its own.
  Measurement out_of_place;
  std::optional<Measurement> in_place;  ///< Not for an exchange, nor for RCCL's all-to-all.

  [[nodiscard]] std::uint64_t wrong() const {
    return out_of_place.wrong + (in_place ? in_place->wrong : 0);
  }
};

/// Prints the table of nccl-tests row by row, or one JSON object at the end.
class Report {
 public:
  struct Job {
    Collective collective;
    Backend backend;
    std::vector<std::string> ranks;  ///< A description of each.
    bool checked;
    bool json;
    std::optional<std::string> rccl_version;  ///< If that is timed in place of Riser.
  };

  Report(Job job, std::FILE* output);

  void add(const Row& row);
  void finish() const;

 private:
  [[nodiscard]] std::uint64_t bytes_of(const Row& row) const;
  [[nodiscard]] double algorithm_gbs(const Row& row, const Measurement& measurement) const;
  [[nodiscard]] double bus_gbs(const Row& row, const Measurement& measurement) const;
  void print_json() const;
  void print(const std::string& text) const;

  Job job_;
  std::FILE* output_;
  Shape shape_ = timed_shape(job_.collective);
  std::vector<Row> rows_;
};

}  // namespace riser::perf
