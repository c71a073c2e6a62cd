// The entry points of one-sided calls.
#include "one_sided/one_sided.hpp"

#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "api/nccl/memory.hpp"
#include "api/nccl/operators.hpp"
#include "comm/group.hpp"
#include "comm/validation.hpp"

using namespace riser;
using namespace riser::nccl;

namespace {

void validate_signal(const Comm& comm, int peer, int signal, int context, unsigned flags) {
  if (peer < 0 || peer >= comm.size())
    fail(ErrorCode::invalid_argument, "peer is {}, but it must be from 0 to {}", peer,
         comm.size() - 1);
  if (signal != 0) fail(ErrorCode::invalid_argument, "sigIdx is {}, but it must be 0", signal);
  if (context != 0) fail(ErrorCode::invalid_argument, "ctx is {}, but it must be 0", context);
  if (flags != 0) fail(ErrorCode::invalid_argument, "flags is {}, but it must be 0", flags);
}

}  // namespace

ncclResult_t ncclPutSignal(const void* localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm, hipStream_t stream) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Comm> self = comm_of(comm);
    validate_signal(*self, peer, sigIdx, ctx, flags);
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, element_bytes(type_of(datatype)), &bytes))
      fail(ErrorCode::invalid_argument, "count {} is larger than any buffer", count);
    if (bytes != 0) validate_buffer(localbuff, "localbuff", self->card().has_value());
    submit(self, {{.peer = peer,
                   .source = {static_cast<const std::byte*>(localbuff), bytes},
                   .number = number_of_window(comm, peerWin, "peerWin"),
                   .offset = peerWinOffset,
                   .stream = stream}});
  });
}

ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm,
                        hipStream_t stream) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Comm> self = comm_of(comm);
    validate_signal(*self, peer, sigIdx, ctx, flags);
    submit(self, {{.peer = peer, .stream = stream}});
  });
}

ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t* signalDescs, ncclComm_t comm,
                            hipStream_t stream) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Comm> self = comm_of(comm);
    if (nDesc < 1)
      fail(ErrorCode::invalid_argument, "nDesc is {}, but it must be 1 or more", nDesc);
    std::vector<OneSidedRequest> waits;
    for (const auto& each : std::span(&required(signalDescs, "signalDescs"), nDesc)) {
      validate_signal(*self, each.peer, each.sigIdx, each.ctx, 0);
      if (each.opCnt < 1)
        fail(ErrorCode::invalid_argument, "opCnt is {}, but it must be 1 or more", each.opCnt);
      waits.push_back({.peer = each.peer,
                       .awaited_signals = static_cast<std::uint32_t>(each.opCnt),
                       .stream = stream});
    }
    submit(self, std::move(waits));
  });
}
