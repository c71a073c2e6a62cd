/* A C99 program that knows Riser only as RCCL. */
#include <rccl/rccl.h>
#include <stdio.h>

int main(void) {
  ncclComm_t comms[2];
  float values[2] = {1.5F, 2.0F};
  int failed = ncclCommInitAll(comms, 2, NULL) || ncclGroupStart();
  for (int rank = 0; rank < 2 && !failed; ++rank) {
    failed = ncclAllReduce(&values[rank], &values[rank], 1, ncclFloat, ncclSum, comms[rank], NULL);
  }
  failed = failed || ncclGroupEnd() || ncclCommDestroy(comms[0]) || ncclCommDestroy(comms[1]);
  printf("%g %g\n", values[0], values[1]);
  return failed;
}
