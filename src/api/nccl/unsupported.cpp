// The entry points that exist so that programs load. docs/api.md lists them.
#include "api/nccl/boundary.hpp"
#include "api/nccl/undeclared.hpp"

using namespace riser;
using namespace riser::nccl;

namespace {

constexpr const char* kCallConfig = "a configuration for one call; pass a null config";
constexpr const char* kDeviceApi = "the device API; use the collectives";
constexpr const char* kMsccl = "MSCCL's algorithm files; use the collectives";
constexpr const char* kParameters = "NCCL's table of parameters; read the environment";

ncclResult_t lacks(const char* function, const char* feature) {
  return guarded(function,
                 [&] { fail(ErrorCode::invalid_usage, "Riser does not support {}", feature); });
}

}  // namespace

ncclResult_t mscclLoadAlgo(const char*, mscclAlgoHandle_t*, int) { return lacks(__func__, kMsccl); }

ncclResult_t mscclRunAlgo(const void*, const size_t*, const size_t*, void*, const size_t*,
                          const size_t*, size_t, ncclDataType_t, int, int, ncclRedOp_t,
                          mscclAlgoHandle_t, ncclComm_t, hipStream_t) {
  return lacks(__func__, kMsccl);
}

ncclResult_t mscclUnloadAlgo(mscclAlgoHandle_t) { return lacks(__func__, kMsccl); }

ncclResult_t ncclParamBind(ncclParamHandle_t**, const char*) {
  return lacks(__func__, kParameters);
}

ncclResult_t ncclParamGetI8(ncclParamHandle_t*, int8_t*) { return lacks(__func__, kParameters); }

ncclResult_t ncclParamGetI16(ncclParamHandle_t*, int16_t*) { return lacks(__func__, kParameters); }

ncclResult_t ncclParamGetI32(ncclParamHandle_t*, int32_t*) { return lacks(__func__, kParameters); }

ncclResult_t ncclParamGetI64(ncclParamHandle_t*, int64_t*) { return lacks(__func__, kParameters); }

ncclResult_t ncclParamGetU8(ncclParamHandle_t*, uint8_t*) { return lacks(__func__, kParameters); }

ncclResult_t ncclParamGetU16(ncclParamHandle_t*, uint16_t*) { return lacks(__func__, kParameters); }

ncclResult_t ncclParamGetU32(ncclParamHandle_t*, uint32_t*) { return lacks(__func__, kParameters); }

ncclResult_t ncclParamGetU64(ncclParamHandle_t*, uint64_t*) { return lacks(__func__, kParameters); }

ncclResult_t ncclParamGetStr(ncclParamHandle_t*, const char**) {
  return lacks(__func__, kParameters);
}

ncclResult_t ncclParamGet(ncclParamHandle_t*, void*, int, int*) {
  return lacks(__func__, kParameters);
}

ncclResult_t ncclParamGetParameter(const char*, const char**, int*) {
  return lacks(__func__, kParameters);
}

ncclResult_t ncclParamGetAllParameterKeys(const char***, int*) {
  return lacks(__func__, kParameters);
}

void ncclParamDumpAll() { lacks(__func__, kParameters); }

ncclResult_t ncclDevCommCreate() { return lacks(__func__, kDeviceApi); }
ncclResult_t ncclDevCommDestroy() { return lacks(__func__, kDeviceApi); }
ncclResult_t ncclGetLsaDevicePointer() { return lacks(__func__, kDeviceApi); }
ncclResult_t ncclGetLsaMultimemDevicePointer() { return lacks(__func__, kDeviceApi); }
ncclResult_t ncclGetMultimemDevicePointer() { return lacks(__func__, kDeviceApi); }
ncclResult_t ncclGetPeerDevicePointer() { return lacks(__func__, kDeviceApi); }

ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 hipStream_t stream, const void* config) {
  if (config != nullptr) return lacks(__func__, kCallConfig);
  return ncclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream);
}

ncclResult_t ncclReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                              hipStream_t stream, const void* config) {
  if (config != nullptr) return lacks(__func__, kCallConfig);
  return ncclReduce(sendbuff, recvbuff, count, datatype, op, root, comm, stream);
}

ncclResult_t ncclReduceScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     hipStream_t stream, const void* config) {
  if (config != nullptr) return lacks(__func__, kCallConfig);
  return ncclReduceScatter(sendbuff, recvbuff, count, datatype, op, comm, stream);
}

ncclResult_t ncclBroadcastConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, int root, ncclComm_t comm,
                                 hipStream_t stream, const void* config) {
  if (config != nullptr) return lacks(__func__, kCallConfig);
  return ncclBroadcast(sendbuff, recvbuff, count, datatype, root, comm, stream);
}

ncclResult_t ncclAllGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream,
                                 const void* config) {
  if (config != nullptr) return lacks(__func__, kCallConfig);
  return ncclAllGather(sendbuff, recvbuff, count, datatype, comm, stream);
}

ncclResult_t ncclGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, int root, ncclComm_t comm,
                              hipStream_t stream, const void* config) {
  if (config != nullptr) return lacks(__func__, kCallConfig);
  return ncclGather(sendbuff, recvbuff, count, datatype, root, comm, stream);
}

ncclResult_t ncclScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                               ncclDataType_t datatype, int root, ncclComm_t comm,
                               hipStream_t stream, const void* config) {
  if (config != nullptr) return lacks(__func__, kCallConfig);
  return ncclScatter(sendbuff, recvbuff, count, datatype, root, comm, stream);
}

ncclResult_t ncclAlltoAllConfig(const void* sendbuff, void* recvbuff, size_t count,
                                ncclDataType_t datatype, ncclComm_t comm, hipStream_t stream,
                                const void* config) {
  if (config != nullptr) return lacks(__func__, kCallConfig);
  return ncclAlltoAll(sendbuff, recvbuff, count, datatype, comm, stream);
}
