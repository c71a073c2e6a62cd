/* Riser's C API: the ABI of RCCL and NCCL. docs/api.md says how the calls behave. */
#ifndef RISER_RCCL_H
#define RISER_RCCL_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__has_include) && !defined(RISER_NO_HIP_HEADER)
#if __has_include(<hip/hip_runtime_api.h>)
#define RISER_HAS_HIP_HEADER 1
#endif
#endif

#ifdef RISER_HAS_HIP_HEADER
#if !defined(__HIP_PLATFORM_AMD__) && !defined(__HIP_PLATFORM_NVIDIA__)
#define __HIP_PLATFORM_AMD__ 1
#endif
#include <hip/hip_runtime_api.h>
/* Programs such as rccl-tests count on getting these from RCCL's header. */
#ifdef __cplusplus
#include <hip/hip_runtime.h>

#include <hip/hip_fp16.h>
#endif
#else
typedef struct ihipStream_t* hipStream_t;
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 30
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION(major, minor, patch)                                  \
  ((major) <= 2 && (minor) <= 8 ? (major) * 1000 + (minor) * 100 + (patch) \
                                : (major) * 10000 + (minor) * 100 + (patch))
#define NCCL_VERSION_CODE 23007

#define RCCL_ALLREDUCE_WITH_BIAS 1
#define RCCL_ALLTOALLV 1
#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_SUSPEND_RESUME 1

#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_COMM_NULL NULL
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0F)
#define NCCL_SPLIT_NOCOLOR (-1)

#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_SUSPEND_MEM 1
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct ncclComm* ncclComm_t;
typedef struct ncclWindow_vidmem* ncclWindow_t;
typedef struct ncclParamHandle ncclParamHandle_t;
typedef int mscclAlgoHandle_t;

typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7,
  ncclTimeout = 8,
  ncclNumResults = 9
} ncclResult_t;

typedef enum {
  ncclInt8 = 0,
  ncclChar = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclInt = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclHalf = 6,
  ncclFloat32 = 7,
  ncclFloat = 7,
  ncclFloat64 = 8,
  ncclDouble = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFp8E4M3 = 10,
  ncclFloat8e5m2 = 11,
  ncclFp8E5M2 = 11,
  ncclNumTypes = 12
} ncclDataType_t;

/* Values from ncclNumOps up come from ncclRedOpCreatePreMulSum. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

typedef enum { ncclScalarDevice = 0, ncclScalarHostImmediate = 1 } ncclScalarResidence_t;

typedef enum {
  ncclStatGpuMemSuspend = 0,   /* Bytes that ncclCommSuspend can release. */
  ncclStatGpuMemSuspended = 1, /* 1 between ncclCommSuspend and ncclCommResume. */
  ncclStatGpuMemPersist = 2,   /* Bytes that it cannot release. */
  ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

/* Start from NCCL_CONFIG_INITIALIZER. Fields have only ever been appended, so size and version
   tell which of them a caller has. */
typedef struct ncclConfig_v22800 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int blocking;
  int cgaClusterSize; /* From 2.17. */
  int minCTAs;
  int maxCTAs;
  const char* netName;
  int splitShare;       /* From 2.18. */
  int trafficClass;     /* From 2.26. */
  const char* commName; /* From 2.27. */
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer; /* From 2.28. */
  int nvlinkCentricSched;
  int graphUsageMode; /* From 2.29. */
  int numRmaCtx;
  int maxP2pPeers;         /* From 2.30. */
  int graphStreamOrdering; /* From 2.30.7. */
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                \
  {sizeof(ncclConfig_t),  NCCL_API_MAGIC,        NCCL_VERSION_CODE,     NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_PTR, \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_PTR, NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_INT}

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  float estimatedTime; /* In microseconds. */
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER \
  {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

typedef struct {
  int opCnt;
  int peer;
  int sigIdx;
  int ctx;
} ncclWaitSignalDesc_t;

/* ---- The library ---- */

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
/* The cause of this thread's last failure, or else the process's. comm may be null. */
const char* ncclGetLastError(ncclComm_t comm);
/* Reads NCCL_DEBUG and its kin again. */
void ncclResetDebugInit(void);

/* ---- Communicators. A config may be null. ---- */

/* One caller makes an id and hands it to every rank. */
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId);
/* Joins on the current HIP device, or on the host. It returns when all ranks have joined. */
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config);
/* Every rank passes the same nId ids, in the same order. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId* commIds, ncclConfig_t* config);
/* Makes every rank in this process. A null devlist means devices 0 to ndev - 1. */
ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist);
/* Ranks of one color meet, ordered by key. NCCL_SPLIT_NOCOLOR gets a null communicator. */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t* config);
/* Only the ranks that stay call it. */
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags);
/* Completes this rank's calls, ahead of ncclCommDestroy. */
ncclResult_t ncclCommFinalize(ncclComm_t comm);
/* Waits for this rank's calls, then frees it. */
ncclResult_t ncclCommDestroy(ncclComm_t comm);
/* Ends this rank's calls without its peers, then frees it. */
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommCount(ncclComm_t comm, int* count);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError);

