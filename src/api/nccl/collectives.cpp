// The entry points that move data.
#include <cstring>

#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "base/names.hpp"
#include "comm/group.hpp"

using namespace riser;
using namespace riser::nccl;

namespace {

/// A C caller may pass any int, which C++ would not let the enumeration hold.
template <class Enum, class CEnum>
Enum convert(const CEnum& value, const char* name) {
  int number = 0;
  std::memcpy(&number, &value, sizeof number);
  if (number < 0 || static_cast<std::size_t>(number) >= kValueCount<Enum>) {
    fail(ErrorCode::invalid_argument, "{} is {}, but it must be from 0 to {}", name, number,
         kValueCount<Enum> - 1);
  }
  return static_cast<Enum>(number);
}

DataType type_of(const ncclDataType_t& datatype) { return convert<DataType>(datatype, "datatype"); }

}  // namespace

ncclResult_t ncclGroupStart() { return guarded(__func__, begin_group); }

ncclResult_t ncclGroupEnd() { return guarded(__func__, end_group); }

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           hipStream_t stream) {
  return guarded(__func__, [&] {
    submit(rank_of(comm),
           {Collective::all_reduce, sendbuff, recvbuff, count, type_of(datatype),
            convert<ReduceOp>(op, "op")},
           stream);
  });
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, hipStream_t stream) {
  return guarded(__func__, [&] {
    submit(
        rank_of(comm),
        {Collective::broadcast, sendbuff, recvbuff, count, type_of(datatype), ReduceOp::sum, root},
        stream);
  });
}

ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, hipStream_t stream) {
  return guarded(__func__, [&] {
    submit(rank_of(comm),
           {Collective::gather, sendbuff, recvbuff, count, type_of(datatype), ReduceOp::sum, root},
           stream);
  });
}
