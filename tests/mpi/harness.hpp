// What the scenarios share. They form a plain MPI program, which mpi_test.py runs under the shim.
// Their own bookkeeping goes through PMPI, so that the shim's report counts only what they test.
#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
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
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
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

/// Compares each call's whole buffers with those of the same call through PMPI.
void run_random_calls(unsigned seed, int calls);

void matching_types();
void differing_types();
void one_call_is_empty();

}  // namespace riser::test
