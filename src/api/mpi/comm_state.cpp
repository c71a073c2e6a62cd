#include "api/mpi/comm_state.hpp"

#include <atomic>
#include <map>
#include <mutex>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"

namespace riser::mpi {
namespace {

/// By then MPI has spent about as long on the communicator as a start takes.
constexpr int kWarmUpCalls = 1000;
/// This much of a block takes about as long as a small call.
constexpr std::uint64_t kBytesPerCall = 4096;

int read_warm_up_calls() try {
  return read_count("RISER_MPI_WARMUP").value_or(kWarmUpCalls);
} catch (const Error& error) {
  log(LogLevel::warn, "{}", error.what());
  return kWarmUpCalls;
}

/// States are not kept as attributes, since the program's delete callbacks may make collective
/// calls, and neither MPI lets attributes be read or set safely from there.
struct Registry {
  using CommStates = std::map<MPI_Comm, std::unique_ptr<CommState>>;

  std::mutex mutex;
  CommStates comm_states;
};

/// Changes whenever a state leaves the registry, since MPI reuses handles.
std::atomic<std::uint64_t> registry_epoch{1};

struct Recent {
  MPI_Comm comm;
  std::uint64_t epoch;
  CommState* comm_state;
};
thread_local Recent recent{};

/// A communicator that this thread is freeing. Those callbacks may free others.
struct Farewell {
  MPI_Comm comm;
  std::unique_ptr<CommState> comm_state;
  Farewell* outer;
};
thread_local Farewell* innermost_farewell = nullptr;

std::unique_ptr<CommState> withdraw(MPI_Comm comm) {
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  auto entry = registry.comm_states.extract(comm);
  if (!entry) return nullptr;
  ++registry_epoch;
  return std::move(entry.mapped());
}

CommState* enrol(MPI_Comm comm, std::unique_ptr<CommState> comm_state) {
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  return (registry.comm_states[comm] = std::move(comm_state)).get();
}

CommState* find_enrolled(MPI_Comm comm) {
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  const auto entry = registry.comm_states.find(comm);
  return entry != registry.comm_states.end() ? entry->second.get() : nullptr;
}

/// An attribute tells of a free that goes round the shim, as those of Open MPI's Fortran do.
void watch_for_free(MPI_Comm comm) {
  static const int key = [] {
    const auto on_free = [](MPI_Comm freed, int, void*, void*) -> int {
      withdraw(freed);
      return MPI_SUCCESS;
    };
    int made = MPI_KEYVAL_INVALID;
    check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &made, nullptr));
    return made;
  }();
  if (comm != MPI_COMM_WORLD && comm != MPI_COMM_SELF)
    check(PMPI_Comm_set_attr(comm, key, nullptr));
}

CommState* look_up(MPI_Comm comm) {
  require_own_mpi();
  if (comm == MPI_COMM_NULL) return nullptr;
  for (Farewell* farewell = innermost_farewell; farewell != nullptr; farewell = farewell->outer) {
    if (farewell->comm != comm) continue;
    if (!farewell->comm_state) farewell->comm_state = std::make_unique<CommState>(comm);
    return farewell->comm_state.get();
  }

  const std::uint64_t epoch = registry_epoch;
  CommState* comm_state = find_enrolled(comm);
  if (comm_state == nullptr) {
    if (!is_running()) return nullptr;
    auto made = std::make_unique<CommState>(comm);
    watch_for_free(comm);
    comm_state = enrol(comm, std::move(made));
  }
  recent = {comm, epoch, comm_state};
  return comm_state;
}

}  // namespace

CommState::CommState(MPI_Comm comm)
    : membership_(Membership::of(comm)),
      warming_up_(!membership_.is_inter() && membership_.size > 1 &&
                  membership_.size <= kMaxRanks) {
  if (comm == MPI_COMM_WORLD) calls_left_ = 0;
}

void CommState::warm_up(std::uint64_t block_bytes, Peers& peers) {
  static const int wanted = read_warm_up_calls();
  // A launcher may give the setting to some ranks only.
  if (!calls_left_) calls_left_ = peers.least(wanted);
  *calls_left_ -= static_cast<std::int64_t>(1 + block_bytes / kBytesPerCall);
  if (*calls_left_ >= 0) return;
  warming_up_ = false;
  comm_pair_ = CommPair::start(peers);
}

void CommState::retire() {
  if (comm_pair_) comm_pair_->forsake_card();
  comm_pair_.reset();
  warming_up_ = false;
}

CommState* comm_state_of(MPI_Comm comm) {
  const Recent& last = recent;
  return last.comm == comm && last.epoch == registry_epoch ? last.comm_state : look_up(comm);
}

int free_communicator(MPI_Comm* comm, int (*library_free)(MPI_Comm*)) {
  require_own_mpi();
  if (comm == nullptr) return library_free(comm);
  Farewell farewell{*comm, withdraw(*comm), innermost_farewell};
  innermost_farewell = &farewell;
  // Also when an error handler throws. A communicator that MPI would not free keeps its state.
  int result = MPI_ERR_OTHER;
  const auto end = [&](Farewell* ended) {
    innermost_farewell = ended->outer;
    if (result != MPI_SUCCESS && ended->comm_state)
      enrol(ended->comm, std::move(ended->comm_state));
  };
  const std::unique_ptr<Farewell, decltype(end)> ending(&farewell, end);
  result = library_free(comm);
  return result;
}

/// MPI_COMM_SELF's attributes go first, and in reverse order. So this follows the program's own.
void retire_at_finalize() {
  const auto on_finalize = [](MPI_Comm, int, void*, void*) -> int {
    auto& registry = process_wide<Registry>();
    const std::scoped_lock lock(registry.mutex);
    for (const auto& entry : registry.comm_states) entry.second->retire();
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr));
  check(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
  check(PMPI_Comm_free_keyval(&key));
}

void drop_all_comm_states() {
  Registry::CommStates dropped;
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  ++registry_epoch;
  dropped.swap(registry.comm_states);
  for (const auto& entry : dropped) entry.second->retire();
}

}  // namespace riser::mpi
