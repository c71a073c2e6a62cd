#include "cli/perf/pmix.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/shared_library.hpp"

namespace riser::perf {
namespace {

// These are fixed by the PMIx standard's ABI.
constexpr std::uint16_t kByteObject = 27;
constexpr std::uint8_t kGlobalScope = 3;

struct Peer {
  std::array<char, 256> job;
  std::uint32_t rank;
};

struct Value {
  std::uint16_t type;
  std::byte* bytes;
  std::size_t size;
  std::size_t rest_of_the_union;
};

constexpr const char* kKey = "riser.id";

template <class... Args>
void invoke(const SharedLibrary& library, const char* name, Args... arguments) {
  int (*function)(Args...) = nullptr;
  library.bind(function, name);
  if (const int status = function(arguments...); status != 0) {
    fail(ErrorCode::system,
         "{} failed with status {}; to do without it, set NCCL_COMM_ID to a free port on rank 0's "
         "machine, as in node0:29501",
         name, status);
  }
}

}  // namespace

std::optional<JobId> id_through_pmix() {
  if (!read_variable("PMIX_NAMESPACE")) return std::nullopt;
  const auto library = SharedLibrary::open("libpmix.so.2");
  if (!library) return std::nullopt;
  constexpr const void* kNone = nullptr;
  constexpr std::size_t kZero = 0;

  Peer self{};
  invoke(*library, "PMIx_Init", &self, kNone, kZero);
  std::array<std::byte, JobId::kEncodedBytes> encoded{};
  if (self.rank == 0) {
    JobId::issue().encode(encoded);
    Value value{kByteObject, encoded.data(), encoded.size(), 0};
    invoke(*library, "PMIx_Put", kGlobalScope, kKey, &value);
  }
  invoke(*library, "PMIx_Commit");
  invoke(*library, "PMIx_Fence", kNone, kZero, kNone, kZero);
  if (self.rank != 0) {
    const Peer first{self.job, 0};
    Value* value = nullptr;
    invoke(*library, "PMIx_Get", &first, kKey, kNone, kZero, &value);
    // Anything else leaves zeros, which decode() refuses.
    if (value->type == kByteObject && value->size == encoded.size()) {
      std::copy_n(value->bytes, encoded.size(), encoded.begin());
      std::free(value->bytes);
    }
    std::free(value);
  }
  // Rank 0's value must last until all have fetched it.
  invoke(*library, "PMIx_Fence", kNone, kZero, kNone, kZero);
  invoke(*library, "PMIx_Finalize", kNone, kZero);
  return JobId::decode(encoded);
}

}  // namespace riser::perf
