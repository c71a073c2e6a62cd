// Runs the halo-exchange stencil, and checks it against one CPU.
#include <span>

#include "examples/runner.hpp"
#include "examples/stencil_kernels.hpp"

namespace {

constexpr std::uint32_t kSteps = 40;

std::size_t index_of(std::uint32_t step, std::uint32_t row, std::uint32_t column) {
  return Stencil::offset(step, row, column) / sizeof(float);
}

void diffuse_on_one_cpu(std::vector<float>& grid, std::uint32_t rows) {
  constexpr std::uint32_t kColumns = Stencil::kColumns;
  for (std::uint32_t step = 0; step < kSteps; ++step) {
    const auto at = [&](std::uint32_t row, std::uint32_t column) {
      return grid[index_of(step, row % rows, column % kColumns)];
    };
    for (std::uint32_t row = 0; row < rows; ++row) {
      for (std::uint32_t column = 0; column < kColumns; ++column) {
        grid[index_of(step + 1, row, column)] =
            (at(row + rows - 1, column) + at(row + 1, column) + at(row, column + kColumns - 1) +
             at(row, column + 1)) /
            4;
      }
    }
  }
}

void run(example::Runner& runner) {
  const std::uint32_t rows = runner.comm.size() * Stencil::kRowsPerRank;
  std::vector<float> expected(index_of(0, rows, 0));
  for (std::size_t i = 0; i < expected.size(); i += 97)
    expected[i] = static_cast<float>(100 + i % 1000);

  riser::Region grid(runner.comm, {.bytes = expected.size() * sizeof(float),
                                   .page_bytes = Stencil::kColumns * sizeof(float)});
  if (runner.comm.rank() == 0) grid.write(0, std::as_bytes(std::span(expected)));
  grid.barrier();
  runner.run(diffuse, "diffuse", 1, Stencil::kThreads, Stencil{grid.view(), kSteps});
  grid.barrier();
  if (runner.comm.rank() != 0) return;

  std::vector<float> result(expected.size());
  grid.read(0, std::as_writable_bytes(std::span(result)));
  diffuse_on_one_cpu(expected, rows);
  if (result != expected) throw std::runtime_error("the grid differs from the sequential one");
  std::cout << kSteps << " steps on " << rows << " x " << Stencil::kColumns
            << " cells match one CPU's, bit for bit\n";
}

}  // namespace

int main() { example::on_all_ranks("stencil.hipfb", run); }
