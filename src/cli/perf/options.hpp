#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/vocabulary.hpp"

namespace riser::perf {

struct Options {
  Collective collective = Collective::all_reduce;
  std::vector<std::uint64_t> sizes;
  std::vector<DataType> types;
  std::vector<ReduceOp> ops;
  std::optional<int> processes;
  int ranks_per_process = 1;
  int root = 0;
  std::optional<int> iterations;
  std::optional<int> warmup_iterations;
  bool check = true;
  bool is_realistic = false;
  bool json = false;
  std::optional<Algorithm> algorithm;
  std::optional<std::string> rig;
  std::optional<std::string> rccl;
};

/// The options, or the exit status once help or a complaint has been printed.
std::variant<Options, int> parse_options(int argc, char** argv);

}  // namespace riser::perf
