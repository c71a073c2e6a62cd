// Scenarios in which two ranks describe their data differently.
#include <array>

#include "harness.hpp"

namespace riser::test {
namespace {

/// Its fields lie 8 bytes apart.
MPI_Datatype struct_of(std::vector<MPI_Datatype> fields) {
  const std::vector<int> lengths(fields.size(), 1);
  std::vector<MPI_Aint> places(fields.size());
  for (std::size_t i = 0; i < places.size(); ++i) places[i] = static_cast<MPI_Aint>(8 * i);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(static_cast<int>(fields.size()), lengths.data(), places.data(),
                         fields.data(), &type);
  MPI_Type_commit(&type);
  return type;
}

struct Block {
  int count;
  MPI_Datatype type;
};

/// On a communicator of its own, which has started, and whose errors return.
template <class Call>
int result_of(const Call& call) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  int value = 0;
  REQUIRE(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
  const int result = call(comm);
  PMPI_Barrier(MPI_COMM_WORLD);
  MPI_Comm_free(&comm);
  return result;
}

/// Each rank sends and receives its own of the two.
int gather_all(Block first, Block second, bool is_crossed = false) {
  const Block sent = rank_in() == 0 || is_crossed ? first : second;
  const Block received = is_crossed ? second : sent;
  Memory input(Bytes(128, 1), Cards::in_use);
  Memory output(Bytes(256), Cards::in_use);
  const int result = result_of([&](MPI_Comm comm) {
    return MPI_Allgather(input.data(), sent.count, sent.type, output.data(), received.count,
                         received.type, comm);
  });
  REQUIRE(output.read()[0] == 1 || result != MPI_SUCCESS);
  return result;
}

void matching_types() {
  MPI_Datatype pair = struct_of({MPI_DOUBLE, MPI_INT});
  MPI_Datatype two_pairs = struct_of({MPI_DOUBLE, MPI_INT, MPI_DOUBLE, MPI_INT});
  const std::array<std::array<Block, 2>, 7> matches{{
      {{{2, pair}, {1, two_pairs}}},
      {{{2, MPI_DOUBLE_INT}, {1, two_pairs}}},
      {{{2, MPI_2INT}, {2, struct_of({MPI_INT, MPI_INT})}}},
      {{{2, MPI_INT}, {2, MPI_INTEGER}}},
      {{{2, pair}, {24, MPI_PACKED}}},
      {{{2, MPI_FLOAT}, {8, MPI_PACKED}}},
      {{{8, MPI_BYTE}, {1, MPI_DOUBLE}}},
  }};
  for (const auto& [first, second] : matches) {
    for (const bool is_crossed : {false, true})
      REQUIRE(gather_all(first, second, is_crossed) == MPI_SUCCESS);
  }
}

void differing_types() {
  REQUIRE(gather_all({2, MPI_INT}, {2, MPI_FLOAT}) == MPI_ERR_OTHER);
  REQUIRE(gather_all({1, MPI_DOUBLE}, {2, MPI_FLOAT}, true) == MPI_ERR_OTHER);
  REQUIRE(gather_all({2, struct_of({MPI_DOUBLE, MPI_INT})},
                     {2, struct_of({MPI_INT, MPI_DOUBLE})}) == MPI_ERR_OTHER);
  unsigned char flag = 1;
  REQUIRE(result_of([&](MPI_Comm comm) {
            return MPI_Allreduce(MPI_IN_PLACE, &flag, 1, rank_in() == 0 ? MPI_C_BOOL : MPI_UINT8_T,
                                 rank_in() == 0 ? MPI_LOR : MPI_MAX, comm);
          }) == MPI_ERR_OTHER);
}

void uneven_disagreements() {
  const bool is_first = rank_in() == 0;
  std::array<int, 4> data{};
  const std::array offsets{0, 2};
  const auto gather = [&](int count, MPI_Datatype type, MPI_Comm comm) {
    const std::array counts{count, count};
    return MPI_Allgatherv(MPI_IN_PLACE, 0, type, data.data(), counts.data(), offsets.data(), type,
                          comm);
  };
  // Also with the jobs of a call on which they agreed.
  for (const bool has_agreed : {false, true}) {
    for (const Block other : {Block{2, MPI_INT}, Block{1, MPI_FLOAT}}) {
      REQUIRE(result_of([&](MPI_Comm comm) {
                REQUIRE(!has_agreed || gather(1, MPI_INT, comm) == MPI_SUCCESS);
                PMPI_Barrier(MPI_COMM_WORLD);
                return is_first ? gather(1, MPI_INT, comm) : gather(other.count, other.type, comm);
              }) == MPI_ERR_OTHER);
    }
  }
  REQUIRE(result_of([&](MPI_Comm comm) {
            return MPI_Allreduce(MPI_IN_PLACE, data.data(), 1, MPI_INT,
                                 is_first ? MPI_BAND : MPI_BOR, comm);
          }) == MPI_ERR_OTHER);
}

/// Rank 0's empty call goes to MPI. Its next must not be taken for that one.
void one_call_is_empty() {
  int value = rank_in();
  const int result = result_of([&](MPI_Comm comm) {
    if (rank_in() == 1) return MPI_Bcast(&value, 1, MPI_INT, 0, comm);
    MPI_Bcast(&value, 0, MPI_INT, 0, comm);
    return MPI_Bcast(&value, 1, MPI_INT, 0, comm);
  });
  REQUIRE(rank_in() == 0 || (result == MPI_ERR_OTHER && value == 1));
}

}  // namespace

Scenarios agreement_scenarios() {
  return {{"matching_types", matching_types},
          {"differing_types", differing_types},
          {"uneven_disagreements", uneven_disagreements},
          {"one_call_is_empty", one_call_is_empty}};
}

}  // namespace riser::test