/* ---- Groups ---- */

/* Calls between these start together, at the outermost end. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
/* Ends the group with an estimate of its time, and starts none of its calls. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo);

/* ---- Operations ---- */

/* A sum in which this rank first multiplies its input by *scalar. A host scalar is read now, and a
   device scalar whenever a call runs. */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/* ---- Moving data. Counts and displacements are in elements. ---- */

/* In place when sendbuff == recvbuff. */
ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           hipStream_t stream);
/* Also combines the result with this rank's count elements at bias, by op. */
ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                   hipStream_t stream, const void* bias);
/* Only the root writes recvbuff. In place when sendbuff == recvbuff. */
ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, hipStream_t stream);
/* Each rank gets its own block of the result. In place when recvbuff is that block of sendbuff. */
ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               hipStream_t stream);
/* Only the root reads sendbuff. In place when sendbuff == recvbuff. */
ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, hipStream_t stream);
/* ncclBroadcast in place. */
ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       hipStream_t stream);
/* recvbuff gets a block from each rank. In place when sendbuff is this rank's block of it. */
ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream);
/* Only the root writes recvbuff, with nranks * count elements in rank order.
   In place when sendbuff is the root's own block of recvbuff. */
ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, hipStream_t stream);
/* Only the root reads sendbuff, with nranks * count elements in rank order.
   In place when recvbuff is the root's own block of sendbuff. */
ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, hipStream_t stream);
/* Block j of rank i's sendbuff becomes block i of rank j's recvbuff. */
ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream);
/* The same, with a count and a displacement for each rank. */
ncclResult_t ncclAlltoAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream);
/* The older spellings of those two. */
ncclResult_t ncclAllToAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclAllToAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream);
/* Sends and receives that depend on each other belong in one group. */
ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, hipStream_t stream);

/* ---- Memory ---- */

/* Memory on the current HIP device, or on the host where ranks would be there. */
ncclResult_t ncclMemAlloc(void** ptr, size_t size);
ncclResult_t ncclMemFree(void* ptr);
/* Riser needs no buffer registered, so these only keep the books. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** outUserPtr);
/* These two succeed, and release nothing. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value);

/* ---- One-sided calls, within a node. sigIdx, ctx and flags must be 0. ---- */

/* Writes into the window that `peer` registered in the same turn as peerWin, and then signals. */
ncclResult_t ncclPutSignal(const void* localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm, hipStream_t stream);
ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm,
                        hipStream_t stream);
/* Waits for opCnt more signals of each peer, and for all that it put before them. */
ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t* signalDescs, ncclComm_t comm,
                            hipStream_t stream);

/* ---- Losing a rank, and taking one in ---- */

/* Ends the communicator's calls for good. It can still be split, shrunk and destroyed. */
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);
/* For one rank, which hands the id to the new ones. */
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* uniqueId);
/* Existing ranks give rank -1, and need no id. New ones give a null comm. */
ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId* uniqueId, int rank,
                          ncclComm_t* newcomm, ncclConfig_t* config);

/* ---- Unsupported. Programs that name these load, and a call gets ncclInvalidUsage. ---- */

ncclResult_t mscclLoadAlgo(const char* path, mscclAlgoHandle_t* algorithm, int rank);
ncclResult_t mscclRunAlgo(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                          void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                          size_t count, ncclDataType_t datatype, int root, int peer, ncclRedOp_t op,
                          mscclAlgoHandle_t algorithm, ncclComm_t comm, hipStream_t stream);
ncclResult_t mscclUnloadAlgo(mscclAlgoHandle_t algorithm);

ncclResult_t ncclParamBind(ncclParamHandle_t** param, const char* key);
ncclResult_t ncclParamGetI8(ncclParamHandle_t* param, int8_t* value);
ncclResult_t ncclParamGetI16(ncclParamHandle_t* param, int16_t* value);
ncclResult_t ncclParamGetI32(ncclParamHandle_t* param, int32_t* value);
ncclResult_t ncclParamGetI64(ncclParamHandle_t* param, int64_t* value);
ncclResult_t ncclParamGetU8(ncclParamHandle_t* param, uint8_t* value);
ncclResult_t ncclParamGetU16(ncclParamHandle_t* param, uint16_t* value);
ncclResult_t ncclParamGetU32(ncclParamHandle_t* param, uint32_t* value);
ncclResult_t ncclParamGetU64(ncclParamHandle_t* param, uint64_t* value);
ncclResult_t ncclParamGetStr(ncclParamHandle_t* param, const char** value);
ncclResult_t ncclParamGet(ncclParamHandle_t* param, void* value, int capacity, int* length);
ncclResult_t ncclParamGetParameter(const char* key, const char** value, int* length);
ncclResult_t ncclParamGetAllParameterKeys(const char*** keys, int* count);
void ncclParamDumpAll(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}

/* C++ linkage, even where this header is included inside extern "C". */
extern "C++" {
#include <string>
#include <unordered_map>

#define NCCL_COMM_DUMP
/* Adds facts about the communicator to map, for PyTorch's flight recorder. */
__attribute__((visibility("default"))) ncclResult_t
ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& map);
}
#endif

#endif
