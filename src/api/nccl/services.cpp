// The entry points that need no communicator.
#include "api/nccl/boundary.hpp"
#include "base/log.hpp"

using namespace riser;
using namespace riser::nccl;

ncclResult_t ncclGetVersion(int* version) {
  return guarded(__func__, [&] { required(version, "version") = NCCL_VERSION_CODE; });
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "HIP error (ncclGetLastError has the cause)";
    case ncclSystemError:
      return "system error (ncclGetLastError has the cause)";
    case ncclInternalError:
      return "internal error in Riser (ncclGetLastError has the cause)";
    case ncclInvalidArgument:
      return "invalid argument (ncclGetLastError names it)";
    case ncclInvalidUsage:
      return "invalid usage (ncclGetLastError has the cause)";
    case ncclRemoteError:
      return "another rank failed or did not answer (ncclGetLastError names it)";
    case ncclTimeout:
      return "timed out (ncclGetLastError has the cause)";
    case ncclInProgress:
      return "still in progress";
    default:
      return "unknown result code";
  }
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error(); }

void ncclResetDebugInit() { guarded(__func__, reread_log_settings); }
