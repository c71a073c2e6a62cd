// Runs a read-mostly, skewed load on the sharded embedding table, with and without a cache, and
// checks every lookup. On virtual cards it also counts the bytes that cross PCIe.
//
//   embedding [ZIPF_EXPONENT]
#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <random>
#include <riser/vgpu.hpp>
#include <set>
#include <span>

#include "examples/embedding_kernels.hpp"
#include "examples/runner.hpp"

#pragma weak riser_vgpu_traffic

namespace {

constexpr std::uint32_t kRows = 16'384;
constexpr std::uint32_t kRowValues = Batch::kRowBytes / sizeof(float);
constexpr int kSteps = 12;
constexpr std::uint32_t kLookupsPerStep = 8192;  // By each rank.
constexpr std::uint32_t kUpdatesPerStep = 64;    // By all ranks together.
constexpr std::size_t kBudgetBytes = 2 << 20;

/// Rows by a Zipf distribution, with the popular ones scattered over the table.
class Popularity {
 public:
  explicit Popularity(double exponent) : rows_(kRows) {
    std::iota(rows_.begin(), rows_.end(), 0);
    std::ranges::shuffle(rows_, std::mt19937(1));
    for (std::uint32_t place = 1; place <= kRows; ++place)
      weights_.push_back(std::pow(place, -exponent));
  }

  [[nodiscard]] std::vector<std::uint32_t> draw(std::uint32_t count, std::uint32_t seed) const {
    std::mt19937 random(seed);
    std::discrete_distribution<std::uint32_t> place(weights_.begin(), weights_.end());
    std::vector<std::uint32_t> rows(count);
    for (std::uint32_t& row : rows) row = rows_[place(random)];
    return rows;
  }

 private:
  std::vector<std::uint32_t> rows_;
  std::vector<double> weights_;
};

/// Everything that this rank's kernels have sent or fetched beyond their card, flags and polls too.
std::uint64_t bytes_across_pcie(const riser::Communicator& comm) {
  std::uint64_t bytes = 0;
  for (int home = -1; home < comm.size() && riser_vgpu_traffic != nullptr; ++home) {
    const RiserVgpuTraffic traffic =
        home != comm.rank() ? riser_vgpu_traffic(comm.rank(), home) : RiserVgpuTraffic{};
    bytes +=
        traffic.payload_read + traffic.payload_written + traffic.flags_read + traffic.flags_written;
  }
  return bytes;
}

void look_up_and_check(const example::Runner& runner, const riser::Region& table,
                       const std::vector<std::uint32_t>& rows, const std::vector<float>& expected) {
  const auto output = runner.upload(std::vector<Batch::Quad>(rows.size() * Batch::kQuadsPerRow));
  runner.run(look_up, "look_up", 4, Batch::kThreads,
             Batch{table.view(), runner.upload(rows).get(), kLookupsPerStep, output.get()});
  const auto values = runner.download(output->values, rows.size() * kRowValues);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != expected[rows[i / kRowValues] * kRowValues + i % kRowValues])
      throw std::runtime_error("a lookup is wrong");
  }
}

/// Returns this rank's bytes across PCIe, from a cold cache on.
std::uint64_t run_load(example::Runner& runner, const Popularity& popularity,
                       std::size_t cache_bytes) {
  const int rank = runner.comm.rank();
  std::vector<float> expected(std::size_t{kRows} * kRowValues);
  std::iota(expected.begin(), expected.end(), 0.0F);
  riser::Region table(runner.comm, {.bytes = expected.size() * sizeof(float),
                                    .page_bytes = Batch::kRowBytes,
                                    .homes = riser::Homes::interleaved,
                                    .cache_bytes = cache_bytes});
  if (rank == 0) table.write(0, std::as_bytes(std::span(expected)));
  table.barrier();

  const std::uint64_t before = bytes_across_pcie(runner.comm);
  for (int step = 0; step < kSteps; ++step) {
    look_up_and_check(runner, table, popularity.draw(kLookupsPerStep, 1000 * (rank + 1) + step),
                      expected);
    table.barrier();

    const auto drawn = popularity.draw(kUpdatesPerStep, step);
    std::vector<std::uint32_t> mine;
    for (const std::uint32_t row : std::set(drawn.begin(), drawn.end())) {
      for (float& value : std::span(expected).subspan(std::size_t{row} * kRowValues, kRowValues))
        value += 1;
      if (table.home_of(std::size_t{row} * Batch::kRowBytes) == rank) mine.push_back(row);
    }
    runner.run(train, "train", 1, Batch::kThreads,
               Batch{table.view(), runner.upload(mine).get(),
                     static_cast<std::uint32_t>(mine.size()), nullptr});
    table.barrier();
  }
  return bytes_across_pcie(runner.comm) - before;
}

}  // namespace

int main(int argc, char** argv) {
  const Popularity popularity(argc > 1 ? std::strtod(argv[1], nullptr) : 1.4);
  std::atomic<std::uint64_t> uncached{0};
  std::atomic<std::uint64_t> cached{0};
  example::on_all_ranks("embedding.hipfb", [&](example::Runner& runner) {
    uncached += run_load(runner, popularity, 0);
    cached += run_load(runner, popularity, kBudgetBytes);
  });
  std::cout << "every lookup is right\n";
  if (uncached == 0) return 0;
  std::cout << "counted bytes across PCIe: " << uncached << " uncached, " << cached
            << " cached, ratio " << static_cast<double>(cached) / static_cast<double>(uncached)
            << '\n';
}
