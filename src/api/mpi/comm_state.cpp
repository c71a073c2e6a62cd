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
  using States = std::map<MPI_Comm, std::unique_ptr<CommState>>;

  std::mutex mutex;
  States states;
};

/// Changes whenever a state leaves the registry, since MPI reuses handles.
std::atomic<std::uint64_t> registry_epoch{1};

struct Lookup {
  MPI_Comm comm;
  std::uint64_t epoch;
  CommState* state;
};
thread_local Lookup last_lookup{};

/// A communicator that this thread is freeing. Those callbacks may free others.
struct PendingFree {
  MPI_Comm comm;
  std::unique_ptr<CommState> state;
  PendingFree* outer;
};
thread_local PendingFree* innermost_free = nullptr;

std::unique_ptr<CommState> unregister_state(MPI_Comm comm) {
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  auto entry = registry.states.extract(comm);
  if (!entry) return nullptr;
  ++registry_epoch;
  return std::move(entry.mapped());
}

CommState* register_state(MPI_Comm comm, std::unique_ptr<CommState> state) {
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  return (registry.states[comm] = std::move(state)).get();
}

CommState* find_state(MPI_Comm comm) {
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  const auto entry = registry.states.find(comm);
  return entry != registry.states.end() ? entry->second.get() : nullptr;
}

/// An attribute tells of a free that goes round the shim, as those of Open MPI's Fortran do.
void watch_for_free(MPI_Comm comm) {
  static const int key = [] {
    const auto on_free = [](MPI_Comm freed, int, void*, void*) -> int {
      unregister_state(freed);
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
  for (PendingFree* pending = innermost_free; pending != nullptr; pending = pending->outer) {
    if (pending->comm != comm) continue;
    if (!pending->state) pending->state = std::make_unique<CommState>(comm);
    return pending->state.get();
  }

  const std::uint64_t epoch = registry_epoch;
  CommState* state = find_state(comm);
  if (state == nullptr) {
    if (!is_running()) return nullptr;
    auto made = std::make_unique<CommState>(comm);
    watch_for_free(comm);
    state = register_state(comm, std::move(made));
  }
  last_lookup = {comm, epoch, state};
  return state;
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

void CommState::shut_down() {
  if (comm_pair_) comm_pair_->leak_card_resources();
  comm_pair_.reset();
  warming_up_ = false;
}

CommState* comm_state_of(MPI_Comm comm) {
  const Lookup& last = last_lookup;
  return last.comm == comm && last.epoch == registry_epoch ? last.state : look_up(comm);
}

int free_communicator(MPI_Comm* comm, int (*library_free)(MPI_Comm*)) {
  require_own_mpi();
  if (comm == nullptr) return library_free(comm);
  PendingFree pending{*comm, unregister_state(*comm), innermost_free};
  innermost_free = &pending;
  // Also when an error handler throws. A communicator that MPI would not free keeps its state.
  int result = MPI_ERR_OTHER;
  const auto end = [&](PendingFree* ended) {
    innermost_free = ended->outer;
    if (result != MPI_SUCCESS && ended->state) register_state(ended->comm, std::move(ended->state));
  };
  const std::unique_ptr<PendingFree, decltype(end)> ending(&pending, end);
  result = library_free(comm);
  return result;
}

/// MPI_COMM_SELF's attributes go first, and in reverse order. So this follows the program's own.
void shut_down_at_finalize() {
  const auto on_finalize = [](MPI_Comm, int, void*, void*) -> int {
    auto& registry = process_wide<Registry>();
    const std::scoped_lock lock(registry.mutex);
    for (const auto& entry : registry.states) entry.second->shut_down();
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr));
  check(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
  check(PMPI_Comm_free_keyval(&key));
}

void drop_all_comm_states() {
  Registry::States dropped;
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  ++registry_epoch;
  dropped.swap(registry.states);
  for (const auto& entry : dropped) entry.second->shut_down();
}

}  // namespace riser::mpi
