#include "cli/perf/options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/names.hpp"
#include "cli/perf/trial.hpp"

namespace riser::perf {
namespace {

constexpr int kUsageStatus = 2;
constexpr std::size_t kMaxSizes = 100'000;
const std::string kAll = "all";

struct SizeRange {
  std::optional<std::uint64_t> least;
  std::optional<std::uint64_t> most;
  std::uint64_t step = 0;
  std::uint64_t factor = 2;
};

template <class Enum>
CLI::Validator one_of(std::vector<std::string> more = {}) {
  more.insert(more.begin(), Names<Enum>::all.begin(), Names<Enum>::all.end());
  return CLI::IsMember(more, CLI::ignore_case, CLI::ignore_underscore);
}

template <class Enum>
std::vector<Enum> named(const std::string& name) {
  std::vector<Enum> values;
  for (const Enum value : all_values<Enum>()) {
    if (name == kAll || name == name_of(value)) values.push_back(value);
  }
  return values;
}

std::vector<std::uint64_t> list_sizes(const SizeRange& range, bool is_virtual) {
  const std::uint64_t least =
      range.least.value_or(std::min<std::uint64_t>(8, range.most.value_or(8)));
  const std::uint64_t most =
      range.most.value_or(std::max<std::uint64_t>(least, (is_virtual ? 1 : 64) << 20));
  if (least > most) throw CLI::ValidationError("--minbytes is larger than --maxbytes");
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t size = least; size <= most;) {
    sizes.push_back(size);
    if (sizes.size() > kMaxSizes) throw CLI::ValidationError("--stepbytes gives too many sizes");
    size = range.step != 0 ? size + range.step : std::max<std::uint64_t>(1, size * range.factor);
  }
  return sizes;
}

void add_sizes(CLI::App& app, SizeRange& range) {
  const auto add = [&](const char* names, auto& value, const char* help) {
    // The range also catches a negative number, which arrives as a huge one.
    return app.add_option(names, value, help)
        ->transform(CLI::AsSizeValue(false).description(""))
        ->check(CLI::Range(std::uint64_t{0}, std::uint64_t{1} << 48).description(""))
        ->type_name("SIZE");
  };
  add("-b,--minbytes", range.least, "First size, as in 8, 4K or 1G (default 8)");
  add("-e,--maxbytes", range.most, "Last size (default 64M, or 1M on virtual cards)");
  CLI::Option* step = add("-i,--stepbytes", range.step, "Add this to get the next size");
  app.add_option("-f,--stepfactor", range.factor,
                 "Multiply by this to get the next size (default 2)")
      ->check(CLI::Range(2, 1 << 14))
      ->excludes(step);
}

}  // namespace

std::variant<Options, int> parse_options(int argc, char** argv) {
  Options options;
  SizeRange range;
  std::string collective;
  std::string type = "float";
  std::string op = "sum";
  std::string algorithm;

  CLI::App app("Times one of Riser's collectives over a range of sizes, and checks its results.",
               "riser-perf");
  std::vector<std::string> timed;
  for (const Collective each : all_values<Collective>()) {
    if (each != Collective::recv) timed.emplace_back(timed_name(each));
  }
  app.add_option("collective", collective)
      ->required()
      ->transform(CLI::IsMember(timed, CLI::ignore_case, CLI::ignore_underscore));
  app.add_option("--ranks", options.processes,
                 "Processes to start (default: one for each card, or 2 on the host)")
      ->check(CLI::Range(1, kMaxRanks));
  app.add_option("-g,--ngpus", options.ranks_per_process,
                 "Ranks in each process, as threads (default 1)")
      ->check(CLI::Range(1, kMaxRanks));
  add_sizes(app, range);
  app.add_option("-d,--datatype", type, "Default float")->transform(one_of<DataType>({kAll}));
  app.add_option("-o,--op", op, "Default sum")->transform(one_of<ReduceOp>({kAll}));
  app.add_option("-r,--root", options.root, "Default 0")->check(CLI::Range(0, kMaxRanks - 1));
  app.add_option("-n,--iters", options.iterations,
                 "Timed calls for each size (default 20, or 1 on virtual cards)")
      ->check(CLI::Range(1, 1'000'000'000));
  app.add_option("-w,--warmup_iters", options.warmup_iterations,
                 "Calls before those (default 5, or 0 on virtual cards)")
      ->check(CLI::Range(0, 1'000'000'000));
  app.add_option("-c,--check", options.check, "0 to skip checking the results");
  app.add_flag("--realistic", options.is_realistic,
               "Fill floating-point buffers with values like a model's");
  app.add_option("--algo", algorithm, "As RISER_ALGO")->transform(one_of<Algorithm>());
  app.add_option("--rccl", options.rccl, "Time this RCCL library in place of Riser")
      ->type_name("FILE")
      ->excludes("--algo");
  app.add_option("--virtual", options.rig, "Run on virtual cards, as in p2p or no-p2p")
      ->type_name("RIG");
  app.add_flag("--json", options.json, "Print one JSON object in place of the table");

  try {
    app.parse(argc, argv);
    options.sizes = list_sizes(range, options.rig.has_value());
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  options.collective =
      static_cast<Collective>(std::ranges::find(timed, collective) - timed.begin());
  options.types = named<DataType>(type);
  options.ops = named<ReduceOp>(shape_of(options.collective).reduces ? op : "sum");
  if (!algorithm.empty()) options.algorithm = named<Algorithm>(algorithm).at(0);
  return options;
}

}  // namespace riser::perf
