// Scenarios in which a call must fail.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "any_call.hpp"

namespace riser::test {
namespace {

std::vector<int> handled;

int class_of(int code) {
  MPI_Error_class(code, &code);
  return code;
}

void note_error(MPI_Comm*, int* code, ...) { handled.push_back(class_of(*code)); }

MPI_Comm with_handler(MPI_Comm comm, MPI_Comm_errhandler_function* function = note_error) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(function, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  return comm;
}

/// The class of the one error that a call gave to the handler. MPICH 5.0 returns success after
/// that.
int raised(int result) {
  REQUIRE(handled.size() == 1);
  const int error = handled.back();
  handled.clear();
  REQUIRE(class_of(result) == error || (result == MPI_SUCCESS && error != MPI_ERR_OTHER));
  return error;
}

void bad_arguments() {
  MPI_Comm comm = with_handler(duplicate());
  add_up(comm);
  std::array<double, 8> data{};
  MPI_Datatype uncommitted = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_DOUBLE, &uncommitted);
  REQUIRE(raised(MPI_Bcast(data.data(), 1, MPI_DOUBLE, size_of(), comm)) == MPI_ERR_ROOT);
  REQUIRE(raised(MPI_Bcast(data.data(), -1, MPI_DOUBLE, 0, comm)) == MPI_ERR_COUNT);
  REQUIRE(raised(MPI_Bcast(data.data(), 1, MPI_DATATYPE_NULL, 0, comm)) == MPI_ERR_TYPE);
  REQUIRE(raised(MPI_Bcast(data.data(), 1, uncommitted, 0, comm)) == MPI_ERR_TYPE);
  for (MPI_Op op : {MPI_OP_NULL, MPI_BAND})
    REQUIRE(raised(MPI_Allreduce(MPI_IN_PLACE, data.data(), 1, MPI_DOUBLE, op, comm)) ==
            MPI_ERR_OP);
  MPI_Type_free(&uncommitted);
  add_up(comm);
  MPI_Comm_free(&comm);

