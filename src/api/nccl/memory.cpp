// The entry points about memory. Only a put needs a buffer registered, though host ranks gain from
// a window, and Riser has nothing to release. It keeps the books so that misuse is still named.
#include "api/nccl/memory.hpp"

#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>

#include "api/nccl/boundary.hpp"
#include "api/nccl/handles.hpp"
#include "comm/memory.hpp"
#include "one_sided/one_sided.hpp"

using namespace riser;
using namespace riser::nccl;

namespace {

struct Registration {
  void* buffer;
  std::uint64_t number = 0;  ///< Of a window, as a target of puts.
};

using Registrations = std::unordered_map<const void*, Registration>;

struct Registry {
  Registrations buffers;
  Registrations windows;
  bool suspended = false;
};

struct Registries {
  std::mutex mutex;
  std::map<std::weak_ptr<Comm>, Registry, std::owner_less<>> by_comm;
  std::uintptr_t next_handle = 0x5216'0000'0000'0000;
};

/// Never destroyed: allocators deregister during exit.
Registries& registries() {
  static auto* all = new Registries;
  return *all;
}

template <class Use>
auto with_registry(ncclComm_t comm, Use use) {
  const std::shared_ptr<Comm> self = comm_of(comm);
  const std::scoped_lock lock(registries().mutex);
  auto& by_comm = registries().by_comm;
  if (!by_comm.contains(self)) {
    std::erase_if(by_comm, [](const auto& entry) { return entry.first.expired(); });
  }
  return use(by_comm[self]);
}

/// Null for an empty buffer, as in NCCL.
void* add_registration(ncclComm_t comm, Registrations Registry::* kind, void* buff,
                       std::size_t size, std::uint64_t number = 0) {
  return with_registry(comm, [&](Registry& registry) -> void* {
    if (size == 0) return nullptr;
    if (buff == nullptr) fail(ErrorCode::invalid_argument, "buff is null");
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto* handle = reinterpret_cast<void*>(registries().next_handle++);
    (registry.*kind)[handle] = {buff, number};
    return handle;
  });
}

Registrations::iterator find(Registrations& registrations, const void* handle, const char* name) {
  const auto entry = registrations.find(handle);
  if (entry == registrations.end()) {
    fail(ErrorCode::invalid_argument, "{} ({}) is not registered with this communicator", name,
         handle);
  }
  return entry;
}

void remove_registration(ncclComm_t comm, Registrations Registry::* kind, const void* handle,
                         const char* name) {
  with_registry(comm, [&](Registry& registry) {
    if (handle != nullptr) (registry.*kind).erase(find(registry.*kind, handle, name));
  });
}

std::uint64_t statistic(ncclComm_t comm, int stat) {
  const std::uint64_t vram_bytes = comm_of(comm)->vram_bytes();
  switch (stat) {
    case ncclStatGpuMemSuspend:
      return 0;
    case ncclStatGpuMemSuspended:
      return with_registry(comm,
                           [](const Registry& registry) { return registry.suspended ? 1 : 0; });
    case ncclStatGpuMemPersist:
    case ncclStatGpuMemTotal:
      return vram_bytes;
    default:
      fail(ErrorCode::invalid_argument, "stat is {}, but it must be from 0 to 3", stat);
  }
}

}  // namespace

std::uint64_t riser::nccl::number_of_window(ncclComm_t comm, ncclWindow_t window,
                                            const char* name) {
  return with_registry(comm, [&](Registry& registry) {
    return find(registry.windows, window, name)->second.number;
  });
}

ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return guarded(__func__, [&] {
    void*& buffer = required(ptr, "ptr");
    buffer = nullptr;
    buffer = allocate_buffer(size);
  });
}

ncclResult_t ncclMemFree(void* ptr) {
  return guarded(__func__, [&] { free_buffer(ptr); });
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle) {
  return guarded(__func__, [&] {
    required(handle, "handle") = nullptr;
    *handle = add_registration(comm, &Registry::buffers, buff, size);
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return guarded(__func__,
                 [&] { remove_registration(comm, &Registry::buffers, handle, "handle"); });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags) {
  return guarded(__func__, [&] {
    required(win, "win") = nullptr;
    if ((winFlags & ~(NCCL_WIN_COLL_SYMMETRIC | NCCL_WIN_STRICT_ORDERING)) != 0) {
      fail(ErrorCode::invalid_argument,
           "winFlags is {}, but it may hold only NCCL_WIN_COLL_SYMMETRIC and "
           "NCCL_WIN_STRICT_ORDERING",
           winFlags);
    }
    if (size != 0) required(static_cast<std::byte*>(buff), "buff");
    const std::uint64_t number =
        comm_of(comm)->one_sided().targets().add({static_cast<std::byte*>(buff), size});
    *win =
        static_cast<ncclWindow_t>(add_registration(comm, &Registry::windows, buff, size, number));
    if (size != 0) share_buffer(buff);
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  return guarded(__func__, [&] {
    if (win != nullptr)
      comm_of(comm)->one_sided().targets().remove(number_of_window(comm, win, "win"));
    remove_registration(comm, &Registry::windows, win, "win");
  });
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** outUserPtr) {
  return guarded(__func__, [&] {
    required(outUserPtr, "outUserPtr") = nullptr;
    with_registry(comm, [&](Registry& registry) {
      if (win != nullptr) *outUserPtr = find(registry.windows, win, "win")->second.buffer;
    });
  });
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  return guarded(__func__, [&] {
    if (flags != NCCL_SUSPEND_MEM) {
      fail(ErrorCode::invalid_argument, "flags is {}, but it must be NCCL_SUSPEND_MEM", flags);
    }
    with_registry(comm, [](Registry& registry) { registry.suspended = true; });
  });
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  return guarded(__func__, [&] {
    with_registry(comm, [](Registry& registry) { registry.suspended = false; });
  });
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value) {
  return guarded(__func__, [&] {
    // A C caller may pass any int, which C++ would not let the enumeration hold.
    int number = 0;
    std::memcpy(&number, &stat, sizeof number);
    required(value, "value") = statistic(comm, number);
  });
}
