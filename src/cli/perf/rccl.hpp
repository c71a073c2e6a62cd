// Another library with RCCL's ABI, bound at run time so that riser-perf can time it.
#pragma once

#include <string>

#include "base/shared_library.hpp"
#include "bootstrap/bootstrap.hpp"
#include "collectives/call.hpp"
#include "rccl/rccl.h"

namespace riser::perf {

/// One rank of its communicator, on the current card.
class Rccl {
 public:
  static SharedLibrary load(const std::string& file);
  static bool works_in_place(Collective collective) { return collective != Collective::all_to_all; }

  /// Collective. The ranks are those of `bootstrap`.
  Rccl(const SharedLibrary& library, Bootstrap& bootstrap);
  Rccl(const Rccl&) = delete;
  Rccl& operator=(const Rccl&) = delete;
  ~Rccl();

  /// As in "2.27.7".
  [[nodiscard]] std::string version() const;
  /// Enqueues a collective, or several calls as a group.
  void operator()(std::span<const Call> calls, hipStream_t stream) const;

 private:
  void enqueue_one(const Call& call, hipStream_t stream) const;
  void check(ncclResult_t result, std::string_view function) const;

#define RISER_RCCL_FUNCTIONS(X) \
  X(ncclAllGather);             \
  X(ncclAllReduce);             \
  X(ncclAllToAll);              \
  X(ncclBroadcast);             \
  X(ncclCommDestroy);           \
  X(ncclCommInitRank);          \
  X(ncclGather);                \
  X(ncclGetErrorString);        \
  X(ncclGetUniqueId);           \
  X(ncclGetVersion);            \
  X(ncclGroupEnd);              \
  X(ncclGroupStart);            \
  X(ncclRecv);                  \
  X(ncclReduce);                \
  X(ncclReduceScatter);         \
  X(ncclScatter);               \
  X(ncclSend)
#define RISER_RCCL_MEMBER(name) decltype(&::name) name##_ = nullptr
  RISER_RCCL_FUNCTIONS(RISER_RCCL_MEMBER);
#undef RISER_RCCL_MEMBER
  ncclComm_t comm_ = nullptr;
};

}  // namespace riser::perf
