#include "api/nccl/operators.hpp"

#include <cstring>
#include <map>
#include <mutex>

#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "base/names.hpp"
#include "comm/validation.hpp"

namespace riser::nccl {
namespace {

/// The premultiplied sums of all communicators.
class Operators {
 public:
  struct Operator {
    ncclComm_t comm;
    std::weak_ptr<Comm> self;
    DataType type;
    Factor factor;
  };

  /// Never destroyed: callers may still destroy operators during exit.
  static Operators& instance() {
    static auto* operators = new Operators;
    return *operators;
  }

  int add(Operator created) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(live_, [](const auto& entry) { return entry.second.self.expired(); });
    do {
      last_ = last_ == ncclMaxRedOp - 1 ? ncclNumOps : last_ + 1;
    } while (live_.contains(last_));
    live_.emplace(last_, std::move(created));
    return last_;
  }

  Operator at(int op, ncclComm_t comm) {
    const std::scoped_lock lock(mutex_);
    return find(op, comm)->second;
  }

  void remove(int op, ncclComm_t comm) {
    const std::scoped_lock lock(mutex_);
    live_.erase(find(op, comm));
  }

 private:
  std::map<int, Operator>::iterator find(int op, ncclComm_t comm) {
    const auto entry = live_.find(op);
    if (entry == live_.end() || entry->second.comm != comm) {
      fail(ErrorCode::invalid_argument,
           "op is {}, which ncclRedOpCreatePreMulSum has not made for this comm, or which has been "
           "destroyed",
           op);
    }
    return entry;
  }

  std::mutex mutex_;
  std::map<int, Operator> live_;
  int last_ = ncclNumOps - 1;
};

}  // namespace

void refuse_type(int number) {
  fail(ErrorCode::invalid_argument, "datatype is {}, but it must be from 0 to {}", number,
       kValueCount<DataType> - 1);
}

void set_created_operator(Call& call, int number, ncclComm_t comm) {
  const Operators::Operator created = Operators::instance().at(number, comm);
  if (created.type != call.type) {
    fail(ErrorCode::invalid_argument, "op was made for {}, but datatype is {}",
         name_of(created.type), name_of(call.type));
  }
  call.factor = created.factor;
}

}  // namespace riser::nccl

using namespace riser;
using namespace riser::nccl;

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return guarded(__func__, [&] {
    ncclRedOp_t& result = required(op, "op");
    const std::shared_ptr<Comm> self = comm_of(comm);
    const DataType type = type_of(datatype);
    const int place = number_of(residence);
    if (place != ncclScalarDevice && place != ncclScalarHostImmediate) {
      fail(ErrorCode::invalid_argument, "residence is {}, but it must be 0 or 1", place);
    }
    validate_buffer(scalar, "scalar", place == ncclScalarDevice && self->card());
    Factor factor;
    if (place == ncclScalarDevice) {
      factor.address = scalar;
    } else {
      std::memcpy(&factor.bits, scalar, element_bytes(type));
    }
    result = static_cast<ncclRedOp_t>(Operators::instance().add({comm, self, type, factor}));
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return guarded(__func__, [&] { Operators::instance().remove(number_of(op), comm); });
}
