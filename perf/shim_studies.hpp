// Comparisons that only the MPI shim has: each makes the same calls through PMPI and through MPI.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "perf/bare_exchange.hpp"
#include "perf/turns.hpp"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION == 4
#include <mpi-ext.h>
#define MPI_Allreduce_init MPIX_Allreduce_init
#define PMPI_Allreduce_init PMPIX_Allreduce_init
#define MPI_Bcast_init MPIX_Bcast_init
#define PMPI_Bcast_init PMPIX_Bcast_init
#endif

namespace riser::perf {

/// Microseconds to make a communicator, add up one float so many times, and free it.
inline double time_life(int calls, decltype(MPI_Allreduce)& all_reduce,
                        decltype(MPI_Comm_free)& release) {
  std::vector<double> times(kTurns);
  for (double& time_us : times) {
    PMPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    float value = 0;
    for (int call = 0; call < calls; ++call)
      all_reduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, comm);
    release(&comm);
    time_us = (MPI_Wtime() - start) * 1e6;
  }
  return median(times);
}

inline void compare_lives(const World& world) {
  world.print("# a communicator's whole life\n%10s %12s %12s\n", "calls", "MPI (us)", "Riser (us)");
  for (const int calls : {1, 100, 1000, 2000, 50'000}) {
    const double theirs = time_life(calls, PMPI_Allreduce, PMPI_Comm_free);
    const double ours = time_life(calls, MPI_Allreduce, MPI_Comm_free);
    world.print("%10d %12.1f %12.1f\n", calls, theirs, ours);
  }
}

#define EITHER(name) (shim ? MPI_##name : PMPI_##name)

/// What differs from one call to the next.
enum class Change : std::uint8_t { nothing, buffers, counts };

/// One of each kind of call, at one size. The bare prototype makes the even collective of floats
/// that moves the same bytes, where it has one.
class OtherCalls {
 public:
  OtherCalls(const World& world, Turns& turns, int count, Change change)
      : world_(world), turns_(turns), least_count_(count), change_(change) {
    set_count(count);
  }

  void compare_blocking() {
    using enum Collective;
    if (least_count_ == 2)
      compare("barrier", all_reduce, [&](bool shim) { EITHER(Barrier)(comm_); });
    compare("allreduce", all_reduce,
            [&](bool shim) { EITHER(Allreduce)(from_, to_, count_, MPI_INT, MPI_SUM, comm_); });
    compare("bcast", broadcast, [&](bool shim) { EITHER(Bcast)(to_, count_, MPI_INT, 0, comm_); });
    compare("gatherv", gather, [&](bool shim) {
      EITHER(Gatherv)(from_, count_, MPI_INT, to_, counts_.data(), offsets_.data(), MPI_INT, 0,
                      comm_);
    });
    compare("allgatherv", all_gather, [&](bool shim) {
      EITHER(Allgatherv)(from_, count_, MPI_INT, to_, counts_.data(), offsets_.data(), MPI_INT,
                         comm_);
    });
    compare("alltoallv", all_to_all, [&](bool shim) {
      EITHER(Alltoallv)(from_, counts_.data(), offsets_.data(), MPI_INT, to_, counts_.data(),
                        offsets_.data(), MPI_INT, comm_);
    });
    compare("bor", all_reduce,
            [&](bool shim) { EITHER(Allreduce)(from_, to_, count_, MPI_INT, MPI_BOR, comm_); });
    compare("maxloc", all_reduce, [&](bool shim) {
      EITHER(Allreduce)(from_, to_, std::max(least_count_ / 4, 1) + count_ - least_count_,
                        MPI_DOUBLE_INT, MPI_MAXLOC, comm_);
    });
    compare("maxloc-2int", all_reduce, [&](bool shim) {
      EITHER(Allreduce)(from_, to_, count_ - least_count_ / 2, MPI_2INT, MPI_MAXLOC, comm_);
    });
    compare("scan", reduce,
            [&](bool shim) { EITHER(Scan)(from_, to_, count_, MPI_INT, MPI_SUM, comm_); });
  }

  void compare_with_requests() {
    using enum Collective;
    compare("iallreduce", all_reduce, [&](bool shim) {
      MPI_Request request = MPI_REQUEST_NULL;
      EITHER(Iallreduce)(from_, to_, count_, MPI_INT, MPI_SUM, comm_, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
    compare("ibcast", broadcast, [&](bool shim) {
      MPI_Request request = MPI_REQUEST_NULL;
      EITHER(Ibcast)(to_, count_, MPI_INT, 0, comm_, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
    if (change_ != Change::nothing) return;
    compare_persistent("allreduce-init", all_reduce, [&](bool shim, MPI_Request* request) {
      EITHER(Allreduce_init)(from_, to_, count_, MPI_INT, MPI_SUM, comm_, MPI_INFO_NULL, request);
    });
    compare_persistent("bcast-init", broadcast, [&](bool shim, MPI_Request* request) {
      EITHER(Bcast_init)(to_, count_, MPI_INT, 0, comm_, MPI_INFO_NULL, request);
    });
  }

  /// Calls with the program's own handles.
  void compare_own_handles() {
    using enum Collective;
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(count_, MPI_INT, &type);
    MPI_Type_commit(&type);
    compare("bcast-derived", broadcast, [&](bool shim) { EITHER(Bcast)(to_, 1, type, 0, comm_); });
    compare("ibcast-derived", broadcast, [&](bool shim) {
      MPI_Request request = MPI_REQUEST_NULL;
      EITHER(Ibcast)(to_, 1, type, 0, comm_, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
    MPI_Type_free(&type);

    MPI_Op op = MPI_OP_NULL;
    MPI_Op_create([](void* from, void* to, int* count,
                     MPI_Datatype*) { PMPI_Reduce_local(from, to, *count, MPI_INT, MPI_SUM); },
                  1, &op);
    compare("own-op", all_reduce,
            [&](bool shim) { EITHER(Allreduce)(from_, to_, count_, MPI_INT, op, comm_); });
    MPI_Op_free(&op);
  }

  /// Uneven calls that the shim cannot keep, since their offsets or counts do not repeat in time.
  void compare_unrepeated() {
    using enum Collective;
    int shift = 0;
    std::vector<int> offsets = offsets_;
    const auto next_offsets = [&](int unit = 1) {
      shift = (shift + 1) % kMostShift;
      for (int rank = 0; rank < world_.size; ++rank)
        offsets[rank] = (offsets_[rank] + shift) * unit;
      return offsets.data();
    };
    compare("gatherv-new", gather, [&](bool shim) {
      EITHER(Gatherv)(from_, count_, MPI_INT, to_, counts_.data(), next_offsets(), MPI_INT, 0,
                      comm_);
    });
    compare("allgatherv-new", all_gather, [&](bool shim) {
      EITHER(Allgatherv)(from_, count_, MPI_INT, to_, counts_.data(), next_offsets(), MPI_INT,
                         comm_);
    });
    compare("iallgatherv-new", all_gather, [&](bool shim) {
      MPI_Request request = MPI_REQUEST_NULL;
      EITHER(Iallgatherv)(from_, count_, MPI_INT, to_, counts_.data(), next_offsets(), MPI_INT,
                          comm_, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
    compare("in-place-new", all_to_all, [&](bool shim) {
      EITHER(Alltoallv)(MPI_IN_PLACE, nullptr, nullptr, MPI_INT, to_, counts_.data(),
                        next_offsets(), MPI_INT, comm_);
    });
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
    MPI_Type_commit(&type);
    compare("gapped-new", all_gather, [&](bool shim) {
      EITHER(Allgatherv)(from_, count_, type, to_, counts_.data(), next_offsets(), type, comm_);
    });
    const std::vector types(world_.size, type);
    compare("alltoallw", all_to_all, [&](bool shim) {
      const int* bytes = next_offsets(2 * sizeof(int));
      EITHER(Alltoallw)(from_, counts_.data(), bytes, types.data(), to_, counts_.data(), bytes,
                        types.data(), comm_);
    });
    MPI_Type_free(&type);
    std::vector<int> counts = counts_;
    compare("shares-new", reduce_scatter, [&](bool shim) {
      constexpr int kCounts = 32;
      shift = (shift + 1) % kMostShift;
      counts[0] = count_ + shift % kCounts;
      counts[1 % world_.size] = count_ + shift / kCounts % kCounts;
      EITHER(Reduce_scatter)(from_, to_, counts.data(), MPI_INT, MPI_SUM, comm_);
    });
  }

 private:
  /// More than the calls that the shim keeps.
  static constexpr int kMostShift = 4096;
  static constexpr std::size_t kVariants = 16;
  static constexpr std::size_t kFloatsInLine = 16;

  void set_count(int count) {
    count_ = count;
    for (int rank = 0; rank < world_.size; ++rank) {
      counts_[rank] = count;
      offsets_[rank] = rank * count;
    }
  }

  double time(std::size_t calls, const auto& call) {
    if (change_ == Change::nothing) return time_on_slowest(calls, call);
    std::size_t number = 0;
    return time_on_slowest(calls, [&] {
      const std::size_t variant = number++ % kVariants;
      from_ = &input_[variant * kFloatsInLine];
      to_ = &output_[variant * kFloatsInLine];
      if (change_ == Change::counts) set_count(least_count_ + static_cast<int>(variant));
      call();
    });
  }

  void compare(const char* name, Collective alike, const auto& call) {
    const std::size_t bytes = least_count_ * sizeof(int);
    const std::size_t calls = calls_for(4 * bytes);
    std::optional<BareExchange> bare;
    if (turns_.has_two_cores() && BareExchange::serves(alike)) bare.emplace(world_.rank);
    turns_.compare(name, bytes, [&] {
      Times times{time(calls, [&] { call(false); }), time(calls, [&] { call(true); })};
      if (bare) times.bare = time(calls, [&] { bare->run(alike, from_, to_, count_); });
      return times;
    });
  }

  void compare_persistent(const char* name, Collective alike, const auto& make) {
    std::array<MPI_Request, 2> requests{};
    for (const bool shim : {false, true}) make(shim, &requests[shim ? 1 : 0]);
    compare(name, alike, [&](bool shim) {
      EITHER(Start)(&requests[shim ? 1 : 0]);
      MPI_Wait(&requests[shim ? 1 : 0], MPI_STATUS_IGNORE);
    });
    for (MPI_Request& request : requests) MPI_Request_free(&request);
  }

  const World& world_;
  Turns& turns_;
  int least_count_;
  Change change_;
  int count_ = 0;
  MPI_Comm comm_ = MPI_COMM_WORLD;
  // MPI takes these for ints and pairs, which changes no time.
  std::vector<float> input_ =
      std::vector<float>(2 * ((least_count_ + kVariants) * world_.size + kMostShift), 1);
  std::vector<float> output_ = std::vector<float>(input_.size());
  const float* from_ = input_.data();
  float* to_ = output_.data();
  std::vector<int> counts_ = std::vector<int>(world_.size);
  std::vector<int> offsets_ = counts_;
};

template <Change Changed>
void compare_other_calls(const World& world) {
  Turns turns(world);
  constexpr std::array kTitles{"other calls", "calls whose buffers change",
                               "calls whose counts change too"};
  world.print("# %s\n", kTitles[static_cast<int>(Changed)]);
  turns.print_header("call");
  for (const int count : {2, 256, 4 << 10, 1 << 20}) {
    OtherCalls calls(world, turns, count, Changed);
    calls.compare_blocking();
    calls.compare_with_requests();
    if (Changed != Change::nothing) continue;
    calls.compare_own_handles();
    calls.compare_unrepeated();
  }
}

/// Rank 1's synchronous sends, to a rank that waits in a barrier meanwhile.
inline void compare_progress(const World& world) {
  constexpr int kMessages = 2000;
  Turns turns(world);
  world.print("# %s\n", "a send to a waiting rank");
  turns.print_header("call");
  const auto time = [&](bool shim) {
    std::vector<MPI_Request> requests(kMessages, MPI_REQUEST_NULL);
    for (MPI_Request& request : requests) {
      if (world.rank == 0) MPI_Irecv(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    }
    const double time_us = time_on_slowest(1, [&] {
      for (int sent = 0; world.rank == 1 && sent < kMessages; ++sent)
        MPI_Ssend(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
      EITHER(Barrier)(MPI_COMM_WORLD);
    });
    MPI_Waitall(kMessages, requests.data(), MPI_STATUSES_IGNORE);
    return time_us / kMessages;
  };
  turns.compare("ssend", 0, [&] { return Times{time(false), time(true)}; });
}

#undef EITHER

}  // namespace riser::perf
