#include "api/mpi/library.hpp"

#include <array>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/fork.hpp"
#include "base/log.hpp"

namespace riser::mpi {
namespace {

struct KnownMpi {
  std::string_view name;
  const char* symbol;  ///< A part of its ABI that no other has.
};

constexpr std::array kFamilies{KnownMpi{"Open MPI", "ompi_mpi_comm_world"},
                               KnownMpi{"MPICH", "MPIR_Dup_fn"}};

#if defined(OPEN_MPI)
constexpr std::string_view kOwnFamily = "Open MPI";
#elif defined(MPICH)
constexpr std::string_view kOwnFamily = "MPICH";
#else
constexpr std::string_view kOwnFamily = "another MPI";
#endif

/// The shim brings its own MPI along, which may come before the program's or after it.
bool check_family() {
  for (const auto& [name, symbol] : kFamilies) {
    if (name == kOwnFamily || !is_loaded(symbol)) continue;
    write_log(LogLevel::warn,
              formatted("this libriser_mpi.so was built for {}, but the program runs on {}; start "
                        "it with `riser run --` instead, which picks the shim for its MPI",
                        kOwnFamily, name));
    std::_Exit(EXIT_FAILURE);
  }
  return true;
}

MPI_Comm make_quiet_communicator() {
  MPI_Group self = MPI_GROUP_NULL;
  MPI_Comm quiet = MPI_COMM_NULL;
  constexpr int kRareTag = 31'413;
  check(PMPI_Comm_group(MPI_COMM_SELF, &self));
  check(PMPI_Comm_create_group(MPI_COMM_SELF, self, kRareTag, &quiet));
  check(PMPI_Group_free(&self));
  check(PMPI_Comm_set_errhandler(quiet, MPI_ERRORS_RETURN));
  return quiet;
}

struct Tags {
  std::mutex mutex;
  std::vector<int> unused;
  int next = 0;
};

}  // namespace

void require_own_mpi() { [[maybe_unused]] static const bool checked = check_family(); }

bool is_running() {
  int initialised = 0;
  int finalised = 0;
  PMPI_Initialized(&initialised);
  PMPI_Finalized(&finalised);
  return initialised != 0 && finalised == 0;
}

MPI_Comm quiet_communicator() {
  static MPI_Comm quiet = make_quiet_communicator();
  return quiet;
}

PrivateTag::PrivateTag() {
  auto& tags = process_wide<Tags>();
  const std::scoped_lock lock(tags.mutex);
  if (tags.unused.empty()) tags.unused.push_back(tags.next++);
  tag_ = tags.unused.back();
  tags.unused.pop_back();
}

PrivateTag::~PrivateTag() {
  auto& tags = process_wide<Tags>();
  const std::scoped_lock lock(tags.mutex);
  tags.unused.push_back(tag_);
}

Membership Membership::of(MPI_Comm comm) {
  Membership membership{comm};
  int is_inter = 0;
  check(PMPI_Comm_test_inter(comm, &is_inter));
  check(PMPI_Comm_rank(comm, &membership.rank));
  check(PMPI_Comm_size(comm, &membership.size));
  if (is_inter != 0) check(PMPI_Comm_remote_size(comm, &membership.remote_size));
  return membership;
}

void LibraryPeers::release_request() {
  if (pending_ == MPI_REQUEST_NULL) return;
  PMPI_Grequest_complete(pending_);
  PMPI_Wait(&pending_, MPI_STATUS_IGNORE);
}

std::string LibraryPeers::name() const {
  std::array<char, MPI_MAX_OBJECT_NAME + 1> text{};
  int length = 0;
  PMPI_Comm_get_name(membership_.comm, text.data(), &length);
  return text.data();
}

int LibraryPeers::least(int value) {
  check(RISER_MPI_LIBRARY(MPI_Allreduce)(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MIN,
                                         membership_.comm));
  return value;
}

void LibraryPeers::broadcast(std::span<std::byte> bytes) {
  check(RISER_MPI_LIBRARY(MPI_Bcast)(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0,
                                     membership_.comm));
}

/// Tests a request that cannot complete. A probe would not do: one that finds a message makes no
/// progress, and in MPICH neither does one on MPI_COMM_SELF.
void LibraryPeers::progress() noexcept {
  if (pending_ == MPI_REQUEST_NULL) {
    PMPI_Grequest_start([](void*, MPI_Status*) -> int { return MPI_SUCCESS; },
                        [](void*) -> int { return MPI_SUCCESS; },
                        [](void*, int) -> int { return MPI_SUCCESS; }, nullptr, &pending_);
  }
  int completed = 0;
  PMPI_Test(&pending_, &completed, MPI_STATUS_IGNORE);
}

}  // namespace riser::mpi
