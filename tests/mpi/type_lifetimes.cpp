// Scenarios in which the program frees datatypes and operations that the shim has seen.
#include <array>

#include "any_call.hpp"

namespace riser::test {
namespace {

int deletions = 0;

void count_deletion_of(MPI_Datatype type) {
  int key = MPI_KEYVAL_INVALID;
  MPI_Type_create_keyval(
      MPI_TYPE_NULL_COPY_FN,
      [](MPI_Datatype, int, void*, void*) -> int { return ++deletions, MPI_SUCCESS; }, &key,
      nullptr);
  MPI_Type_set_attr(type, key, nullptr);
  MPI_Type_free_keyval(&key);
}

MPI_Datatype every_other(MPI_Datatype part) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, part, &type);
  MPI_Type_commit(&type);
  return type;
}

/// MPI gives each new type and operation the handle of the last.
void reused_handles() {
  const auto add = [](void* from, void* to, int*, MPI_Datatype*) {
    *static_cast<int*>(to) += *static_cast<int*>(from);
  };
  const auto keep_first = [](void* from, void* to, int*, MPI_Datatype*) {
    *static_cast<int*>(to) = *static_cast<int*>(from);
  };
  for (int round = 0; round < 4; ++round) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    const int stride = 1 + round % 2;
    stride == 1 ? MPI_Type_contiguous(2, MPI_INT, &type)
                : MPI_Type_vector(2, 1, stride, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op op = MPI_OP_NULL;
    MPI_Op_create(round % 2 == 0 ? +add : +keep_first, 0, &op);
    for (int call = 0; call < 4; ++call) {
      std::array<int, 8> values{};
      std::array<int, 8> expected{};
      expected[call] = expected[call + stride] = 7;
      if (rank_in() == 0) values = expected;
      MPI_Bcast(&values[call], 1, type, 0, MPI_COMM_WORLD);
      REQUIRE(values == expected);
      int value = 1;
      MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, MPI_COMM_WORLD);
      REQUIRE(value == (round % 2 == 0 ? size_of() : 1));
    }
    (round < 2 ? MPI_Type_free : PMPI_Type_free)(&type);
    MPI_Op_free(&op);
  }
}

/// Only rank 0's type is derived, so it must not have the last one's signature.
void reused_signatures() {
  for (MPI_Datatype part : {MPI_INT, MPI_FLOAT, MPI_INT}) {
    MPI_Datatype type = every_other(part);
    const bool is_root = rank_in() == 0;
    std::array values{rank_in() + 1, 0, rank_in() + 2};
    MPI_Bcast(values.data(), is_root ? 1 : 2, is_root ? type : part, 0, MPI_COMM_WORLD);
    REQUIRE(values[0] == 1 && values[is_root ? 2 : 1] == 2);
    MPI_Type_free(&type);
  }
}

/// The root's calls end at once, and are kept. The others' last call stays open, since the root
/// waits until they have freed its type.
void types_of_nonblocking_calls() {
  for (const Function function : {Function::bcast, Function::scatterv}) {
    MPI_Datatype type = every_other(MPI_INT);
    count_deletion_of(type);
    for (int round = 0; round < 5; ++round) {
      std::vector<int> input(std::size_t{3} * size_of(), round);
      std::array output{-1, -1, -1};
      if (rank_in() == 0) output = {round, -1, round};
      Side sent{input.data(), 1, type, std::vector(size_of(), 1)};
      for (int rank = 0; rank < size_of(); ++rank) sent.offsets.push_back(rank);
      const bool is_last = round == 4;
      if (is_last && rank_in() == 0) PMPI_Barrier(MPI_COMM_WORLD);
      MPI_Request request =
          AnyCall{function, sent, {output.data(), 1, type}, MPI_OP_NULL, 0, MPI_COMM_WORLD}.make(
              Form::nonblocking);
      if (is_last) MPI_Type_free(&type);
      if (is_last && rank_in() != 0) {
        REQUIRE(deletions == 0);
        PMPI_Barrier(MPI_COMM_WORLD);
      }
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      REQUIRE((output == std::array{round, -1, round}));
    }
    REQUIRE(std::exchange(deletions, 0) == 1);
  }
}

/// Rank 1 frees its operation, and makes another, before rank 0 has sent anything.
void operation_of_an_open_call() {
  const auto add = [](void* from, void* to, int* count, MPI_Datatype*) {
    PMPI_Reduce_local(from, to, *count, MPI_INT, MPI_SUM);
  };
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(add, 1, &op);
  std::vector<int> counts(size_of());
  counts.at(1) = 1;
  int value = 1;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == 0) PMPI_Barrier(MPI_COMM_WORLD);
  MPI_Ireduce_scatter(MPI_IN_PLACE, &value, counts.data(), MPI_INT, op, MPI_COMM_WORLD, &request);
  MPI_Op_free(&op);
  MPI_Op_create([](void*, void*, int*, MPI_Datatype*) {}, 1, &op);
  if (rank_in() != 0) PMPI_Barrier(MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  REQUIRE(rank_in() != 1 || value == size_of());
  MPI_Op_free(&op);
}

/// A type that a request holds is freed twice, once as a part of another.
void two_delayed_frees() {
  MPI_Datatype part = MPI_DATATYPE_NULL;
  MPI_Datatype whole = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(2, MPI_INT, &part);
  MPI_Type_commit(&part);
  MPI_Type_dup(part, &whole);
  count_deletion_of(part);
  MPI_Datatype again = MPI_DATATYPE_NULL;
  MPI_Type_get_contents(whole, 0, 0, 1, nullptr, nullptr, &again);
  std::vector<int> values(std::size_t{2} * size_of());
  MPI_Request request = MPI_REQUEST_NULL;
  PERSISTENT(Allgather)(MPI_IN_PLACE, 1, part, values.data(), 1, part, MPI_COMM_WORLD,
                        MPI_INFO_NULL, &request);
  for (MPI_Datatype* type : {&again, &whole, &part}) MPI_Type_free(type);
  MPI_Request_free(&request);
  REQUIRE(std::exchange(deletions, 0) == 1);
}

}  // namespace

Scenarios type_lifetime_scenarios() {
  return {{"operation_of_an_open_call", operation_of_an_open_call},
          {"reused_handles", reused_handles},
          {"reused_signatures", reused_signatures},
          {"types_of_nonblocking_calls", types_of_nonblocking_calls},
          {"two_delayed_frees", two_delayed_frees}};
}

}  // namespace riser::test