  // Which of the two hears of a null communicator depends on MPI's version.
  for (MPI_Comm predefined : {MPI_COMM_WORLD, MPI_COMM_SELF}) with_handler(predefined);
  REQUIRE(raised(MPI_Bcast(data.data(), 1, MPI_DOUBLE, 0, MPI_COMM_NULL)) == MPI_ERR_COMM);
  MPI_Comm world = MPI_COMM_WORLD;
  if (rank_in() == 0) REQUIRE(raised(MPI_Comm_free(&world)) == MPI_ERR_COMM);
  add_up(MPI_COMM_WORLD);
  for (MPI_Comm predefined : {MPI_COMM_WORLD, MPI_COMM_SELF})
    MPI_Comm_set_errhandler(predefined, MPI_ERRORS_ARE_FATAL);
}

int disagree(MPI_Comm comm) {
  std::array<int, 2> data{};
  return MPI_Allreduce(MPI_IN_PLACE, data.data(), rank_in() == 0 ? 1 : 2, MPI_INT, MPI_SUM, comm);
}

void disagreements() {
  MPI_Comm comm = with_handler(duplicate());
  MPI_Comm_set_name(comm, "quarrel");
  REQUIRE(raised(disagree(comm)) == MPI_ERR_OTHER);
  MPI_Comm_free(&comm);

  // Only the root can see this one, and the others must not wait for it.
  comm = with_handler(duplicate());
  std::array<int, 16> data{};
  REQUIRE(raised(MPI_Scatter(data.data(), 2, MPI_INT, &data[15], 1, MPI_INT, 0, comm)) ==
          MPI_ERR_OTHER);
  MPI_Comm_free(&comm);
  add_up(MPI_COMM_WORLD);
}

void nonblocking_disagreement() {
  MPI_Comm comm = with_handler(duplicate());
  add_up(comm);
  std::array<int, 2> data{};
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, data.data(), 1 + rank_in(), MPI_INT, MPI_SUM, comm, &request);
  REQUIRE(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
  REQUIRE(std::exchange(handled, {}) == std::vector<int>{MPI_ERR_OTHER});
  MPI_Comm_free(&comm);
}

void throw_error(MPI_Comm* /*comm*/, int* code, ...) {
  throw std::runtime_error(std::to_string(*code));
}

/// Calls on a broken communicator fail at once, and their requests must still end.
void handler_throws() {
  MPI_Comm comm = with_handler(duplicate());
  add_up(comm);
  std::array<int, 2> data{};
  REQUIRE(raised(MPI_Allreduce(MPI_IN_PLACE, data.data(), 1 + rank_in(), MPI_INT, MPI_SUM, comm)) ==
          MPI_ERR_OTHER);
  with_handler(comm, throw_error);
  const std::array ones{1, 1};
  const std::array offsets{0, 1};
  for (const bool is_even : {false, true}) {
    MPI_Request request = MPI_REQUEST_NULL;
    try {
      is_even ? MPI_Ibcast(data.data(), 1, MPI_INT, 0, comm, &request)
              : MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_INT, data.data(), ones.data(), offsets.data(),
                                MPI_INT, comm, &request);
    } catch (const std::runtime_error&) {
      REQUIRE(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
      continue;
    }
    REQUIRE(false);
  }
  MPI_Comm_free(&comm);
}

/// Rank 0 sends one block from the host, and the others from its card.
void mixed_blocks() {
  MPI_Comm comm = with_handler(duplicate());
  add_up(comm);
  Memory first(Bytes(1), false);
  Memory others(Bytes(1), rank_in() == 0);
  std::vector<MPI_Datatype> sent_types(size_of());
  std::vector<int> offsets(size_of());
  for (int peer = 0; peer < size_of(); ++peer) {
    MPI_Aint address = 0;
    MPI_Get_address((peer == 0 ? first : others).data(), &address);
    MPI_Type_create_hindexed_block(1, 1, &address, MPI_BYTE, &sent_types[peer]);
    MPI_Type_commit(&sent_types[peer]);
    offsets[peer] = peer;
  }
  const std::vector<int> ones(size_of(), 1);
  const std::vector<int> zeros(size_of());
  const std::vector<MPI_Datatype> bytes(size_of(), MPI_BYTE);
  Bytes received(size_of());
  REQUIRE(raised(MPI_Alltoallw(MPI_BOTTOM, ones.data(), zeros.data(), sent_types.data(),
                               received.data(), ones.data(), offsets.data(), bytes.data(), comm)) ==
          MPI_ERR_OTHER);

  MPI_Request request = MPI_REQUEST_NULL;
  const int made = PERSISTENT(Alltoallw)(MPI_BOTTOM, ones.data(), zeros.data(), sent_types.data(),
                                         received.data(), ones.data(), offsets.data(), bytes.data(),
                                         comm, MPI_INFO_NULL, &request);
  if (rank_in() == 0) {
    REQUIRE(raised(made) == MPI_ERR_OTHER);
  } else {
    MPI_Start(&request);
    REQUIRE(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    REQUIRE(std::exchange(handled, {}) == std::vector<int>{MPI_ERR_OTHER});
    if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  }
  // Only the abort may end that wait, and not the free.
  PMPI_Barrier(MPI_COMM_WORLD);
  for (MPI_Datatype& type : sent_types) MPI_Type_free(&type);
  MPI_Comm_free(&comm);
}

/// After it has been loaded, a kept call's new buffer could be a card's.
void unusable_runtime() {
  MPI_Comm comm = with_handler(duplicate());
  auto* values = static_cast<int*>(
      mmap(nullptr, 2 * sizeof(int), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (int call = 0; call < 2; ++call)
    REQUIRE(MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
  PMPI_Barrier(MPI_COMM_WORLD);
  REQUIRE(dlopen("libamdhip64.so.6", RTLD_NOW) != nullptr);
  REQUIRE(raised(MPI_Allreduce(MPI_IN_PLACE, &values[1], 1, MPI_INT, MPI_SUM, comm)) ==
          MPI_ERR_OTHER);
  MPI_Comm_free(&comm);
}

/// For RISER_TIMEOUT. Rank 1 does not come until rank 0 has given up.
void absence() {
  MPI_Comm comm = with_handler(duplicate());
  add_up(comm);
  int value = 0;
  if (rank_in() == 0) REQUIRE(raised(MPI_Bcast(&value, 1, MPI_INT, 1, comm)) == MPI_ERR_OTHER);
  PMPI_Barrier(MPI_COMM_WORLD);
  MPI_Comm_free(&comm);
}

/// Rank 1 goes on to MPI_Finalize, which waits for rank 0.
void early_finalize() {
  add_up(with_handler(MPI_COMM_WORLD));
  int value = 0;
  if (rank_in() == 0)
    REQUIRE(raised(MPI_Bcast(&value, 1, MPI_INT, 1, MPI_COMM_WORLD)) == MPI_ERR_OTHER);
}

MPI_Comm to_be_freed = MPI_COMM_NULL;

void free_on_rank_0(MPI_Comm* comm, int* code, ...) {
  note_error(comm, code);
  if (rank_in() == 0) MPI_Comm_free(&to_be_freed);
}

/// Rank 0 has two open calls, of which the first fails amid `meet`. Its handler frees the
/// communicator, and must hear of neither the second nor what `meet` calls.
void free_amid(void (*meet)()) {
  MPI_Comm& comm = to_be_freed;
  comm = with_handler(duplicate(), free_on_rank_0);
  add_up(comm);
  std::array<int, 3> values{};
  std::vector<MPI_Request> requests(rank_in() == 0 ? 2 : 1);
  if (rank_in() == 1) MPI_Recv(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Iallreduce(MPI_IN_PLACE, values.data(), 1 + rank_in(), MPI_INT, MPI_SUM, comm,
                 requests.data());
  if (rank_in() == 0) {
    MPI_Iallreduce(MPI_IN_PLACE, &values[2], 1, MPI_INT, MPI_SUM, comm, &requests[1]);
    MPI_Request message = MPI_REQUEST_NULL;
    MPI_Isend(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &message);
    meet();
    MPI_Wait(&message, MPI_STATUS_IGNORE);
  }
  for (MPI_Request& request : requests)
    REQUIRE(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
  REQUIRE(std::exchange(handled, {}) == std::vector<int>{MPI_ERR_OTHER});
  if (rank_in() != 0) MPI_Comm_free(&comm);
  REQUIRE(comm == MPI_COMM_NULL);
}

/// A persistent call's fault leaves the other calls working, so only the free can end rank 1's.
void free_with_a_peer_waiting() {
  MPI_Comm& comm = to_be_freed;
  comm = with_handler(duplicate(), free_on_rank_0);
  add_up(comm);
  std::array<int, 2> values{};
  MPI_Request request = MPI_REQUEST_NULL;
  PERSISTENT(Allreduce)(MPI_IN_PLACE, values.data(), 1 + rank_in(), MPI_INT, MPI_SUM, comm,
                        MPI_INFO_NULL, &request);
  MPI_Start(&request);
  REQUIRE(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
  REQUIRE(std::exchange(handled, {}) == std::vector<int>{MPI_ERR_OTHER});
  if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  if (rank_in() != 0) REQUIRE(raised(MPI_Barrier(comm)) == MPI_ERR_OTHER);
  PMPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() != 0) MPI_Comm_free(&comm);
}

void handler_frees_the_communicator() {
  free_amid([] { REQUIRE(MPI_Barrier(to_be_freed) == MPI_ERR_OTHER); });
  free_amid([] {
    for (; to_be_freed != MPI_COMM_NULL; usleep(1000))
      MPI_Bcast(nullptr, 0, MPI_INT, 0, to_be_freed);
  });
  free_amid([] {});
  free_with_a_peer_waiting();
  MPI_Comm other = duplicate();
  add_up(other);
  MPI_Comm_free(&other);
}

void free_and_exit(MPI_Comm*, int*, ...) {
  MPI_Comm_free(&to_be_freed);
  MPI_Finalize();
  std::_Exit(EXIT_SUCCESS);
}

/// MPI's own error leaves the served calls working, so rank 1 waits until rank 0 has left.
void handler_ends_the_program() {
  to_be_freed = with_handler(duplicate(), rank_in() == 0 ? free_and_exit : note_error);
  add_up(to_be_freed);
  int value = 0;
  const int root = rank_in() == 0 ? size_of() : 0;
  REQUIRE(raised(MPI_Bcast(&value, 1, MPI_INT, root, to_be_freed)) == MPI_ERR_OTHER);
}

}  // namespace

Scenarios error_scenarios() {
  return {{"absence", absence},
          {"bad_arguments", bad_arguments},
          {"disagreements", disagreements},
          {"early_finalize", early_finalize},
          {"fatal", [] { disagree(MPI_COMM_WORLD); }},
          {"handler_ends_the_program", handler_ends_the_program},
          {"handler_frees_the_communicator", handler_frees_the_communicator},
          {"handler_throws", handler_throws},
          {"mixed_blocks", mixed_blocks},
          {"nonblocking_disagreement", nonblocking_disagreement},
          {"unusable_runtime", unusable_runtime}};
}

}  // namespace riser::test
