#include "api/mpi/comm_state.hpp"

#include <sched.h>

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "api/mpi/start.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"
#include "comm/comm.hpp"

namespace riser::mpi {
namespace {

/// Most communicators make far fewer calls, and would never repay a start, or else far more.
constexpr int kWarmUpCalls = 1000;
/// This much of a block takes about as long as a small call.
constexpr std::uint64_t kBytesPerCall = 4096;

int read_warm_up_calls() try {
  return read_count("RISER_MPI_WARMUP").value_or(kWarmUpCalls);
} catch (const Error& error) {
  log(LogLevel::warn, "{}", error.what());
  return kWarmUpCalls;
}

/// What the ranks of MPI_COMM_WORLD have settled at its start.
struct Agreement {
  int warm_up_calls = kWarmUpCalls;
  RequestSupport request_support = RequestSupport::none;
};
Agreement agreement;

bool is_within_world(const Membership& membership) {
  MPI_Group own = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Group others = MPI_GROUP_NULL;
  int count = 0;
  check(PMPI_Comm_group(membership.comm, &own));
  check(PMPI_Comm_group(MPI_COMM_WORLD, &world));
  check(PMPI_Group_difference(own, world, &others));
  check(PMPI_Group_size(others, &count));
  for (MPI_Group* group : {&own, &world, &others}) {
    if (*group != MPI_GROUP_EMPTY) check(PMPI_Group_free(group));
  }
  return count == 0;
}

/// States are not kept as attributes, since the program's delete callbacks may make collective
/// calls, and neither MPI lets attributes be read or set safely from there.
struct Registry {
  using States = std::map<MPI_Comm, std::unique_ptr<CommState>>;

