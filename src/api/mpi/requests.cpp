#include "api/mpi/requests.hpp"

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "api/mpi/progress_hook.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/last_error.hpp"

namespace riser::mpi {
namespace {

using Start = std::shared_ptr<const std::function<void()>>;

thread_local int handler_depth = 0;

struct PersistentRequests {
  std::mutex mutex;
  std::map<MPI_Request, Start> starts;
};

/// How many of them have a handle with this one's hash. So MPI's own requests seldom pay for the
/// lock.
std::atomic<int>& count_like(MPI_Request request) {
  static std::array<std::atomic<int>, 256> counts{};
  return counts[std::hash<MPI_Request>()(request) * kGoldenRatio >> 56];
}

Start find_start(MPI_Request request) {
  if (count_like(request) == 0) return nullptr;
  auto& registry = process_wide<PersistentRequests>();
  const std::scoped_lock lock(registry.mutex);
  const auto entry = registry.starts.find(request);
  return entry != registry.starts.end() ? entry->second : nullptr;
}

/// From version 5, its Fortran bindings take the request of a call with lists for a collective's,
/// and store their copies of the lists in it.
bool is_newer_open_mpi() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  PMPI_Get_library_version(text.data(), &length);
  const std::string_view version(text.data());
  return version.starts_with("Open MPI") && !version.starts_with("Open MPI v3") &&
         !version.starts_with("Open MPI v4");
}

void post_receive(int source, int tag, MPI_Request* handle) {
  check(PMPI_Irecv(nullptr, 0, MPI_BYTE, source, tag, quiet_communicator(), handle));
}

}  // namespace

RequestSupport own_request_support() {
  static const bool is_at_risk = is_newer_open_mpi();
  static const bool began_with_fortran = is_at_risk && is_loaded("pmpi_init_");
  if (!has_progress_hook()) return RequestSupport::none;
  return began_with_fortran || (is_at_risk && has_fortran_called()) ? RequestSupport::without_lists
                                                                    : RequestSupport::all;
}

Request::Request(const Arguments& arguments, ErrorComm error_comm)
    : function_(name_of(arguments.function, arguments.form)),
      error_comm_(std::move(error_comm)),
      handle_(arguments.request) {
  if (!covers(own_request_support(), arguments)) {
    fail(ErrorCode::invalid_usage,
         "under this Open MPI, Fortran's bindings must be loaded before MPI_Init");
  }
  if (arguments.form != Form::persistent) return;
  check(
      PMPI_Recv_init(nullptr, 0, MPI_BYTE, 0, tag_.emplace().get(), quiet_communicator(), handle_));
}

void Request::make_pending() {
  if (!tag_) post_receive(0, tag_.emplace().get(), handle_);
}

void Request::complete(const Error* error) {
  // A receive from nobody is complete from the start, and costs far less than a message.
  if (!tag_ && error == nullptr) return post_receive(MPI_PROC_NULL, 0, handle_);
  make_pending();
  // Also when a handler throws, since the tag's next owner would otherwise satisfy this receive.
  const auto satisfy = [error](const PrivateTag* tag) {
    // A byte is too long for the receive.
    const std::byte byte{};
    PMPI_Send(&byte, error != nullptr ? 1 : 0, MPI_BYTE, 0, tag->get(), quiet_communicator());
  };
  const std::unique_ptr<const PrivateTag, decltype(satisfy)> ending(&tag_.value(), satisfy);
  if (error != nullptr) raise(function_, *error_comm_, *error);
}

void add_persistent_request(MPI_Request request, std::function<void()> start) {
  auto& registry = process_wide<PersistentRequests>();
  const std::scoped_lock lock(registry.mutex);
  registry.starts[request] = std::make_shared<const std::function<void()>>(std::move(start));
  ++count_like(request);
}

int after_start(int result, int count, MPI_Request* requests) {
  if (result != MPI_SUCCESS) return result;
  for (MPI_Request request : std::span(requests, count)) {
    if (const Start start = find_start(request)) {
      (*start)();
      progress_now_and_then();
    }
  }
  return result;
}

int free_request(MPI_Request* request) {
  Start freed;
  if (request != nullptr && count_like(*request) != 0) {
    auto& registry = process_wide<PersistentRequests>();
    const std::scoped_lock lock(registry.mutex);
    if (auto entry = registry.starts.extract(*request)) {
      freed = std::move(entry.mapped());
      --count_like(*request);
    }
  }
  return RISER_MPI_LIBRARY(MPI_Request_free)(request);
}

void drop_persistent_requests() {
  std::map<MPI_Request, Start> dropped;
  auto& registry = process_wide<PersistentRequests>();
  const std::scoped_lock lock(registry.mutex);
  dropped.swap(registry.starts);
}

int raise(std::string_view function, MPI_Comm comm, const Error& error) {
  record_error(function, error.what());
  const auto leave = [](int* depth) { --*depth; };
  const std::unique_ptr<int, decltype(leave)> leaving(&++handler_depth, leave);
  if (comm != MPI_COMM_NULL) PMPI_Comm_call_errhandler(comm, MPI_ERR_OTHER);
  return MPI_ERR_OTHER;
}

bool is_in_error_handler() { return handler_depth != 0; }

void progress_now_and_then() {
  static thread_local std::uint32_t calls = 0;
  // A handler may be running within MPI's progress.
  if (++calls % kCallsBetweenProgress != 0 || is_in_error_handler()) return;
  const Membership self = Membership::of(quiet_communicator());
  LibraryPeers(self).progress();
}

}  // namespace riser::mpi
