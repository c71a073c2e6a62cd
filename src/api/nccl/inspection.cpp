// The entry points that describe a communicator and its choices.
#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "api/nccl/undeclared.hpp"
#include "base/names.hpp"
#include "rccl/nccl_device.h"

using namespace riser;
using namespace riser::nccl;

namespace {

std::size_t index_below(std::size_t limit, int number, const char* name) {
  if (number < 0 || std::cmp_greater_equal(number, limit)) {
    fail(ErrorCode::invalid_argument, "{} is {}, but it must be from 0 to {}", name, number,
         limit - 1);
  }
  return number;
}

/// The names are literals, so they end in a null.
template <class Enum>
const char* name_at(int number, const char* name) {
  return Names<Enum>::all[index_below(kValueCount<Enum>, number, name)].data();
}

}  // namespace

ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& map) {
  return guarded(__func__, [&] {
    const auto self = comm_of(comm);
    const auto failure = self->failure();
    map["library"] = "riser";
    map["rank"] = std::to_string(self->rank());
    map["nRanks"] = std::to_string(self->size());
    map["device"] = std::to_string(self->card().value_or(-1));
    map["error"] = failure ? failure->what() : "";
  });
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* props) {
  return guarded(__func__, [&] {
    const auto self = comm_of(comm);
    // Only as much as the caller's version of the structure has may be touched.
    if (props == nullptr) fail(ErrorCode::invalid_argument, "props is null");
    if (props->magic != NCCL_API_MAGIC || props->size < offsetof(ncclCommProperties_t, ginType)) {
      fail(ErrorCode::invalid_usage, "props was not set to NCCL_COMM_PROPERTIES_INITIALIZER");
    }
    props->rank = self->rank();
    props->nRanks = self->size();
    props->cudaDev = props->nvmlDev = self->card().value_or(-1);
    props->deviceApiSupport = props->multimemSupport = false;
    if (props->version <= NCCL_VERSION(2, 29, 3) || props->size < sizeof *props) return;
    props->ginType = props->railedGinType = NCCL_GIN_TYPE_NONE;
    props->nLsaTeams = self->size();  // No rank's kernels can address another's buffers.
    props->hostRmaSupport = self->peer_table().nodes().size() == 1;
  });
}

ncclResult_t rcclGetAlgoInfo(ncclComm_t comm, int coll, uint64_t count, int datatype,
                             int /*collNetSupport*/, int /*nvlsSupport*/, int /*numPipeOps*/,
                             int* algo, int* protocol, int* maxChannels) {
  return guarded(__func__, [&] {
    // RCCL and rccl-tests agree only on these numbers.
    constexpr std::array kCollectives{Collective::broadcast, Collective::reduce,
                                      Collective::all_gather, Collective::reduce_scatter,
                                      Collective::all_reduce};
    const Call call{
        kCollectives[index_below(kCollectives.size(), coll, "coll")], nullptr, nullptr,
        std::max<std::uint64_t>(count, 1),
        static_cast<DataType>(index_below(kValueCount<DataType>, datatype, "datatype"))};
    const Route route = comm_of(comm)->route_of(call);
    required(algo, "algo") = static_cast<int>(route.algorithm);
    required(protocol, "protocol") = static_cast<int>(route.protocol);
    required(maxChannels, "maxChannels") = route.channels;
  });
}

ncclResult_t rcclGetAlgoName(int algo, const char** name) {
  return guarded(__func__, [&] { required(name, "name") = name_at<Algorithm>(algo, "algo"); });
}

ncclResult_t rcclGetProtocolName(int protocol, const char** name) {
  return guarded(__func__,
                 [&] { required(name, "name") = name_at<Protocol>(protocol, "protocol"); });
}
