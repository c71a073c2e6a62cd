#include "cli/perf/rccl.hpp"

#include <exception>

#include "base/error.hpp"
#include "base/names.hpp"

namespace riser::perf {

SharedLibrary Rccl::load(const std::string& file) {
  const auto library = SharedLibrary::open(file);
  if (!library) fail(ErrorCode::system, "cannot load RCCL: {} is not found", file);
  return *library;
}

Rccl::Rccl(const SharedLibrary& library, Bootstrap& bootstrap) {
#define RISER_RCCL_BIND(name) library.bind(name##_, #name)
  RISER_RCCL_FUNCTIONS(RISER_RCCL_BIND);
#undef RISER_RCCL_BIND
  ncclUniqueId id{};
  const std::vector<std::string> ids = bootstrap.gather_results([&] {
    if (bootstrap.rank() == 0) check(ncclGetUniqueId_(&id), "ncclGetUniqueId");
    return std::string(id.internal, sizeof id.internal);
  });
  ids.front().copy(id.internal, sizeof id.internal);
  check(ncclCommInitRank_(&comm_, bootstrap.size(), id, bootstrap.rank()), "ncclCommInitRank");
}

Rccl::~Rccl() {
  // After a failure, this could wait for the other ranks for ever.
  if (std::uncaught_exceptions() == 0) ncclCommDestroy_(comm_);
}

std::string Rccl::version() const {
  int code = 0;
  check(ncclGetVersion_(&code), "ncclGetVersion");
  const int per_major = code < NCCL_VERSION(2, 9, 0) ? 1000 : 10'000;
  return formatted("{}.{}.{}", code / per_major, code % per_major / 100, code % 100);
}

void Rccl::operator()(std::span<const Call> calls, hipStream_t stream) const {
  if (calls.size() > 1) check(ncclGroupStart_(), "ncclGroupStart");
  for (const Call& call : calls) enqueue_one(call, stream);
  if (calls.size() > 1) check(ncclGroupEnd_(), "ncclGroupEnd");
}

void Rccl::enqueue_one(const Call& call, hipStream_t stream) const {
  const auto type = static_cast<ncclDataType_t>(call.type);
  const auto op = static_cast<ncclRedOp_t>(call.op);
  const auto enqueue = [&](auto function, auto... middle) {
    check(function(call.input, call.output, call.count, type, middle..., comm_, stream),
          name_of(call.collective));
  };
  switch (call.collective) {
    case Collective::all_reduce:
      return enqueue(ncclAllReduce_, op);
    case Collective::broadcast:
      return enqueue(ncclBroadcast_, call.root);
    case Collective::gather:
      return enqueue(ncclGather_, call.root);
    case Collective::reduce:
      return enqueue(ncclReduce_, op, call.root);
    case Collective::all_gather:
      return enqueue(ncclAllGather_);
    case Collective::reduce_scatter:
      return enqueue(ncclReduceScatter_, op);
    case Collective::scatter:
      return enqueue(ncclScatter_, call.root);
    case Collective::all_to_all:
      return enqueue(ncclAllToAll_);
    case Collective::send:
      return check(ncclSend_(call.input, call.count, type, call.root, comm_, stream), "ncclSend");
    case Collective::recv:
      return check(ncclRecv_(call.output, call.count, type, call.root, comm_, stream), "ncclRecv");
    case Collective::all_to_all_v:
      return;  // Its messages follow.
  }
}

void Rccl::check(ncclResult_t result, std::string_view function) const {
  if (result == ncclSuccess) return;
  fail(ErrorCode::system, "RCCL's {} failed: {}", function, ncclGetErrorString_(result));
}

}  // namespace riser::perf
