/* What host code needs to ask whether NCCL's device API is there. In Riser it is not. */
#ifndef RISER_NCCL_DEVICE_H
#define RISER_NCCL_DEVICE_H

#include <stdbool.h>

#include "rccl.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  NCCL_GIN_TYPE_NONE = 0,
  NCCL_GIN_TYPE_PROXY = 2,
  NCCL_GIN_TYPE_GDAKI = 3
} ncclGinType_t;

typedef enum {
  NCCL_GIN_CONNECTION_NONE = 0,
  NCCL_GIN_CONNECTION_FULL = 1,
  NCCL_GIN_CONNECTION_RAIL = 2
} ncclGinConnectionType_t;

typedef struct ncclCommProperties {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int rank;
  int nRanks;
  int cudaDev; /* The HIP device number, or -1 on the host. */
  int nvmlDev; /* The same. */
  bool deviceApiSupport;
  bool multimemSupport;
  ncclGinType_t ginType; /* From here on, only for versions after 2.29.3. */
  int nLsaTeams;
  bool hostRmaSupport;
  ncclGinType_t railedGinType;
} ncclCommProperties_t;

#define NCCL_COMM_PROPERTIES_INITIALIZER \
  {sizeof(ncclCommProperties_t),         \
   NCCL_API_MAGIC,                       \
   NCCL_VERSION_CODE,                    \
   0,                                    \
   0,                                    \
   0,                                    \
   0,                                    \
   false,                                \
   false,                                \
   NCCL_GIN_TYPE_NONE,                   \
   0,                                    \
   false,                                \
   NCCL_GIN_TYPE_NONE}

/* No call takes one, but rccl-tests fills one in even when it is built without the device API. */
typedef struct ncclDevCommRequirements {
  size_t size;
  unsigned int magic;
  unsigned int version;
  struct ncclDevResourceRequirements* resourceRequirementsList;
  struct ncclTeamRequirements* teamRequirementsList;
  bool lsaMultimem;
  int barrierCount;
  int lsaBarrierCount;
  int railGinBarrierCount;
  int lsaLLA2ABlockCount;
  int lsaLLA2ASlotCount;
  bool ginForceEnable;
  int ginContextCount;
  int ginSignalCount;
  int ginCounterCount;
  ncclGinConnectionType_t ginConnectionType;
  bool ginExclusiveContexts;
  int ginQueueDepth;
  int ginTrafficClass;
  int worldGinBarrierCount;
} ncclDevCommRequirements_t;

/* Start props from NCCL_COMM_PROPERTIES_INITIALIZER. */
__attribute__((visibility("default"))) ncclResult_t
ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* props);

#ifdef __cplusplus
}
#endif

#endif
