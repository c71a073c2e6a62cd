// The entry points of <riser/region.h>.
#include <map>
#include <mutex>

#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "api/nccl/operators.hpp"
#include "region/rank_region.hpp"
#include "riser/region.h"

using namespace riser;
using namespace riser::nccl;

namespace {

/// A handle is a number that is never used again, so a stale one is safely refused.
struct Regions {
  std::mutex mutex;
  std::map<riserRegion_t, std::shared_ptr<RankRegion>> by_handle;
  std::uintptr_t next_handle = 0x5217'0000'0000'0000 + (std::uintptr_t{fork_generation()} << 32);
};

std::shared_ptr<RankRegion> find_region(riserRegion_t handle) {
  auto& regions = process_wide<Regions>();
  const std::scoped_lock lock(regions.mutex);
  const auto entry = regions.by_handle.find(handle);
  if (entry == regions.by_handle.end())
    fail(ErrorCode::invalid_argument, "region has been destroyed, or is not of this process");
  return entry->second;
}

RegionOptions read_options(const riserRegionOptions_t* given) {
  const riserRegionOptions_t& options = required(given, "options");
  if (options.homes != RISER_HOMES_BLOCKED && options.homes != RISER_HOMES_INTERLEAVED) {
    fail(ErrorCode::invalid_argument,
         "homes is {}, but it must be RISER_HOMES_BLOCKED or RISER_HOMES_INTERLEAVED",
         options.homes);
  }
  return {.bytes = options.bytes,
          .page_bytes = options.pageBytes,
          .homes = static_cast<Homes>(options.homes),
          .cache_bytes = options.cacheBytes};
}

ncclResult_t move_rows(const char* function, RegionCall::Kind kind, riserRegion_t region,
                       const riserTable_t* table, const void* indices, std::size_t count,
                       const ncclDataType_t& index_type, const void* buffer,
                       const ncclDataType_t& datatype, hipStream_t stream) {
  return guarded(function, [&] {
    const auto [row_bytes, offset, rows] = required(table, "table");
    find_region(region)->move_rows(kind, {row_bytes, offset, rows},
                                   {indices, count, type_of(index_type)}, buffer, type_of(datatype),
                                   stream);
  });
}

ncclResult_t synchronise(const char* function, RegionCall::Kind kind, riserRegion_t region,
                         hipStream_t stream) {
  return guarded(function, [&] { find_region(region)->synchronise(kind, stream); });
}

}  // namespace

ncclResult_t riserRegionCreate(ncclComm_t comm, const riserRegionOptions_t* options,
                               riserRegion_t* region) {
  return guarded(__func__, [&] {
    if (region != nullptr) *region = nullptr;
    const std::shared_ptr<Comm> self = comm_of(comm);
    RegionOptions read;
    self->require_working();
    self->bootstrap().all_succeed([&] {
      required(region, "region");
      read = read_options(options);
    });
    auto made = std::make_shared<RankRegion>(self, read);
    auto& regions = process_wide<Regions>();
    const std::scoped_lock lock(regions.mutex);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto* handle = reinterpret_cast<riserRegion_t>(regions.next_handle++);
    regions.by_handle[handle] = std::move(made);
    required(region, "region") = handle;
  });
}

ncclResult_t riserRegionDestroy(riserRegion_t region) {
  return guarded(__func__, [&] {
    if (region == nullptr) return;
    const auto last = find_region(region);  // Freeing may be slow, so it comes after the lock.
    auto& regions = process_wide<Regions>();
    const std::scoped_lock lock(regions.mutex);
    regions.by_handle.erase(region);
  });
}

ncclResult_t riserRegionCheck(riserRegion_t region) {
  return guarded(__func__, [&] { find_region(region)->check(); });
}

ncclResult_t riserRegionGet(riserRegion_t region, size_t offset, void* output, size_t bytes,
                            hipStream_t stream) {
  return guarded(__func__, [&] {
    find_region(region)->move_range(RegionCall::Kind::get, offset, output, bytes, stream);
  });
}

ncclResult_t riserRegionPut(riserRegion_t region, size_t offset, const void* input, size_t bytes,
                            hipStream_t stream) {
  return guarded(__func__, [&] {
    find_region(region)->move_range(RegionCall::Kind::put, offset, input, bytes, stream);
  });
}

ncclResult_t riserRegionGather(riserRegion_t region, const riserTable_t* table, const void* indices,
                               size_t count, ncclDataType_t indexType, void* output,
                               hipStream_t stream) {
  return move_rows(__func__, RegionCall::Kind::get, region, table, indices, count, indexType,
                   output, ncclUint8, stream);
}

ncclResult_t riserRegionScatter(riserRegion_t region, const riserTable_t* table,
                                const void* indices, size_t count, ncclDataType_t indexType,
                                const void* input, hipStream_t stream) {
  return move_rows(__func__, RegionCall::Kind::put, region, table, indices, count, indexType, input,
                   ncclUint8, stream);
}

ncclResult_t riserRegionScatterAdd(riserRegion_t region, const riserTable_t* table,
                                   const void* indices, size_t count, ncclDataType_t indexType,
                                   const void* input, ncclDataType_t datatype, hipStream_t stream) {
  return move_rows(__func__, RegionCall::Kind::add, region, table, indices, count, indexType, input,
                   datatype, stream);
}

ncclResult_t riserRegionRelease(riserRegion_t region, hipStream_t stream) {
  return synchronise(__func__, RegionCall::Kind::release, region, stream);
}

ncclResult_t riserRegionAcquire(riserRegion_t region, hipStream_t stream) {
  return synchronise(__func__, RegionCall::Kind::acquire, region, stream);
}

ncclResult_t riserRegionBarrier(riserRegion_t region, hipStream_t stream) {
  return synchronise(__func__, RegionCall::Kind::barrier, region, stream);
}
