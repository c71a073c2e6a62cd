// The entry points that make, query and end communicators.
#include <set>
#include <span>

#include "api/nccl/async_job.hpp"
#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "base/async_cleanup.hpp"
#include "comm/group.hpp"
#include "comm/split.hpp"
#include "comm/validation.hpp"
#include "hip/activity.hpp"

using namespace riser;
using namespace riser::nccl;

namespace {

/// The handle is there from the start, so that another thread can abort the wait.
ncclResult_t submit_start(ncclComm_t& comm, AsyncJob job) {
  ncclComm_t added = comm = add_handle(job.child);
  try {
    return submit_async_job(std::move(job));
  } catch (const std::exception&) {
    remove_handle(added);
    comm = nullptr;
    throw;
  }
}

/// Without `may_return_early` the start blocks, whatever the communicator does later.
ncclResult_t init_rank(ncclComm_t* comm, int nranks, const ncclUniqueId& unique_id, int rank,
                       const ncclConfig_t* config, bool may_return_early) {
  if (comm != nullptr) *comm = nullptr;
  const JobId id = JobId::decode(std::as_bytes(std::span(unique_id.internal)));
  try {
    required(comm, "comm");
    validate_membership(rank, nranks);
    const auto child = std::make_shared<Handle>(Config::read(config));
    const Settings settings = child->config().settings();
    const std::optional<int> card = default_card(settings);
    const auto start = [=, origin = child->origin()] {
      return std::make_shared<Comm>(id, rank, nranks, card, settings, origin);
    };
    const bool blocking = child->config().blocking || !may_return_early;
    const auto on_cancel = [id, rank, caller = calling_thread()](const Error& error) {
      cancel_join(id, rank, caller, error);
    };
    return submit_start(*comm, {blocking, nullptr, child, start, on_cancel});
  } catch (const std::exception&) {
    cancel_join(id, rank, calling_thread(), current_error());
    throw;
  }
}

/// As in NCCL, the parent says whether the call blocks, and a null config means the parent's.
template <class Make>
AsyncJob child_job(const std::shared_ptr<Handle>& parent, const ncclConfig_t* config,
                   const Make& make) {
  const std::shared_ptr<Comm> self = parent->comm();
  const auto child =
      std::make_shared<Handle>(config != nullptr ? Config::read(config) : parent->config());
  return {parent->config().blocking, parent, child,
          [=, settings = child->config().settings(), origin = child->origin()] {
            return make(*self, settings, origin);
          },
          [self](const Error& error) { decline_child(*self, error); }};
}

/// The other ranks would wait for a caller whose arguments or settings are refused.
template <class Body>
ncclResult_t make_child(ncclComm_t comm, ncclComm_t* newcomm, Body prepare_job) {
  if (newcomm != nullptr) *newcomm = nullptr;
  const std::shared_ptr<Handle> parent = find_handle(comm);
  const std::shared_ptr<Comm> self = parent->comm();
  AsyncJob job{};
  try {
    required(newcomm, "newcomm");
    job = prepare_job(parent);
  } catch (const std::exception&) {
    decline_child(*self, current_error());
    throw;
  }
  return job.child ? submit_start(*newcomm, std::move(job)) : submit_async_job(std::move(job));
}

std::set<int> read_exclusions(const int* list, int count, const Comm& parent) {
  required(list, "excludeRanksList");
  if (count < 1)
    fail(ErrorCode::invalid_argument, "excludeRanksCount is {}, but it must be 1 or more", count);
  const std::set<int> excluded(list, list + count);
  for (const int rank : excluded) {
    if (rank < 0 || rank >= parent.size()) {
      fail(ErrorCode::invalid_argument, "excludeRanksList has {}, but ranks are from 0 to {}", rank,
           parent.size() - 1);
    }
  }
  if (excluded.contains(parent.rank())) {
    fail(ErrorCode::invalid_argument,
         "excludeRanksList has the caller, rank {}, but only the ranks that stay make this call",
         parent.rank());
  }
  return excluded;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return guarded(__func__, [&] {
    const std::span bytes(required(uniqueId, "uniqueId").internal);
    JobId::issue().encode(std::as_writable_bytes(bytes));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return guarded_with_progress(
      __func__, [&] { return init_rank(comm, nranks, commId, rank, nullptr, false); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  return guarded_with_progress(__func__,
                               [&] { return init_rank(comm, nranks, commId, rank, config, true); });
}

// More ids spread the load of thousands of ranks. The few hundred of a job here need one.
ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId* commIds, ncclConfig_t* config) {
  return guarded_with_progress(__func__, [&] {
    if (newcomm != nullptr) *newcomm = nullptr;
    if (nId < 1) fail(ErrorCode::invalid_argument, "nId is {}, but it must be 1 or more", nId);
    return init_rank(newcomm, nranks, required(commIds, "commIds"), myrank, config, true);
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist) {
  return guarded(__func__, [&] {
    required(comms, "comms");
    if (ndev < 1 || ndev > kMaxRanks) {
      fail(ErrorCode::invalid_argument, "ndev is {}, but it must be from 1 to {}", ndev, kMaxRanks);
    }
    const Config config = Config::read(nullptr);
    const Settings settings = config.settings();
    std::vector<std::optional<int>> cards(ndev);
    if (default_card(settings)) {
      for (int rank = 0; rank < ndev; ++rank)
        cards[rank] = devlist != nullptr ? devlist[rank] : rank;
    }
    auto started = create_all_comms(cards, settings);
    int added = 0;
    try {
      for (; added < ndev; ++added) {
        const auto handle = std::make_shared<Handle>(config);
        handle->start_as(std::move(started[added]));
        comms[added] = add_handle(handle);
      }
    } catch (const std::exception&) {
      while (added-- > 0) remove_handle(std::exchange(comms[added], nullptr));
      throw;
    }
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t* config) {
  const auto prepare = [&](const std::shared_ptr<Handle>& parent) {
    const std::optional<int> child_color =
        color != NCCL_SPLIT_NOCOLOR ? std::optional(color) : std::nullopt;
    AsyncJob job = child_job(parent, child_color ? config : nullptr,
                             [=](Comm& self, const Settings& settings, const Origin& origin) {
                               return split(self, child_color, key, settings, origin);
                             });
    if (!child_color) job.child = nullptr;
    return job;
  };
  return guarded_with_progress(__func__, [&] { return make_child(comm, newcomm, prepare); });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags) {
  const auto prepare = [&](const std::shared_ptr<Handle>& parent) {
    if (shrinkFlags != NCCL_SHRINK_DEFAULT && shrinkFlags != NCCL_SHRINK_ABORT) {
      fail(ErrorCode::invalid_argument,
           "shrinkFlags is {}, but it must be NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT",
           shrinkFlags);
    }
    const std::set<int> excluded =
        read_exclusions(excludeRanksList, excludeRanksCount, *parent->comm());
    AsyncJob job =
        child_job(parent, config, [=](Comm& self, const Settings& settings, const Origin& origin) {
          return shrink(self, excluded, settings, origin);
        });
    if (shrinkFlags == NCCL_SHRINK_ABORT) parent->abort_for_shrink();
    return job;
  };
  return guarded_with_progress(__func__, [&] { return make_child(comm, newcomm, prepare); });
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* uniqueId) {
  return guarded(__func__, [&] {
    const std::span bytes(required(uniqueId, "uniqueId").internal);
    comm_of(comm)->require_working();
    const JobId id = JobId::create_open();
    id.encode(std::as_writable_bytes(bytes));
    find_handle(comm)->exchange_grow_id(id);
  });
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId* uniqueId, int rank,
                          ncclComm_t* newcomm, ncclConfig_t* config) {
  const auto prepare = [&](const std::shared_ptr<Handle>& parent) {
    if (rank != -1)
      fail(ErrorCode::invalid_argument, "rank is {}, but an existing rank must give -1", rank);
    const int size = parent->comm()->size();
    if (nRanks <= size || nRanks > kMaxRanks) {
      fail(ErrorCode::invalid_argument, "nRanks is {}, but it must be from {} to {}", nRanks,
           size + 1, kMaxRanks);
    }
    std::optional<JobId> id;
    if (uniqueId != nullptr) id = JobId::decode(std::as_bytes(std::span(uniqueId->internal)));
    return child_job(
        parent, config, [=](Comm& self, const Settings& settings, const Origin& origin) {
          return grow(self, nRanks, id, parent->exchange_grow_id(std::nullopt), settings, origin);
        });
  };
  return guarded_with_progress(__func__, [&] {
    if (comm != nullptr) return make_child(comm, newcomm, prepare);
    if (newcomm != nullptr) *newcomm = nullptr;
    return init_rank(newcomm, nRanks, required(uniqueId, "uniqueId"), rank, config, true);
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags) {
  return guarded_with_progress(__func__, [&] {
    if (comm == nullptr) return ncclSuccess;
    if (revokeFlags != NCCL_REVOKE_DEFAULT) {
      fail(ErrorCode::invalid_argument, "revokeFlags is {}, but it must be NCCL_REVOKE_DEFAULT",
           revokeFlags);
    }
    const std::shared_ptr<Handle> handle = find_handle(comm);
    const std::shared_ptr<Comm> self = handle->comm();
    handle->revoke();
    return submit_async_job({handle->config().blocking, handle, nullptr, [=] {
                               self->await_calls();
                               return nullptr;
                             }});
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return guarded_with_progress(__func__, [&] {
    if (comm == nullptr || is_inherited(comm)) return ncclSuccess;
    const std::shared_ptr<Handle> handle = find_handle(comm);
    static_cast<void>(handle->comm());  // Only a Comm that has started can be finalised.
    return submit_async_job({handle->config().blocking, handle, nullptr, [=] {
                               handle->finalise();
                               return nullptr;
                             }});
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return guarded(__func__, [&] {
    if (comm == nullptr || is_inherited(comm)) return;
    find_handle(comm)->close();  // While this waits, another thread can still abort.
    remove_handle(comm);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return guarded(__func__, [&] {
    if (comm == nullptr || is_inherited(comm)) return;
    std::shared_ptr<Handle> handle = find_handle(comm);
    remove_handle(comm);
    handle->abort();
    clean_up_without_blocking([last = std::move(handle)]() mutable {
      // A cancelled start must tell its peers before the caller exits.
      last->await_async_jobs();
      const hip::Activity::DeferredFreeScope deferred_frees;
      last.reset();
    });
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return guarded(__func__, [&] { required(count, "count") = comm_of(comm)->size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return guarded(__func__, [&] { required(rank, "rank") = comm_of(comm)->rank(); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return guarded(__func__,
                 [&] { required(device, "device") = comm_of(comm)->card().value_or(-1); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return guarded(__func__, [&] {
    ncclResult_t& result = required(asyncError, "asyncError");
    const std::shared_ptr<Handle> handle = find_handle(comm);
    if (handle->in_progress()) {
      result = ncclInProgress;
    } else {
      const auto error = handle->failure();
      result = error ? report("ncclCommGetAsyncError", *error) : ncclSuccess;
    }
  });
}
