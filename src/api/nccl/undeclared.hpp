// Exports that Riser's headers do not declare, because programs bring declarations of their own or
// look them up by name.
#pragma once

#include "rccl/rccl.h"

#pragma GCC visibility push(default)
extern "C" {

// NCCL 2.32's calls with a configuration of their own.
ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 hipStream_t stream, const void* config);
ncclResult_t ncclReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                              hipStream_t stream, const void* config);
ncclResult_t ncclReduceScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     hipStream_t stream, const void* config);
ncclResult_t ncclBroadcastConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, int root, ncclComm_t comm,
                                 hipStream_t stream, const void* config);
ncclResult_t ncclAllGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream,
                                 const void* config);
ncclResult_t ncclGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, int root, ncclComm_t comm,
                              hipStream_t stream, const void* config);
ncclResult_t ncclScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                               ncclDataType_t datatype, int root, ncclComm_t comm,
                               hipStream_t stream, const void* config);
ncclResult_t ncclAlltoAllConfig(const void* sendbuff, void* recvbuff, size_t count,
                                ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream,
                                const void* config);

// The host side of the device API. None reads its arguments.
ncclResult_t ncclDevCommCreate();
ncclResult_t ncclDevCommDestroy();
ncclResult_t ncclGetLsaDevicePointer();
ncclResult_t ncclGetLsaMultimemDevicePointer();
ncclResult_t ncclGetMultimemDevicePointer();
ncclResult_t ncclGetPeerDevicePointer();

// For rccl-tests' columns of algorithm, protocol and channels. The numbers mean something only to
// the two calls that name them.
ncclResult_t rcclGetAlgoInfo(ncclComm_t comm, int coll, uint64_t count, int datatype,
                             int collNetSupport, int nvlsSupport, int numPipeOps, int* algo,
                             int* protocol, int* maxChannels);
ncclResult_t rcclGetAlgoName(int algo, const char** name);
ncclResult_t rcclGetProtocolName(int protocol, const char** name);
}
#pragma GCC visibility pop
