// The requests that the program gets for collectives which the shim leaves open.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "api/mpi/exchange.hpp"
#include "riser/error.hpp"

namespace riser::mpi {

/// For which calls the shim can give the program a request of its own making.
enum class RequestSupport : std::uint8_t { none, without_lists, all };

/// Of this process, by now.
RequestSupport own_request_support();

inline bool covers(RequestSupport support, const Arguments& arguments) {
  const bool has_lists = arguments.send.lists != nullptr || arguments.receive.lists != nullptr;
  return support >= (has_lists ? RequestSupport::all : RequestSupport::without_lists);
}

/// The communicator whose handler gets an open call's error. That is its own until the program
/// frees it, and then MPI_COMM_WORLD. It is null if a handler has freed it, and so has heard
/// already.
using ErrorComm = std::shared_ptr<const std::atomic<MPI_Comm>>;

/// The program gets a receive from this process itself, which the shim satisfies at the end. So all
/// of MPI's waits and tests work on it, in any mix with other requests.
class Request {
 public:
  Request(const Arguments& arguments, ErrorComm error_comm);

  /// For another nonblocking call, if the last never became pending.
  void renew(MPI_Request* handle) { handle_ = handle; }
  /// Writes the program's handle, unless that has been done. For a nonblocking call, this or
  /// complete() must come before it returns.
  void make_pending();
  /// An error goes to the communicator's handler now, and makes the program's wait fail.
  void complete(const Error* error);

 private:
  std::string_view function_;
  ErrorComm error_comm_;
  MPI_Request* handle_;
  std::optional<PrivateTag> tag_;  ///< Once it is pending.
};

/// `start` is called for each MPI_Start of that request, and lasts until it is freed.
void add_persistent_request(MPI_Request request, std::function<void()> start);

/// Follows the library's own start of these requests, and returns its result.
int after_start(int result, int count, MPI_Request* requests);
/// Takes the place of MPI's, and passes its own requests on.
int free_request(MPI_Request* request);

/// For those that the program has not freed.
void drop_persistent_requests();

/// Logs the error, and gives it to the communicator's handler, unless that is null. Returns MPI's
/// code for it.
int raise(std::string_view function, MPI_Comm comm, const Error& error);
/// Whether this thread is within raise().
bool is_in_error_handler();

/// For each call that gives or starts a request, since a wait for one that has ended makes no
/// progress. Any thread may call it.
void progress_now_and_then();

}  // namespace riser::mpi
