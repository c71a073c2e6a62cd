// Uneven calls whose counts and types change from one to the next.
#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "any_call.hpp"

namespace riser::test {
namespace {

/// A late rank reuses its first call, which the others cannot, since theirs is still open.
template <class Element>
void require_twice(AnyCall call, const std::vector<Element>& initial,
                   const std::vector<Element>& expected, std::ptrdiff_t defined, int round) {
  std::array outputs{initial, initial};
  std::array<MPI_Request, 2> requests{};
  const bool blocks = round % 2 == 0;
  const bool is_late = !blocks && rank_in() == round / 2 % size_of();
  if (is_late) PMPI_Barrier(MPI_COMM_WORLD);
  for (const int index : {0, 1}) {
    call.receive.address = outputs.at(index).data();
    requests.at(index) = call.make(blocks ? Form::blocking : Form::nonblocking);
    if (is_late) MPI_Wait(&requests.at(index), MPI_STATUS_IGNORE);
  }
  if (!blocks && !is_late) PMPI_Barrier(MPI_COMM_WORLD);
  MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  for (const std::vector<Element>& output : outputs)
    REQUIRE(std::equal(output.begin(), output.begin() + defined, expected.begin()));
}

/// Each message goes from any of these sizes and types to any other, on each rank in its own way.
void resized_messages() {
  // Around an inline message and a chunk, and past the scratch memory.
  constexpr std::array kCounts{0, 0, 1, 8, 9, 8192, 8193, 20'000};
  const int ranks = size_of();
  const int room = 2 * kCounts.back();
  std::array<MPI_Datatype, 4> types{MPI_INT, MPI_DATATYPE_NULL, MPI_FLOAT, MPI_DATATYPE_NULL};
  for (const int plain : {0, 2}) {
    MPI_Type_create_resized(types.at(plain), 0, 2 * sizeof(int), &types.at(plain + 1));
    MPI_Type_commit(&types.at(plain + 1));
  }
  std::mt19937 common(ranks);
  std::mt19937 own(rank_in());
  std::vector<int> input(std::size_t{1} * ranks * room);
  for (int round = 0; round < 80; ++round) {
    const std::size_t plain = common() % 2 * 2;
    Side side{nullptr, 0, MPI_DATATYPE_NULL, std::vector(ranks, 0)};
    // Both ways alike, as a call in place needs.
    for (int one = 0; one < ranks; ++one) {
      for (int other = one; other < ranks; ++other) {
        const int count = kCounts.at(common() % kCounts.size());
        if (one == rank_in() || other == rank_in()) side.counts[one + other - rank_in()] = count;
      }
      side.byte_offsets.push_back(one * room * static_cast<int>(sizeof(int)));
      side.types.push_back(types.at(plain + (own() % 4 == 0 ? 1 : 0)));
    }
    std::iota(input.begin(), input.end(), round + rank_in() * 1'000'000);
    std::vector<int> expected = input;
    AnyCall call{Function::alltoallw, side, side, MPI_OP_NULL, 0, MPI_COMM_WORLD};
    call.send.address = input.data();
    call.receive.address = expected.data();
    std::ignore = call.make(Form::reference);

    if (common() % 3 == 0) call.send.address = MPI_IN_PLACE;
    require_twice(call, input, expected, std::ssize(expected), round);
  }
  for (const int gapped : {1, 3}) MPI_Type_free(&types.at(gapped));
}

/// Shares that are empty, that fill one round, and that do not fit a reused call.
void resized_shares() {
  constexpr std::array kCounts{0, 1, 9, 4096, 4097};
  MPI_Op subtract = MPI_OP_NULL;
  MPI_Op_create(
      [](void* from, void* to, int* count, MPI_Datatype*) {
        for (int index = 0; index < *count; ++index) {
          // A composition of maps x -> c - x and x -> c + x, which the lowest bit tells apart.
          const unsigned first = static_cast<unsigned*>(from)[index];
          unsigned& second = static_cast<unsigned*>(to)[index];
          second = ((first & ~1U) + (first % 2 != 0 ? -(second & ~1U) : second & ~1U)) |
                   ((first ^ second) & 1);
        }
      },
      0, &subtract);
  std::mt19937 common(size_of());
  std::mt19937 own(rank_in());
  std::vector<unsigned> input(std::size_t{1} * size_of() * kCounts.back());
  for (int round = 0; round < 60; ++round) {
    std::ranges::generate(input, std::ref(own));
    std::vector<unsigned> expected = input;
    Side side{expected.data(), 0, MPI_UNSIGNED, std::vector(size_of(), 0)};
    for (int& count : side.counts) count = kCounts.at(common() % kCounts.size());
    MPI_Op op = std::array{MPI_MAX, MPI_BXOR, subtract}.at(round % 3);
    AnyCall call{Function::reduce_scatter, side, side, op, 0, MPI_COMM_WORLD};
    call.send.address = input.data();
    std::ignore = call.make(Form::reference);
    if (common() % 3 == 0) call.send.address = MPI_IN_PLACE;
    require_twice(call, input, expected, side.counts[rank_in()], round);
  }
  MPI_Op_free(&subtract);
}

}  // namespace

Scenarios uneven_scenarios() {
  return {{"resized_messages", resized_messages}, {"resized_shares", resized_shares}};
}

}  // namespace riser::test
