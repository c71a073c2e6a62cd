// What the scenarios share. They form a plain MPI program, which mpi_test.py runs under the shim.
// Their own bookkeeping goes through PMPI, so that the shim's report counts only what they test.
#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#define REQUIRE(condition) ::riser::test::require(condition, #condition, __FILE__, __LINE__)

namespace riser::test {

using Bytes = std::vector<unsigned char>;

inline int rank_in(MPI_Comm comm = MPI_COMM_WORLD) {
  int rank = 0;
  PMPI_Comm_rank(comm, &rank);
  return rank;
}

inline int size_of(MPI_Comm comm = MPI_COMM_WORLD) {
  int size = 0;
  PMPI_Comm_size(comm, &size);
  return size;
}

inline void require(bool holds, const std::string& what, const char* file, int line) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "FAILED on rank %d at %s:%d: %s\n", rank_in(), file, line,
                                 what.c_str()));
  std::_Exit(EXIT_FAILURE);
}

/// The virtual cards, loaded while the program runs, as Python's modules load HIP.
class Cards {
 public:
  static inline bool in_use = false;

  /// Each thread that makes a Memory on a card calls this first.
  static void select(int card) { call("hipSetDevice", card); }

  template <class... Arguments>
  static void call(const char* name, Arguments... arguments) {
    static void* const runtime = dlopen("libamdhip64.so.6", RTLD_NOW);
    REQUIRE(runtime != nullptr);
    const int status = reinterpret_cast<int (*)(Arguments...)>(dlsym(runtime, name))(arguments...);
    require(status == 0, name, __FILE__, __LINE__);
  }
};

/// A copy of some bytes, on the host or on the current card.
class Memory {
 public:
  Memory(Bytes contents, bool on_card) : host_(std::move(contents)) {
    if (!on_card) return;
    Cards::call("hipMalloc", &card_, host_.size());
    Cards::call("hipMemcpy", card_, host_.data(), host_.size(), kInferredCopy);
  }
  Memory(Memory&& other) noexcept
      : host_(std::move(other.host_)), card_(std::exchange(other.card_, nullptr)) {}
  Memory& operator=(Memory&&) = delete;
  ~Memory() {
    if (card_ != nullptr) Cards::call("hipFree", card_);
  }

  [[nodiscard]] unsigned char* data() { return card_ != nullptr ? card_ : host_.data(); }
  [[nodiscard]] const Bytes& read() {
    if (card_ != nullptr)
      Cards::call("hipMemcpy", host_.data(), card_, host_.size(), kInferredCopy);
    return host_;
  }

 private:
  static constexpr int kInferredCopy = 4;

  Bytes host_;
  unsigned char* card_ = nullptr;
};

inline MPI_Comm duplicate() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  return comm;
}

/// One allreduce, whose result depends on the communicator's size and on `salt`.
inline void add_up(MPI_Comm comm, int salt = 0, int count = 1, bool on_card = false) {
  const auto repeated = [count](int value) {
    const std::vector<int> values(count, value);
    const auto* first = reinterpret_cast<const unsigned char*>(values.data());
    return Bytes(first, first + count * sizeof(int));
  };
  const int ranks = size_of(comm);
  Memory memory(repeated(salt + rank_in(comm)), on_card);
  REQUIRE(MPI_Allreduce(MPI_IN_PLACE, memory.data(), count, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
  REQUIRE(memory.read() == repeated(ranks * salt + ranks * (ranks - 1) / 2));
}

/// Compares each call's whole buffers with those of the same call through PMPI.
void run_random_calls(unsigned seed, int calls);

using Scenarios = std::map<std::string, void (*)()>;
Scenarios agreement_scenarios();
Scenarios error_scenarios();
Scenarios progress_scenarios();
Scenarios repetition_scenarios();
Scenarios type_lifetime_scenarios();
Scenarios uneven_scenarios();

}  // namespace riser::test
