/* A C99 program that knows Riser only as RCCL. */
#include <nccl_device.h>
#include <rccl/rccl.h>
#include <stdio.h>

/* The sizes that RCCL's own header gives. */
typedef char sizes_match[sizeof(ncclConfig_t) == 96 && sizeof(ncclSimInfo_t) == 24 &&
                                 sizeof(ncclCommProperties_t) == 56 && sizeof(ncclUniqueId) == 128
                             ? 1
                             : -1];

int main(void) {
  ncclComm_t comms[2];
  float values[2] = {1.5F, 2.0F};
  ncclUniqueId id;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  int failed = ncclGetUniqueId(&id) || ncclGroupStart();
  for (int rank = 0; rank < 2 && !failed; ++rank) {
    failed = ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config);
  }
  failed = failed || ncclGroupEnd() || ncclCommQueryProperties(comms[1], &properties) ||
           properties.rank != 1 || ncclGroupStart();
  for (int rank = 0; rank < 2 && !failed; ++rank) {
    failed = ncclAllReduce(&values[rank], &values[rank], 1, ncclFloat, ncclSum, comms[rank], NULL);
  }
  failed = failed || ncclGroupEnd() || ncclCommDestroy(comms[0]) || ncclCommDestroy(comms[1]);
  printf("%g %g\n", values[0], values[1]);
  return failed;
}
