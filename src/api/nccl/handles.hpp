// An ncclComm_t is a number and not an address, so a stale or garbage one is safely refused, and
// one thread can abort a communicator while another is inside a call on it.
#pragma once

#include <memory>

#include "comm/rank.hpp"
#include "rccl/rccl.h"

namespace riser::nccl {

ncclComm_t add_handle(std::shared_ptr<Rank> rank);
std::shared_ptr<Rank> rank_of(ncclComm_t comm);
std::shared_ptr<Rank> remove_handle(ncclComm_t comm);

}  // namespace riser::nccl
