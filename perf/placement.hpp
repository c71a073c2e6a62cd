// Whether the cores of ranks 0 and 1 share a cache. A hypervisor may change that at any moment.
#pragma once

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace riser::perf {

/// Memory that the ranks of one node share. It starts as zeros.
class SharedBytes {
 public:
  explicit SharedBytes(std::size_t bytes) {
    constexpr std::size_t kPage = 4096;
    int rank = 0;
    int unit = 1;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    auto size = static_cast<MPI_Aint>(rank == 0 ? bytes + kPage : 0);
    MPI_Win_allocate_shared(size, unit, MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&data_),
                            &window_);
    MPI_Win_shared_query(window_, 0, &size, &unit, static_cast<void*>(&data_));
    data_ += -reinterpret_cast<std::uintptr_t>(data_) % kPage;
    if (rank == 0) std::fill_n(data_, bytes, std::byte{});
    PMPI_Barrier(MPI_COMM_WORLD);
  }
  SharedBytes(const SharedBytes&) = delete;
  SharedBytes& operator=(const SharedBytes&) = delete;
  ~SharedBytes() { MPI_Win_free(&window_); }

  [[nodiscard]] std::byte* at(std::size_t offset) const { return data_ + offset; }
  [[nodiscard]] std::atomic_ref<std::uint64_t> word(std::size_t offset) const {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(at(offset)));
  }

 private:
  MPI_Win window_ = MPI_WIN_NULL;
  std::byte* data_ = nullptr;
};

/// For two ranks, each on a core of its own.
class PlacementProbe {
 public:
  explicit PlacementProbe(int rank) : rank_(rank) {}

  /// Collective. By the time that a cache line takes there and back: on an EPYC, up to 160 ns
  /// within a die, and about 500 ns between two.
  bool shares_a_cache() {
    constexpr int kTrips = 500;
    constexpr double kLongestSeconds = 250e-9;
    PMPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int trip = 0; trip < kTrips; ++trip, count_ += 2) {
      while (memory_.word(0) != count_ + rank_) continue;
      memory_.word(0).store(count_ + rank_ + 1, std::memory_order_release);
    }
    int is_near = MPI_Wtime() - start < kTrips * kLongestSeconds ? 1 : 0;
    PMPI_Bcast(&is_near, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return is_near != 0;
  }

  /// Collective. A hypervisor places a core anew when it wakes, so the ranks nap until they are as
  /// wanted. It gives up for good after some seconds in all.
  void seek(bool near) {
    for (; naps_left_ > 0 && shares_a_cache() != near; --naps_left_)
      usleep(naps_left_ % 2 == rank_ ? 3000 : 100);
  }

 private:
  int rank_;
  int naps_left_ = 2000;
  SharedBytes memory_{sizeof(std::uint64_t)};
  std::uint64_t count_ = 0;
};

}  // namespace riser::perf
