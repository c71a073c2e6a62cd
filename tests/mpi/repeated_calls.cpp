// Calls that the shim runs again from what it has kept of an earlier one.
#include <unistd.h>

#include <algorithm>
#include <random>

#include "any_call.hpp"

namespace riser::test {
namespace {

struct Pair {
  double value;
  int index;

  bool operator==(const Pair&) const = default;
};

/// On the same buffers with new contents. In some rounds a rank is late, so the others' calls stay
/// open.
template <class Element>
void repeat(Function function, Form form, int count, bool in_place, const auto& element_of) {
  constexpr bool kIsPair = std::is_same_v<Element, Pair>;
  MPI_Datatype type = kIsPair ? MPI_DOUBLE_INT : MPI_INT;
  std::vector<Element> input(std::size_t{1} * count * size_of());
  std::vector<Element> output(input.size());
  std::vector<Element> expected(input.size());
  const auto call_into = [&](std::vector<Element>& results) {
    Side side{results.data(), count, type, std::vector(size_of(), count)};
    for (int rank = 0; rank < size_of(); ++rank) side.offsets.push_back(rank * count);
    AnyCall call{function, side, side, kIsPair ? MPI_MAXLOC : MPI_SUM, 0, MPI_COMM_WORLD};
    call.send.address = in_place ? MPI_IN_PLACE : input.data();
    return call;
  };
  const AnyCall call = call_into(output);
  MPI_Request request = form == Form::persistent ? call.make(form) : MPI_REQUEST_NULL;
  std::mt19937 random(rank_in() + count);
  for (int round = 0; round < 6; ++round) {
    std::ranges::generate(input, [&] { return element_of(static_cast<int>(random() % 1000)); });
    std::ranges::copy(input, output.begin());
    std::ranges::copy(input, expected.begin());
    std::ignore = call_into(expected).make(Form::reference);
    // The last rank to come finds its messages there, and ends at once.
    if (rank_in() == round / 3) usleep(300);
    if (form == Form::persistent) {
      MPI_Start(&request);
    } else {
      request = call.make(form);
    }
    int index = 0;
    if (form != Form::blocking) MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
    REQUIRE(index == 0);
    const std::ptrdiff_t defined =
        function == Function::reduce_scatter ? count : std::ssize(output);
    REQUIRE(std::equal(output.begin(), output.begin() + defined, expected.begin()));
  }
  if (form == Form::persistent) MPI_Request_free(&request);
}

/// The sizes make one stage, two, and more than are kept.
void repeated_calls() {
  using enum Function;
  const auto pair = [](int number) { return Pair{number * 0.5, rank_in()}; };
  for (const Form form : {Form::blocking, Form::nonblocking, Form::persistent}) {
    for (const int count : {1, 2000, 30'000}) {
      for (const bool in_place : {false, true}) {
        for (const Function function : {allreduce, reduce_scatter})
          repeat<Pair>(function, form, count, in_place, pair);
        for (const Function function : {allreduce, scan, alltoallv})
          repeat<int>(function, form, count, in_place, std::identity());
      }
    }
  }
}

/// Rank 1 starts only when rank 0, which only sends, has ended.
void persistent_root_runs_ahead() {
  std::vector<int> values(size_of(), rank_in() == 0 ? 7 : 0);
  Side side{values.data(), 1, MPI_INT, std::vector(size_of(), 1), std::vector(size_of(), 0)};
  for (const Function function : {Function::bcast, Function::scatterv}) {
    int value = rank_in() == 0 ? 7 : 0;
    MPI_Request request =
        AnyCall{function, side, {&value, 1, MPI_INT}, MPI_OP_NULL, 0, MPI_COMM_WORLD}.make(
            Form::persistent);
    if (rank_in() == 1) MPI_Recv(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank_in() == 0) MPI_Send(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    REQUIRE(value == 7);
    MPI_Request_free(&request);
  }
}

/// Only the root and the last rank know that one block is large.
void one_large_persistent_block() {
  constexpr int kLarge = 2000;
  std::vector<int> all(size_of() - 1 + kLarge, 7);
  Side sent{all.data(), 0, MPI_INT, std::vector(size_of(), 1)};
  for (int rank = 0; rank < size_of(); ++rank) sent.offsets.push_back(rank);
  sent.counts.back() = kLarge;
  std::vector<int> own(sent.counts[rank_in()]);
  const Side received{own.data(), sent.counts[rank_in()], MPI_INT};
  MPI_Request request =
      AnyCall{Function::scatterv, sent, received, MPI_OP_NULL, 0, MPI_COMM_WORLD}.make(
          Form::persistent);
  MPI_Start(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
  REQUIRE(own == std::vector(own.size(), 7));
}

}  // namespace

Scenarios repetition_scenarios() {
  return {{"repeated_calls", repeated_calls},
          {"persistent_root_runs_ahead", persistent_root_runs_ahead},
          {"one_large_persistent_block", one_large_persistent_block}};
}

}  // namespace riser::test
