#include "api/mpi/progress_hook.hpp"

#include <dlfcn.h>

#include "api/mpi/library.hpp"
#include "api/mpi/open_work.hpp"

namespace riser::mpi {
namespace {

bool is_installed = false;
/// MPICH's test of an open request makes progress, which would take the hook's lock again.
int (*is_complete)(MPI_Request) = nullptr;

}  // namespace

#if defined(OPEN_MPI)

void install_progress_hook() {
  using Register = int(int (*)());
  auto* add = reinterpret_cast<Register*>(dlsym(RTLD_DEFAULT, "opal_progress_register"));
  const auto hook = [] {
    advance_open_work();
    return 0;
  };
  is_installed = add != nullptr && add(hook) == 0;
}

#elif defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40300000

/// MPICH takes a lock to call a hook, so it has one only while there is open work.
void install_progress_hook() {
  static auto* const start =
      reinterpret_cast<decltype(&MPIX_Async_start)>(dlsym(RTLD_DEFAULT, "PMPIX_Async_start"));
  is_complete =
      reinterpret_cast<decltype(is_complete)>(dlsym(RTLD_DEFAULT, "PMPIX_Request_is_complete"));
  is_installed = start != nullptr && is_complete != nullptr;
  if (!is_installed) return;
  set_mpi_hook([] {
    const auto hook = [](MPIX_Async_thing) -> int {
      return advance_for_mpi() ? MPIX_ASYNC_NOPROGRESS : MPIX_ASYNC_DONE;
    };
    start(hook, nullptr, MPIX_STREAM_NULL);
  });
}

#else

void install_progress_hook() {}

#endif

bool has_progress_hook() { return is_installed; }

bool test_in_hook(MPI_Request* request) {
  int has_ended = 0;
  if (is_complete == nullptr || is_complete(*request) != 0)
    check(PMPI_Test(request, &has_ended, MPI_STATUS_IGNORE));
  return has_ended != 0;
}

}  // namespace riser::mpi
