#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "exec/call.hpp"
#include "perf/trial.hpp"
#include "plan/shape.hpp"

namespace riser::perf {

enum class Backend : std::uint8_t { host, hip, virtual_cards };

struct Row {
  Call call;
  Algorithm algorithm;
  Protocol protocol;
  std::set<Transport> transports;
  Measurement out_of_place;
  Measurement in_place;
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
  };

  explicit Report(Job job);

  void add(const Row& row);
  void finish() const;

 private:
  [[nodiscard]] std::uint64_t bytes_of(const Row& row) const;
  [[nodiscard]] double algorithm_gbs(const Row& row, const Measurement& measurement) const;
  [[nodiscard]] double bus_gbs(const Row& row, const Measurement& measurement) const;
  void print_json() const;

  Job job_;
  Shape shape_ = shape_of(job_.collective);
  std::vector<Row> rows_;
};

}  // namespace riser::perf
