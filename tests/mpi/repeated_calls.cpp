// Calls that the shim runs again from what it has kept of an earlier one.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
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

/// Where a call's buffers lie in one array, and how long its blocks are.
struct Places {
  int input;
  int output;
  bool in_place;
  std::vector<int> counts;  ///< By rank.
};

/// The whole array must end as MPI's own call leaves it, so a write to an old buffer shows too.
template <class Element>
void compare_at(const Places& places, Function function, Form form, MPI_Op op,
                std::vector<Element>& memory) {
  using enum Function;
  const auto call_on = [&](std::vector<Element>& array) {
    const bool is_uneven = function == gatherv || function == scatterv || function == allgatherv;
    MPI_Datatype type = std::is_same_v<Element, Pair> ? MPI_DOUBLE_INT : MPI_INT;
    Side side{&array[places.output], places.counts[is_uneven ? rank_in() : 0], type, places.counts};
    for (int rank = 0, offset = 0; rank < size_of(); offset += side.counts[rank++] + 1) {
      if (function == alltoallv) side.counts[rank] += places.counts[rank_in()];
      side.offsets.push_back(offset);
    }
    AnyCall call{function, side, side, op, 0, MPI_COMM_WORLD};
    call.send.address = &array[places.input];
    const bool is_rooted = function == reduce || (function >= bcast && function <= scatterv);
    if (places.in_place && (!is_rooted || rank_in() == 0))
      (function == scatter || function == scatterv ? call.receive : call.send).address =
          MPI_IN_PLACE;
    return call;
  };
  std::vector<Element> expected = memory;
  AnyCall reference = call_on(expected);
  // MPICH's own all-to-all in place fails on large blocks of pairs.
  if (places.in_place && function >= alltoall) reference.send.address = &memory[places.output];
  std::ignore = reference.make(Form::reference);
  const AnyCall call = call_on(memory);
  MPI_Request request = call.make(form);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  // What lies beyond the result is undefined in these.
  const bool scatters = function == reduce_scatter || function == reduce_scatter_block;
  if (places.in_place && (scatters || (function == exscan && rank_in() == 0))) {
    const int defined = scatters ? places.counts[function == reduce_scatter ? rank_in() : 0] : 0;
    const auto end = memory.begin() + places.output;
    REQUIRE(std::equal(end, end + defined, expected.begin() + places.output));
  } else {
    require(memory == expected, "function " + std::to_string(static_cast<int>(function)), __FILE__,
            __LINE__);
  }
}

/// Each rank moves its buffers as it likes, and now and then all take other counts.
template <class Element>
void vary(Function function, Form form, MPI_Op op, int least_count, const auto& element_of) {
  constexpr int kPlaces = 4;
  constexpr int kMostExtra = 3;
  const int room = size_of() * (2 * (least_count + kMostExtra) + 1);
  std::vector<Element> memory(std::size_t{kPlaces} * room);
  std::mt19937 common(static_cast<int>(function) + least_count);
  std::mt19937 own(common() + rank_in());
  Places places{0, 0, false, std::vector(size_of(), 0)};
  for (int round = 0; round < (least_count == 0 ? 60 : 8); ++round) {
    if (round % 4 == 0 || (least_count == 0 && common() % 4 == 0)) {
      for (int& count : places.counts)
        count = least_count + static_cast<int>(common() % (kMostExtra + 1));
      places.in_place = common() % 3 == 0;
    }
    const int input = static_cast<int>(own() % kPlaces);
    places.input = input * room;
    places.output = (input + 1 + static_cast<int>(own() % (kPlaces - 1))) % kPlaces * room;
    std::ranges::generate(memory, [&] { return element_of(static_cast<int>(own() % 1000)); });
    compare_at(places, function, form, op, memory);
  }
}

/// The counts make empty blocks, kept calls with two stages, and calls that are not kept.
void varied_calls() {
  const auto pair = [](int number) { return Pair{number * 0.5, rank_in()}; };
  for (const Form form : {Form::blocking, Form::nonblocking}) {
    for (const int least_count : {0, 2000, 5400}) {
      for (int number = 0; number <= static_cast<int>(Function::alltoallv); ++number) {
        const auto function = static_cast<Function>(number);
        vary<Pair>(function, form, MPI_MAXLOC, least_count, pair);
        for (MPI_Op op : {MPI_SUM, MPI_BXOR})
          vary<int>(function, form, op, least_count, std::identity());
      }
    }
  }
}

/// More kinds of calls than the shim keeps, each made thrice.
void many_counts() {
  constexpr int kCounts = 700;
  for (int call = 0; call < 3 * kCounts; ++call) add_up(MPI_COMM_WORLD, call, 1 + call / 3);
}

/// A call in place comes after one that is not, with lists that MPI says to ignore.
void ignored_lists() {
  const std::vector<int> ones(size_of(), 1);
  std::vector<int> ranks(size_of());
  std::iota(ranks.begin(), ranks.end(), 0);
  const std::vector<int> own(size_of(), rank_in());
  std::vector<int> values(size_of());
  for (int call = 0; call < 2; ++call)
    MPI_Alltoallv(own.data(), ones.data(), ranks.data(), MPI_INT, values.data(), ones.data(),
                  ranks.data(), MPI_INT, MPI_COMM_WORLD);
  REQUIRE(values == ranks);
  const auto* unreadable =
      static_cast<const int*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  MPI_Alltoallv(MPI_IN_PLACE, unreadable, unreadable, MPI_INT, values.data(), ones.data(),
                ranks.data(), MPI_INT, MPI_COMM_WORLD);
  REQUIRE(values == own);
}

/// MPI forbids that, but programs do it, and Open MPI lets them.
void overlapping_buffers() {
  for (MPI_Op op : {MPI_SUM, MPI_BOR}) {
    for (const int output : {4, 4, 0, 0, 4}) {
      std::array<int, 6> memory{};
      memory[0] = memory[1] = 1 << rank_in();
      MPI_Allreduce(memory.data(), &memory[output], 2, MPI_INT, op, MPI_COMM_WORLD);
      REQUIRE(memory[output] == (1 << size_of()) - 1 && memory[output + 1] == memory[output]);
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
          {"varied_calls", varied_calls},
          {"many_counts", many_counts},
          {"ignored_lists", ignored_lists},
          {"overlapping_buffers", overlapping_buffers},
          {"persistent_root_runs_ahead", persistent_root_runs_ahead},
          {"one_large_persistent_block", one_large_persistent_block}};
}

}  // namespace riser::test
