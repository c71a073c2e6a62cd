// Scenarios that hang unless MPI's work moves during Riser's calls, and Riser's during MPI's.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "any_call.hpp"

namespace riser::test {
namespace {

/// Rank 1 cannot reach the collective until rank 0, which waits in it, has moved a message.
void progress() {
  constexpr int kCount = 1 << 20;
  const int rank = rank_in();
  std::vector<int> message(kCount, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  // An unmatched message, which a probe would find instead of making progress.
  int stray = 0;
  if (rank == 1) MPI_Send(&stray, 1, MPI_INT, 0, 9, MPI_COMM_WORLD);
  for (const int sender : {1, 0}) {
    add_up(MPI_COMM_WORLD);
    if (rank == 0 && sender == 1)
      MPI_Irecv(message.data(), kCount, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 0 && sender == 0)
      MPI_Isend(message.data(), kCount, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) {
      usleep(50'000);
      if (sender == 1) {
        MPI_Ssend(message.data(), kCount, MPI_INT, 0, 0, MPI_COMM_WORLD);
      } else {
        message.assign(kCount, -1);
        MPI_Recv(message.data(), kCount, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      }
    }
    add_up(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    REQUIRE(rank > 1 || message == std::vector(kCount, 1));
  }

  // Now nobody waits for long, and rank 0 makes no other call until the message is through.
  if (rank == 0) MPI_Irecv(message.data(), 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 1) MPI_Issend(message.data(), 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
  for (int sent = 0; sent == 0;) {
    if (rank == 1) MPI_Test(&request, &sent, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &sent, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (rank == 0) MPI_Recv(&stray, 1, MPI_INT, 1, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/// Rank 0 comes late to each call, which so ends at once. Its waits then make no progress.
void progress_amid_requests() {
  for (const Form form : {Form::nonblocking, Form::persistent}) {
    int sent = 0;
    const AnyCall call{
        Function::allreduce, {MPI_IN_PLACE, 1, MPI_INT}, {&sent, 1, MPI_INT}, MPI_MAX, 0,
        MPI_COMM_WORLD};
    MPI_Request request = form == Form::persistent ? call.make(form) : MPI_REQUEST_NULL;
    MPI_Request message = MPI_REQUEST_NULL;
    if (rank_in() == 0) MPI_Irecv(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &message);
    for (int round = 0; sent == 0; ++round) {
      REQUIRE(round < 5000);
      if (rank_in() == 0) usleep(100);
      if (rank_in() == 1 && round == 3)
        MPI_Issend(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &message);
      if (rank_in() == 1 && round > 3) MPI_Test(&message, &sent, MPI_STATUS_IGNORE);
      if (form == Form::persistent) {
        MPI_Start(&request);
      } else {
        request = call.make(form);
      }
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&message, MPI_STATUS_IGNORE);
    if (form == Form::persistent) MPI_Request_free(&request);
  }
}

void tell(int peer) { MPI_Ssend(nullptr, 0, MPI_INT, peer, 5, MPI_COMM_WORLD); }
void hear(int peer) { MPI_Recv(nullptr, 0, MPI_INT, peer, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

long sleeps_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

/// No doorbell announces MPI's messages, so a rank that slept in its call would delay each one.
void waiting_rank_answers() {
  constexpr int kMessages = 300;
  std::vector<MPI_Request> requests(kMessages, MPI_REQUEST_NULL);
  for (MPI_Request& request : requests) {
    if (rank_in() == 0) MPI_Irecv(nullptr, 0, MPI_INT, 1, 5, MPI_COMM_WORLD, &request);
    if (rank_in() == 1) tell(0);
  }
  const long before = sleeps_of_this_thread();
  add_up(MPI_COMM_WORLD);
  REQUIRE(sleeps_of_this_thread() - before < kMessages / 10);
  MPI_Waitall(kMessages, requests.data(), MPI_STATUSES_IGNORE);
}

/// Each has rank 0 only send, from one buffer that it reuses.
void make_one_way_calls(MPI_Comm comm) {
  const int ranks = size_of(comm);
  const std::vector<int> ones(ranks, 1);
  std::vector<int> offsets(ranks);
  std::iota(offsets.begin(), offsets.end(), 0);
  std::vector<int> all(ranks);
  for (int call = 0; call < 240; ++call) {
    const bool is_first = rank_in(comm) == 0;
    int own = is_first && call % 6 != 1 ? call : 0;
    std::ranges::fill(all, is_first ? call : -1);
    MPI_Request request = MPI_REQUEST_NULL;
    if (call % 12 == 0) MPI_Bcast(&own, 1, MPI_INT, 0, comm);
    if (call % 12 == 6) MPI_Ibcast(&own, 1, MPI_INT, 0, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (call % 6 == 1) MPI_Scatter(all.data(), 1, MPI_INT, &own, 1, MPI_INT, 0, comm);
    if (call % 6 == 2)
      MPI_Scatterv(all.data(), ones.data(), offsets.data(), MPI_INT, &own, 1, MPI_INT, 0, comm);
    if (call % 6 == 3) MPI_Gather(&own, 1, MPI_INT, all.data(), 1, MPI_INT, 1, comm);
    if (call % 6 == 4) MPI_Reduce(&own, all.data(), 1, MPI_INT, MPI_SUM, 1, comm);
    if (call % 6 == 5) MPI_Reduce(&own, all.data(), 1, MPI_INT, MPI_BOR, 1, comm);
    REQUIRE(call % 6 < 3 ? own == call : rank_in(comm) > 1 || all.front() == call);
  }
}

/// Rank 1 joins only when rank 0 has made all its calls, and freed the communicator.
void root_runs_ahead() {
  MPI_Comm comm = duplicate();
  add_up(comm);
  if (rank_in() == 1) hear(0);
  make_one_way_calls(comm);
  MPI_Comm_free(&comm);
  if (rank_in() == 0) tell(1);
}

/// The same with nonblocking calls alone, each of which it waits for.
void root_runs_ahead_without_blocking() {
  if (rank_in() == 1) hear(0);
  for (int call = 0; call < 100; ++call) {
    int value = rank_in() == 0 ? call : -1;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    REQUIRE(value == call);
  }
  if (rank_in() == 0) tell(1);
}

/// The same, but rank 0 then calls MPI no more until rank 1 has got everything.
void root_runs_ahead_and_computes() {
  MPI_Win window = MPI_WIN_NULL;
  int* is_done = nullptr;
  MPI_Aint bytes = rank_in() == 0 ? sizeof *is_done : 0;
  int unit = 1;
  MPI_Win_allocate_shared(bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&is_done),
                          &window);
  MPI_Win_shared_query(window, 0, &bytes, &unit, static_cast<void*>(&is_done));
  if (rank_in() == 0) *is_done = 0;
  if (rank_in() == 1) hear(0);
  make_one_way_calls(MPI_COMM_WORLD);
  if (rank_in() == 0) tell(1);
  if (rank_in() == 1) std::atomic_ref(*is_done).store(1);
  while (std::atomic_ref(*is_done) == 0) usleep(1000);
  MPI_Win_free(&window);
}

/// The same, but rank 0 goes straight on to MPI_Finalize.
void root_runs_ahead_and_ends() {
  if (rank_in() == 1) {
    hear(0);
    usleep(20'000);
  }
  make_one_way_calls(MPI_COMM_WORLD);
  if (rank_in() == 0) tell(1);
}

/// Rank 0 waits in MPI_Recv for what rank 1 sends after their collective, which is many chunks
/// long.
void open_call_moves_during_a_receive() {
  std::vector<int> values(1 << 18, 1 << rank_in());
  for (MPI_Op op : {MPI_MAX, MPI_BOR}) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank_in() == 1) hear(0);
    MPI_Iallreduce(MPI_IN_PLACE, values.data(), 1 << 18, MPI_INT, op, MPI_COMM_WORLD, &request);
    if (rank_in() == 0) {
      tell(1);
      hear(1);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank_in() == 1) tell(0);
    REQUIRE(values.back() == (op == MPI_MAX ? 1 << (size_of() - 1) : (1 << size_of()) - 1));
    values.assign(values.size(), 1 << rank_in());
  }
}

/// Each rank starts them in its own order, before or after a blocking call. Rank 0 starts them all,
/// while the others wait for each in turn.
void persistent_calls_in_any_order() {
  constexpr int kCalls = 5;
  std::array<int, kCalls> values{};
  std::array<MPI_Request, kCalls> requests{};
  std::array<int, kCalls> order{};
  MPI_Comm comm = duplicate();
  for (int call = 0; call < kCalls; ++call) {
    order[call] = call;
    requests[call] = AnyCall{Function::allreduce,
                             {MPI_IN_PLACE, 1, MPI_INT},
                             {&values[call], 1, MPI_INT},
                             MPI_SUM,
                             0,
                             comm}
                         .make(Form::persistent);
  }
  for (int round = 0; round < 20; ++round) {
    std::ranges::shuffle(order, std::mt19937(2 * round + std::min(rank_in(), 1)));
    for (int call = 0; call < kCalls; ++call) values[call] = round + 100 * call;
    if (rank_in() != 0) add_up(comm);
    for (const int call : order) {
      MPI_Startall(1, &requests[call]);
      if (rank_in() != 0) MPI_Wait(&requests[call], MPI_STATUS_IGNORE);
    }
    if (rank_in() == 0) add_up(comm);
    MPI_Waitall(kCalls, requests.data(), MPI_STATUSES_IGNORE);
    for (int call = 0; call < kCalls; ++call)
      REQUIRE(values[call] == size_of() * (round + 100 * call));
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
  MPI_Comm_free(&comm);
}

/// Any thread's call of MPI may advance any other's open calls.
void threads_leave_calls_open() {
  std::vector<std::jthread> threads;
  for (const MPI_Comm comm :
       {duplicate(), duplicate(), duplicate()}) {  // NOLINT(misc-misplaced-const)
    threads.emplace_back([comm] {
      for (int round = 0; round < 30; ++round) {
        std::array values{round, 1 << rank_in()};
        std::array<MPI_Request, 2> requests{};
        MPI_Iallreduce(MPI_IN_PLACE, values.data(), 1, MPI_INT, MPI_SUM, comm, requests.data());
        MPI_Iallreduce(MPI_IN_PLACE, &values[1], 1, MPI_INT, MPI_BOR, comm, &requests[1]);
        if (round % 2 == 0) add_up(comm, round);
        MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
        REQUIRE((values == std::array{round * size_of(), (1 << size_of()) - 1}));
      }
    });
  }
}

}  // namespace

Scenarios progress_scenarios() {
  return {{"progress", progress},
          {"progress_amid_requests", progress_amid_requests},
          {"root_runs_ahead_without_blocking", root_runs_ahead_without_blocking},
          {"waiting_rank_answers", waiting_rank_answers},
          {"root_runs_ahead", root_runs_ahead},
          {"root_runs_ahead_and_computes", root_runs_ahead_and_computes},
          {"root_runs_ahead_and_ends", root_runs_ahead_and_ends},
          {"open_call_moves_during_a_receive", open_call_moves_during_a_receive},
          {"persistent_calls_in_any_order", persistent_calls_in_any_order},
          {"threads_leave_calls_open", threads_leave_calls_open}};
}

}  // namespace riser::test
