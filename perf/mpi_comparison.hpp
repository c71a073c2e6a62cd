// One collective at one size, made through the MPI library or through Riser, and checked.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectives/shape.hpp"
#include "rccl/rccl.h"

namespace riser::perf {

inline constexpr std::array<std::size_t, 6> kSizes{8,         1 << 10, 16 << 10,
                                                   256 << 10, 4 << 20, 64 << 20};
inline constexpr int kTurns = 15;

[[noreturn]] inline void give_up(const std::string& complaint) {
  static_cast<void>(std::fprintf(stderr, "compare-mpi: %s\n", complaint.c_str()));
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::abort();
}

inline void check(ncclResult_t result) {
  if (result != ncclSuccess) give_up(ncclGetLastError(nullptr));
}

struct World {
  int rank = 0;
  int size = 0;
  ncclComm_t comm = nullptr;  ///< Null under the shim.
  std::optional<bool> near;   ///< Whether to seek cores that share a cache, or that do not.

  template <class... Values>
  void print(const char* format, Values... values) const {
    if (rank == 0) std::printf(format, values...);
  }
};

inline ncclComm_t join(const World& world) {
  ncclUniqueId id;
  if (world.rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t comm = nullptr;
  check(ncclCommInitRank(&comm, world.size, id, world.rank));
  return comm;
}

inline double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// How many calls make a turn.
inline std::size_t calls_for(std::size_t bytes) {
  return std::clamp<std::size_t>((std::size_t{64} << 20) / bytes, 2, 20'000);
}

/// Microseconds for one call.
double time_on_slowest(std::size_t calls, const auto& call) {
  PMPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (std::size_t done = 0; done < calls; ++done) call();
  double time_us = (MPI_Wtime() - start) * 1e6 / static_cast<double>(calls);
  PMPI_Allreduce(MPI_IN_PLACE, &time_us, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time_us;
}

enum class Buffers : std::uint8_t { ordinary, in_place, registered };
enum class Side : std::uint8_t { library, shim, nccl, bare };

struct Event {
  const char* name;
  Collective collective;
  Buffers buffers = Buffers::ordinary;
};

/// Both sides use the same buffers. The root is rank 0.
class Comparison {
 public:
  Comparison(const Event& event, std::size_t block_bytes, const World& world)
      : event_(event),
        world_(world),
        shape_(shape_of(event.collective)),
        count_(static_cast<int>(block_bytes / sizeof(float))),
        calls_(calls_for(block_bytes)),
        output_(allocate(shape_.output_blocks(world.size, world.rank == 0))),
        input_(is_in_place() ? output_ : allocate(shape_.input_blocks(world.size, true))) {}
  Comparison(const Comparison&) = delete;
  Comparison& operator=(const Comparison&) = delete;

  ~Comparison() {
    for (const auto& [memory, window] : windows_) {
      check(ncclCommWindowDeregister(world_.comm, window));
      check(ncclMemFree(memory));
    }
  }

  using Bare = std::function<void(const float* input, float* output, std::size_t count)>;
  /// For Side::bare.
  void use(Bare bare) { bare_ = std::move(bare); }

  /// Microseconds for one call on the slowest rank.
  double turn(Side side) {
    fill();
    call(side);
    verify();
    const double time_us = time_on_slowest(calls_, [&] { call(side); });
    if (event_.buffers != Buffers::in_place) verify();
    return time_us;
  }

 private:
  static float value(std::size_t index, int weight) {
    return static_cast<float>(index % 251 * weight);
  }

  /// MPI's broadcast has only one buffer.
  [[nodiscard]] bool is_in_place() const {
    return event_.buffers == Buffers::in_place || event_.collective == Collective::broadcast;
  }

  std::span<float> allocate(int blocks) {
    const std::size_t count = std::size_t{1} * blocks * count_;
    if (event_.buffers != Buffers::registered) return ordinary_.emplace_back(count);
    if (world_.comm == nullptr) give_up("registered buffers need the NCCL API, and not the shim");
    auto& [memory, window] = windows_.emplace_back();
    check(ncclMemAlloc(&memory, count * sizeof(float)));
    check(ncclCommWindowRegister(world_.comm, memory, count * sizeof(float), &window,
                                 NCCL_WIN_COLL_SYMMETRIC));
    return {static_cast<float*>(memory), count};
  }

  void fill() {
    std::ranges::fill(output_, -1.0F);
    for (std::size_t i = 0; i < input_.size(); ++i) input_[i] = value(i, world_.rank + 1);
  }

  void verify() const {
    const std::size_t first = shape_.splits_input() ? std::size_t{1} * world_.rank * count_ : 0;
    for (int block = 0; std::size_t{1} * block * count_ < output_.size(); ++block) {
      const int weight = shape_.reduces ? world_.size * (world_.size + 1) / 2 : block + 1;
      const auto results = output_.subspan(std::size_t{1} * block * count_, count_);
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (results[i] != value(first + i, weight)) give_up("a result is wrong");
      }
    }
  }

  void call(Side side) const {
    if (side == Side::bare) return bare_(input_.data(), output_.data(), count_);
    if (side == Side::nccl) return check(call_nccl(input_.data(), output_.data()));
    call_mpi(side == Side::shim, is_in_place() ? MPI_IN_PLACE : input_.data(), output_.data());
  }

  ncclResult_t call_nccl(const void* from, void* to) const {
    switch (event_.collective) {
      case Collective::broadcast:
        return ncclBroadcast(from, to, count_, ncclFloat, 0, world_.comm, nullptr);
      case Collective::gather:
        return ncclGather(from, to, count_, ncclFloat, 0, world_.comm, nullptr);
      case Collective::scatter:
        return ncclScatter(from, to, count_, ncclFloat, 0, world_.comm, nullptr);
      case Collective::reduce:
        return ncclReduce(from, to, count_, ncclFloat, ncclSum, 0, world_.comm, nullptr);
      case Collective::all_gather:
        return ncclAllGather(from, to, count_, ncclFloat, world_.comm, nullptr);
      case Collective::reduce_scatter:
        return ncclReduceScatter(from, to, count_, ncclFloat, ncclSum, world_.comm, nullptr);
      case Collective::all_to_all:
        return ncclAllToAll(from, to, count_, ncclFloat, world_.comm, nullptr);
      default:
        return ncclAllReduce(from, to, count_, ncclFloat, ncclSum, world_.comm, nullptr);
    }
  }

  int call_mpi(bool shim, const void* from, void* to) const {
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Datatype type = MPI_FLOAT;
    switch (event_.collective) {
      case Collective::broadcast:
        return (shim ? MPI_Bcast : PMPI_Bcast)(to, count_, type, 0, comm);
      case Collective::gather:
        return (shim ? MPI_Gather : PMPI_Gather)(from, count_, type, to, count_, type, 0, comm);
      case Collective::scatter:
        return (shim ? MPI_Scatter : PMPI_Scatter)(from, count_, type, to, count_, type, 0, comm);
      case Collective::reduce:
        return (shim ? MPI_Reduce : PMPI_Reduce)(from, to, count_, type, MPI_SUM, 0, comm);
      case Collective::all_gather:
        return (shim ? MPI_Allgather : PMPI_Allgather)(from, count_, type, to, count_, type, comm);
      case Collective::reduce_scatter:
        return (shim ? MPI_Reduce_scatter_block : PMPI_Reduce_scatter_block)(from, to, count_, type,
                                                                             MPI_SUM, comm);
      case Collective::all_to_all:
        return (shim ? MPI_Alltoall : PMPI_Alltoall)(from, count_, type, to, count_, type, comm);
      default:
        return (shim ? MPI_Allreduce : PMPI_Allreduce)(from, to, count_, type, MPI_SUM, comm);
    }
  }

  Event event_;
  World world_;
  Bare bare_;
  Shape shape_;
  int count_;
  std::size_t calls_;
  std::vector<std::vector<float>> ordinary_;
  std::vector<std::pair<void*, ncclWindow_t>> windows_;
  std::span<float> output_;
  std::span<float> input_;
};

}  // namespace riser::perf
