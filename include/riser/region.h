/* Regions for C, and for any language that can call it. Riser's librccl.so.1 exports these calls,
 * and ncclGetLastError explains their errors. docs/regions.md has the rules. */
#ifndef RISER_REGION_H
#define RISER_REGION_H

#include <rccl/rccl.h>
#include <stddef.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C, in RCCL's style. */

typedef struct riserRegion* riserRegion_t;

#define RISER_HOMES_BLOCKED 0     /* Each rank has one run of pages, in rank order. */
#define RISER_HOMES_INTERLEAVED 1 /* Page p is on rank p % size. */

/* All ranks give the same options, except for the budget. */
typedef struct {
  size_t bytes;
  size_t pageBytes;  /* A power of two from 256 to 16 MiB, or 0 for the default. */
  size_t cacheBytes; /* The VRAM that this rank's copies of remote pages may take. */
  int homes;
} riserRegionOptions_t;

#define RISER_REGION_OPTIONS_INITIALIZER {0, 0, 16 << 20, RISER_HOMES_BLOCKED}

/* Rows of equal size that follow each other in a region. */
typedef struct {
  size_t rowBytes;
  size_t offset;
  size_t rows; /* 0 for as many as fit. */
} riserTable_t;

/* Collective, and never deferred by a group. The region starts as zeros. */
ncclResult_t riserRegionCreate(ncclComm_t comm, const riserRegionOptions_t* options,
                               riserRegion_t* region);
/* Waits for this rank's kernels. Its pages stay for as long as other ranks use them. */
ncclResult_t riserRegionDestroy(riserRegion_t region);
/* Returns the error that broke the region on this rank, if one has. */
ncclResult_t riserRegionCheck(riserRegion_t region);

/* On a card the rest are ordered on the stream, and can be captured. On a host rank they are
 * complete on return. */

ncclResult_t riserRegionGet(riserRegion_t region, size_t offset, void* output, size_t bytes,
                            hipStream_t stream);
ncclResult_t riserRegionPut(riserRegion_t region, size_t offset, const void* input, size_t bytes,
                            hipStream_t stream);

/* The buffer has one row for each of `count` indices, whose type is ncclInt32 or ncclInt64. */
ncclResult_t riserRegionGather(riserRegion_t region, const riserTable_t* table, const void* indices,
                               size_t count, ncclDataType_t indexType, void* output,
                               hipStream_t stream);
ncclResult_t riserRegionScatter(riserRegion_t region, const riserTable_t* table,
                                const void* indices, size_t count, ncclDataType_t indexType,
                                const void* input, hipStream_t stream);
ncclResult_t riserRegionScatterAdd(riserRegion_t region, const riserTable_t* table,
                                   const void* indices, size_t count, ncclDataType_t indexType,
                                   const void* input, ncclDataType_t datatype, hipStream_t stream);

ncclResult_t riserRegionRelease(riserRegion_t region, hipStream_t stream);
ncclResult_t riserRegionAcquire(riserRegion_t region, hipStream_t stream);
ncclResult_t riserRegionBarrier(riserRegion_t region, hipStream_t stream);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop

#endif
