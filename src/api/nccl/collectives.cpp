// The entry points that move data.
#include <vector>

#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "api/nccl/operators.hpp"
#include "comm/group.hpp"

using namespace riser;
using namespace riser::nccl;

namespace {

/// What all collectives take. Inlined, it never lies in memory, where a copy would stall a small
/// call.
struct Request {
  Collective collective;
  const void* input;
  void* output;
  std::size_t count;
  const ncclDataType_t& datatype;
  int root = 0;

  [[nodiscard]] Call call() const {
    return {collective, input, output, count, type_of(datatype), ReduceOp::sum, root};
  }
};

[[gnu::always_inline]] inline ncclResult_t move(const char* function, const Request& request,
                                                ncclComm_t comm, hipStream_t stream) {
  return guarded(function, [&]() __attribute__((always_inline)) {
    const CommGuard guard(comm);
    submit(guard.comm(), request.call(), stream);
  });
}

[[gnu::always_inline]] inline ncclResult_t reduce(const char* function, const Request& request,
                                                  const ncclRedOp_t& op, ncclComm_t comm,
                                                  hipStream_t stream) {
  return guarded(function, [&]() __attribute__((always_inline)) {
    const CommGuard guard(comm);
    Call call = request.call();
    set_operator(call, op, comm);
    submit(guard.comm(), call, stream);
  });
}

/// One side of an uneven all-to-all.
struct Blocks {
  const void* buffer;
  const std::size_t* counts;
  const std::size_t* offsets;

  /// An empty block's offset may be anything.
  [[nodiscard]] std::byte* address(int peer, DataType type, const char* name) const {
    if (buffer == nullptr || counts[peer] == 0) return nullptr;
    if (offsets[peer] >> Signature::kCountBits != 0) {
      fail(ErrorCode::invalid_argument, "{}[{}] is {}, which is beyond any buffer", name, peer,
           offsets[peer]);
    }
    return static_cast<std::byte*>(const_cast<void*>(buffer)) + offsets[peer] * element_bytes(type);
  }
};

ncclResult_t exchange_unevenly(const char* function, const Blocks& sent, const Blocks& received,
                               const ncclDataType_t& datatype, ncclComm_t comm,
                               hipStream_t stream) {
  return guarded(function, [&] {
    required(sent.counts, "sendcounts");
    required(sent.offsets, "sdispls");
    required(received.counts, "recvcounts");
    required(received.offsets, "rdispls");
    const std::shared_ptr<Comm> self = comm_of(comm);
    const DataType type = type_of(datatype);
    std::vector<Call> sends;
    std::vector<Call> receives;
    for (int peer = 0; peer < self->size(); ++peer) {
      sends.push_back({Collective::send, sent.address(peer, type, "sdispls"), nullptr,
                       sent.counts[peer], type, ReduceOp::sum, peer});
      receives.push_back({Collective::recv, nullptr, received.address(peer, type, "rdispls"),
                          received.counts[peer], type, ReduceOp::sum, peer});
    }
    in_group([&] {
      submit(self, {Collective::all_to_all_v, nullptr, nullptr, 0, type}, stream);
      // Sends come first, so that in place they carry the old contents.
      for (const Call& send : sends) submit(self, send, stream);
      for (const Call& receive : receives) submit(self, receive, stream);
    });
  });
}

}  // namespace

ncclResult_t ncclGroupStart() { return guarded(__func__, begin_group); }

ncclResult_t ncclGroupEnd() {
  return guarded_with_progress(__func__, [] { return end_group() ? ncclInProgress : ncclSuccess; });
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo) {
  return guarded(__func__, [&] {
    const ncclSimInfo_t fresh = NCCL_SIM_INFO_INITIALIZER;
    const double seconds = simulate_group();
    if (required(simInfo, "simInfo").magic != fresh.magic) {
      fail(ErrorCode::invalid_argument, "simInfo was not set up with NCCL_SIM_INFO_INITIALIZER");
    }
    simInfo->estimatedTime = static_cast<float>(seconds * 1e6);
  });
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           hipStream_t stream) {
  return reduce(__func__, {Collective::all_reduce, sendbuff, recvbuff, count, datatype}, op, comm,
                stream);
}

ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                   hipStream_t stream, const void* bias) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Comm> self = comm_of(comm);
    Call call{Collective::all_reduce, sendbuff, recvbuff, count, type_of(datatype)};
    set_operator(call, op, comm);
    if (count != 0 && bias == nullptr) fail(ErrorCode::invalid_argument, "bias is null");
    call.bias = bias;
    submit(self, call, stream);
  });
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, hipStream_t stream) {
  return reduce(__func__, {Collective::reduce, sendbuff, recvbuff, count, datatype, root}, op, comm,
                stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               hipStream_t stream) {
  return reduce(__func__, {Collective::reduce_scatter, sendbuff, recvbuff, recvcount, datatype}, op,
                comm, stream);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, hipStream_t stream) {
  return move(__func__, {Collective::broadcast, sendbuff, recvbuff, count, datatype, root}, comm,
              stream);
}

ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       hipStream_t stream) {
  return move(__func__, {Collective::broadcast, buff, buff, count, datatype, root}, comm, stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream) {
  return move(__func__, {Collective::all_gather, sendbuff, recvbuff, sendcount, datatype}, comm,
              stream);
}

ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, hipStream_t stream) {
  return move(__func__, {Collective::gather, sendbuff, recvbuff, count, datatype, root}, comm,
              stream);
}

ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, hipStream_t stream) {
  return move(__func__, {Collective::scatter, sendbuff, recvbuff, count, datatype, root}, comm,
              stream);
}

ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream) {
  return move(__func__, {Collective::all_to_all, sendbuff, recvbuff, count, datatype}, comm,
              stream);
}

ncclResult_t ncclAllToAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream) {
  return move(__func__, {Collective::all_to_all, sendbuff, recvbuff, count, datatype}, comm,
              stream);
}

ncclResult_t ncclAlltoAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream) {
  return exchange_unevenly(__func__, {sendbuff, sendcounts, sdispls},
                           {recvbuff, recvcounts, rdispls}, datatype, comm, stream);
}

ncclResult_t ncclAllToAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream) {
  return exchange_unevenly(__func__, {sendbuff, sendcounts, sdispls},
                           {recvbuff, recvcounts, rdispls}, datatype, comm, stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, hipStream_t stream) {
  return move(__func__, {Collective::send, sendbuff, nullptr, count, datatype, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, hipStream_t stream) {
  return move(__func__, {Collective::recv, nullptr, recvbuff, count, datatype, peer}, comm, stream);
}
