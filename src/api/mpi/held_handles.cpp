#include "api/mpi/held_handles.hpp"

#include <map>
#include <mutex>

#include "api/mpi/type_cache.hpp"
#include "base/fork.hpp"

namespace riser::mpi {
namespace {

template <class Handle>
class Holds {
 public:
  void hold(Handle handle) {
    const std::scoped_lock lock(mutex_);
    ++holds_[handle].count;
  }

  /// Says how many of the program's frees are due now.
  int release(Handle handle) {
    const std::scoped_lock lock(mutex_);
    return --holds_.at(handle).count == 0 ? holds_.extract(handle).mapped().frees : 0;
  }

  /// Says whether it is held, and so will be freed later.
  bool delay_free(Handle handle) {
    const std::scoped_lock lock(mutex_);
    const auto entry = holds_.find(handle);
    if (entry != holds_.end()) ++entry->second.frees;
    return entry != holds_.end();
  }

 private:
  struct Hold {
    int count = 0;
    int frees = 0;  ///< MPI_Type_get_contents may have given the same handle again.
  };

  std::mutex mutex_;
  std::map<Handle, Hold> holds_;
};

/// In MPICH, both handles are ints.
struct AllHolds {
  Holds<MPI_Datatype> types;
  Holds<MPI_Op> ops;
};

AllHolds& holds() { return process_wide<AllHolds>(); }

int free_in_library(MPI_Datatype* type) {
  // Another thread may get its handle before MPI returns.
  ++types_freed;
  const int result = RISER_MPI_LIBRARY(MPI_Type_free)(type);
  // Once more, since its attributes' callbacks may have made calls with it.
  ++types_freed;
  return result;
}

}  // namespace

void HeldHandles::add_type(MPI_Datatype type) {
  if (is_predefined(type) || (!types_.empty() && types_.back() == type)) return;
  types_.push_back(type);
  holds().types.hold(type);
}

void HeldHandles::add_op(MPI_Op op) {
  if (is_programs_own(op)) holds().ops.hold(op_.emplace(op));
}

HeldHandles::HeldHandles(const Exchange& exchange) {
  for (const Operand* operand : {&exchange.send, &exchange.receive}) {
    if (operand->blocks() != 0 && operand->uneven.empty()) add_type(operand->first.type);
    for (const Elements& block : operand->uneven) add_type(block.type);
  }
  add_op(exchange.op);
}

HeldHandles::~HeldHandles() {
  for (MPI_Datatype type : types_) {
    for (int frees = holds().types.release(type); frees != 0; --frees) {
      MPI_Datatype copy = type;
      free_in_library(&copy);
    }
  }
  if (op_ && holds().ops.release(*op_) != 0) RISER_MPI_LIBRARY(MPI_Op_free)(&*op_);
}

int free_type(MPI_Datatype* type) {
  if (type == nullptr || !holds().types.delay_free(*type)) return free_in_library(type);
  *type = MPI_DATATYPE_NULL;
  return MPI_SUCCESS;
}

int free_op(MPI_Op* op) {
  if (op == nullptr || !holds().ops.delay_free(*op)) return RISER_MPI_LIBRARY(MPI_Op_free)(op);
  *op = MPI_OP_NULL;
  return MPI_SUCCESS;
}

}  // namespace riser::mpi