  std::mutex mutex;
  States states;
  /// Those that were freed amid a call, until it ends.
  std::map<CommState*, std::unique_ptr<CommState>> retired;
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

/// An attribute tells of a free that goes round the shim, as one by PMPI_Comm_free does.
void watch_for_free(MPI_Comm comm) {
  static const int key = [] {
    const auto on_free = [](MPI_Comm freed, int, void*, void*) -> int {
      CommState::retire(unregister_state(freed));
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
    if (!pending->state) {
      pending->state = std::make_unique<CommState>(comm);
      pending->state->begin_free();
    }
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

/// MPI_Finalize waits for the other ranks, so one that still waits for this rank in a served call
/// must learn before then that it has left. What this rank has sent ahead must first be out.
int stop_serving(MPI_Comm, int, void*, void*) {
  drop_persistent_requests();
  {
    auto& registry = process_wide<Registry>();
    const std::scoped_lock lock(registry.mutex);
    for (const auto& entry : registry.states) entry.second->shut_down();
    for (const auto& entry : registry.retired) entry.second->shut_down();
  }
  const Membership self = Membership::of(quiet_communicator());
  for (LibraryPeers peers(self); BackgroundScope::exists(); sched_yield()) {
    advance_open_work();
    peers.progress();
  }
  drop_open_work();
  return MPI_SUCCESS;
}

}  // namespace

CommState::CommState(MPI_Comm comm)
    : membership_(Membership::of(comm)),
      warming_up_(membership_.can_be_served()),
      tries_persistent_(warming_up_) {
  // Processes of another job have agreed on nothing with these.
  const Agreement agreed = warming_up_ && is_within_world(membership_) ? agreement : Agreement{};
  request_support_ = agreed.request_support;
  serves_all_ = agreed.warm_up_calls == 0;
  warm_up_calls_ = comm == MPI_COMM_WORLD ? 0 : agreed.warm_up_calls;
}

CommState::~CommState() {
  comm_pair_.reset();
  persistent_runner_.reset();
  // The list of open work may still have a runner that has just ended its last.
  advance_open_work();
}

void CommState::retire(std::unique_ptr<CommState> state) {
  if (!state) return;
  state->begin_free();
  if (state->depth_ == 0) return;
  state->is_freed_ = true;
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  registry.retired[state.get()].swap(state);
}

[[gnu::noinline]] void CommState::destroy() {
  std::unique_ptr<CommState> self;
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  self = std::move(registry.retired.extract(this).mapped());
}

void CommState::warm_up(std::uint64_t block_bytes, bool blocks, bool may_synchronise) {
  calls_ += static_cast<std::int64_t>(1 + block_bytes / kBytesPerCall);
  if (calls_ <= warm_up_calls_ || !(warm_up_calls_ == 0 ? blocks : may_synchronise)) return;
  warming_up_ = false;
  if (auto comm = start_comm(std::nullopt, "is left to MPI", peers_)) {
    const std::uint64_t chunk_bytes = comm->message_chunk_bytes();
    comm_pair_ = std::make_unique<CommPair>(std::move(comm));
    reused_calls_ = std::make_unique<ReusedCalls>(membership_, chunk_bytes);
  }
  tries_persistent_ = tries_persistent_ && comm_pair_;
}

std::shared_ptr<PersistentRunner> CommState::persistent_runner() {
  if (!std::exchange(tries_persistent_, false)) return persistent_runner_;
  if (auto comm = start_comm(std::nullopt, "leaves its persistent calls to MPI", peers_))
    persistent_runner_ = std::make_shared<PersistentRunner>(std::move(comm));
  return persistent_runner_;
}

void CommState::shut_down() {
  recent_calls_.clear();
  reused_calls_.reset();
  if (comm_pair_) comm_pair_->leak_card_resources();
  comm_pair_.reset();
  persistent_runner_.reset();
  warming_up_ = tries_persistent_ = false;
  peers_.release_request();
}

CommState* comm_state_of(MPI_Comm comm) {
  const Lookup& last = last_lookup;
  return last.comm == comm && last.epoch == registry_epoch ? last.state : look_up(comm);
}

int free_communicator(MPI_Comm* comm, int (*library_free)(MPI_Comm*)) {
  require_own_mpi();
  if (comm == nullptr || *comm == MPI_COMM_WORLD) return library_free(comm);
  PendingFree pending{*comm, unregister_state(*comm), innermost_free};
  innermost_free = &pending;
  if (pending.state) pending.state->begin_free();
  // Also when an error handler throws. A communicator that MPI would not free keeps its state.
  int result = MPI_ERR_OTHER;
  const auto end = [&](PendingFree* ended) {
    innermost_free = ended->outer;
    if (result != MPI_SUCCESS && ended->state)
      register_state(ended->comm, std::move(ended->state))->cancel_free();
    CommState::retire(std::move(ended->state));
  };
  const std::unique_ptr<PendingFree, decltype(end)> ending(&pending, end);
  result = library_free(comm);
  return result;
}

void start_serving() {
  // MPI_COMM_SELF's attributes go first, and in reverse order. So this follows the program's own.
  int key = MPI_KEYVAL_INVALID;
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop_serving, &key, nullptr));
  check(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
  check(PMPI_Comm_free_keyval(&key));

  const Membership world = Membership::of(MPI_COMM_WORLD);
  LibraryPeers peers(world);
  // A launcher may give the setting to some ranks only.
  agreement = {peers.least(read_warm_up_calls()),
               static_cast<RequestSupport>(peers.least(static_cast<int>(own_request_support())))};
  comm_state_of(MPI_COMM_WORLD)->comm_pair_for(0, true, true);
}

void drop_all_comm_states() {
  Registry::States dropped;
  {
    auto& registry = process_wide<Registry>();
    const std::scoped_lock lock(registry.mutex);
    ++registry_epoch;
    dropped.swap(registry.states);
  }
  for (auto& entry : dropped) {
    entry.second->shut_down();
    CommState::retire(std::move(entry.second));
  }
}

}  // namespace riser::mpi
