// The entry points that make, query and end communicators.
#include <span>

#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "base/patience.hpp"
#include "comm/group.hpp"
#include "comm/validation.hpp"

using namespace riser;
using namespace riser::nccl;

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return guarded(__func__, [&] {
    JobId::create().encode(
        std::as_writable_bytes(std::span(required(uniqueId, "uniqueId").internal)));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return guarded(__func__, [&] {
    required(comm, "comm") = nullptr;
    const Settings settings = Settings::from_environment();
    const std::optional<int> card = default_card(settings);
    validate_membership(rank, nranks);
    const JobId id = JobId::decode(std::as_bytes(std::span(commId.internal)));
    submit_initialisation(
        [=] { *comm = add_handle(std::make_shared<Rank>(id, rank, nranks, card, settings)); });
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist) {
  return guarded(__func__, [&] {
    required(comms, "comms");
    if (ndev < 1 || ndev > kMaxRanks) {
      fail(ErrorCode::invalid_argument, "ndev is {}, but it must be from 1 to {}", ndev, kMaxRanks);
    }
    const Settings settings = Settings::from_environment();
    std::vector<std::optional<int>> cards(ndev);
    if (default_card(settings)) {
      for (int rank = 0; rank < ndev; ++rank)
        cards[rank] = devlist != nullptr ? devlist[rank] : rank;
    }
    auto ranks = create_all_ranks(cards, settings);
    for (int rank = 0; rank < ndev; ++rank) comms[rank] = add_handle(std::move(ranks[rank]));
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return guarded(__func__, [&] {
    if (comm != nullptr) remove_handle(comm);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return guarded(__func__, [&] {
    if (comm == nullptr) return;
    std::shared_ptr<Rank> rank = remove_handle(comm);
    rank->abort();
    clean_up_without_blocking([last = std::move(rank)]() mutable {
      if (last->card()) hip::ignore_captures_on_this_thread();
      last.reset();
    });
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return guarded(__func__, [&] { required(count, "count") = rank_of(comm)->size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return guarded(__func__, [&] { required(rank, "rank") = rank_of(comm)->rank(); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return guarded(__func__, [&] {
    ncclResult_t& result = required(asyncError, "asyncError");
    const auto error = rank_of(comm)->failure();
    result = error ? report("ncclCommGetAsyncError", *error) : ncclSuccess;
  });
}
