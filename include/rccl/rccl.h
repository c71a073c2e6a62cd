/* Riser's C API: the ABI of RCCL and NCCL. docs/api.md says what is served and how. */
#ifndef RISER_RCCL_H
#define RISER_RCCL_H

#include <stddef.h>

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
#else
typedef struct ihipStream_t* hipStream_t;
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 28
#define NCCL_PATCH 3
#define NCCL_SUFFIX ""
#define NCCL_VERSION(major, minor, patch)                                  \
  ((major) <= 2 && (minor) <= 8 ? (major) * 1000 + (minor) * 100 + (patch) \
                                : (major) * 10000 + (minor) * 100 + (patch))
#define NCCL_VERSION_CODE 22803

#define RCCL_BFLOAT16 1

#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_COMM_NULL NULL

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct ncclComm* ncclComm_t;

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
  ncclNumResults = 8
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
  ncclNumTypes = 10
} ncclDataType_t;

typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
/* The cause of this thread's last failure, or else the process's. comm may be null. */
const char* ncclGetLastError(ncclComm_t comm);

/* One caller makes an id and hands it to every rank. */
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId);
/* Joins on the current HIP device, or on the host. It returns when all ranks have joined. */
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank);
/* Makes every rank in this process. A null devlist means devices 0 to ndev - 1. */
ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist);
/* Waits for this rank's calls, then frees it. */
ncclResult_t ncclCommDestroy(ncclComm_t comm);
/* Ends this rank's calls without its peers, then frees it. */
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommCount(ncclComm_t comm, int* count);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError);

/* Calls between these start together, at the outermost end. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);

/* In place when sendbuff == recvbuff. */
ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           hipStream_t stream);
/* Only the root reads sendbuff. In place when sendbuff == recvbuff. */
ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, hipStream_t stream);
/* Only the root writes recvbuff, with nranks * count elements in rank order.
   In place when sendbuff is the root's own block of recvbuff. */
ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, hipStream_t stream);

/* Memory on the current HIP device, or on the host where ranks would be there. */
ncclResult_t ncclMemAlloc(void** ptr, size_t size);
ncclResult_t ncclMemFree(void* ptr);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
