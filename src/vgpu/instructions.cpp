// What riser/device/cpu.hpp calls: a kernel's every access, checked, counted and modelled.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/format.hpp"
#include "riser/device.hpp"
#include "vgpu/workgroup.hpp"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace riser::vgpu {
namespace {

const Allocation& admit(Workgroup& group, const void* address, std::size_t bytes) {
  auto allocation = group.hardware().addresses.find(address);
  if (!allocation || !allocation->holds(address, bytes)) {
    group.fault(
        formatted("touches {} bytes at {}, outside any memory known to the card", bytes, address));
  }
  if (!group.hardware().addresses.may_access(group.dispatch().card, *allocation)) {
    group.fault(formatted("touches {}, which card {} was not given access to", address,
                          group.dispatch().card));
  }
  return *group.dispatch().touched.emplace_back(std::move(allocation));
}

/// One access by the running thread.
class Access {
 public:
  Access(const void* address, std::size_t bytes)
      : allocation_(locate(address, bytes)),
        backing_(allocation_.backing_of(address)),
        bytes_(bytes) {}

  void require_alignment() const {
    if (reinterpret_cast<std::uintptr_t>(backing_) % bytes_ != 0)
      group_.fault("makes a misaligned atomic access");
  }

  void load(void* value, Scope scope) const {
    count(scope == Scope::plain ? &RiserVgpuTraffic::payload_read : &RiserVgpuTraffic::flags_read);
    if (allocation_.origin == Origin::hdp_register) group_.fault("reads an HDP flush register");
    for_each_line(
        [&](const LineAddress& line, std::size_t offset, std::size_t done, std::size_t bytes) {
          void* piece = static_cast<std::byte*>(value) + done;
          if (scope == Scope::plain) {
            group_.memory().load(group_.wave(), line, offset, piece, bytes);
          } else {
            group_.memory().load_system(line, offset, piece, bytes);
          }
        });
#ifdef __SANITIZE_THREAD__
    // Lines are read out of ThreadSanitizer's sight, so it must be told that a flag was seen.
    if (scope == Scope::system) __tsan_acquire(backing_);
#endif
    // What PCIe returns for a read that nobody answers.
    if (path() == PeerPath::dead || path() == PeerPath::write_only)
      std::memset(value, 0xff, bytes_);
  }

  void store(const void* value, Scope scope) const {
    count(scope == Scope::plain ? &RiserVgpuTraffic::payload_written
                                : &RiserVgpuTraffic::flags_written);
    if (path() == PeerPath::dead) return;
    if (allocation_.origin == Origin::hdp_register &&
        group_.hardware().rig.are_bridged(card(), allocation_.home))
      group_.fault("flushes an HDP buffer that its writes bypass");
    constexpr std::uint64_t kCorruptionPeriod = 97;
    if (path() == PeerPath::corrupting && scope == Scope::plain &&
        ++group_.hardware().stores_to_peers % kCorruptionPeriod == 0) {
      std::vector<std::byte> damaged(bytes_);
      std::memcpy(damaged.data(), value, bytes_);
      damaged.back() ^= std::byte{0x10};
      return send(damaged.data(), scope);
    }
    send(value, scope);
  }

  [[nodiscard]] std::uint64_t exchange(std::uint64_t expected, std::uint64_t desired) const {
    require_own_vram();
    std::uint64_t found = 0;
    load(&found, Scope::system);
    if (found == expected) store_at_once(desired);
    return found;
  }

  void store_at_once(std::uint64_t value) const {
    require_own_vram();
    for_each_line([&](const LineAddress& line, std::size_t offset, std::size_t, std::size_t bytes) {
      group_.memory().write_through(make_write(line, offset, &value, bytes));
    });
  }

 private:
  [[nodiscard]] int card() const { return group_.dispatch().card; }

  void require_own_vram() const {
    if (allocation_.home != card())
      group_.fault("uses an atomic on remote memory, which needs PCIe atomics");
  }

  [[nodiscard]] const Allocation& locate(const void* address, std::size_t bytes) const {
    // Whatever is used often drifts to the back, where the search starts.
    auto& touched = group_.dispatch().touched;
    for (std::size_t i = touched.size(); i-- > 0;) {
      const Allocation& allocation = *touched[i];
      if (!allocation.holds(address, bytes)) continue;
      if (!allocation.live.load(std::memory_order_relaxed))
        group_.fault(formatted("touches {}, which has been freed", address));
      if (i + 4 < touched.size()) touched[i].swap(touched[i + 1]);
      return allocation;
    }
    return admit(group_, address, bytes);
  }

  [[nodiscard]] PeerPath path() const {
    const int home = allocation_.home;
    return home == kHost || home == card() ? PeerPath::ok
                                           : group_.hardware().rig.path(card(), home);
  }

  void count(std::uint64_t RiserVgpuTraffic::* kind) const {
    const auto add = [&](std::array<TrafficByHome, kMaxCards>& counters, std::uint64_t amount) {
      const std::atomic_ref shared(counters[card()][allocation_.home + 1].*kind);
      shared.store(shared.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
    };
    add(group_.hardware().traffic, bytes_);
    add(group_.hardware().accesses, 1);
  }

  void send(const void* value, Scope scope) const {
    for_each_line(
        [&](const LineAddress& line, std::size_t offset, std::size_t done, std::size_t bytes) {
          const void* piece = static_cast<const std::byte*>(value) + done;
          if (scope == Scope::plain) {
            group_.memory().store(group_.wave(), line, offset, piece, bytes);
          } else {
            group_.memory().store_system(group_.wave(), line, offset, piece, bytes);
          }
        });
  }

  template <class Visit>
  void for_each_line(Visit visit) const {
    for (std::size_t done = 0; done < bytes_;) {
      const std::size_t offset = reinterpret_cast<std::uintptr_t>(backing_ + done) % kLineBytes;
      const std::size_t bytes = std::min(bytes_ - done, kLineBytes - offset);
      visit(LineAddress{backing_ + done - offset, static_cast<std::int8_t>(allocation_.home),
                        allocation_.cached, allocation_.origin == Origin::hdp_register},
            offset, done, bytes);
      done += bytes;
    }
  }

  Workgroup& group_ = Workgroup::current();
  const Allocation& allocation_;
  std::byte* backing_;
  std::size_t bytes_;
};

/// Another card may act between any two of a thread's synchronising accesses.
Access synchronising_access(const void* address, std::size_t bytes) {
  Workgroup::current().maybe_yield();
  const Access access(address, bytes);
  access.require_alignment();
  return access;
}

}  // namespace
}  // namespace riser::vgpu

using namespace riser::vgpu;

bool riser_vgpu_runs_this_thread() noexcept { return Workgroup::runs_this_thread(); }

RiserVgpuPosition riser_vgpu_position() noexcept {
  const Workgroup& group = Workgroup::current();
  return {group.thread(), group.dispatch().threads, group.index(), group.dispatch().groups};
}

void* riser_vgpu_shared(const void* key, std::size_t bytes) noexcept {
  return Workgroup::current().shared(key, bytes);
}

[[gnu::flatten]] void riser_vgpu_load(void* value, const void* address,
                                      std::size_t bytes) noexcept {
  Access(address, bytes).load(value, Scope::plain);
}

[[gnu::flatten]] void riser_vgpu_store(void* address, const void* value,
                                       std::size_t bytes) noexcept {
  Access(address, bytes).store(value, Scope::plain);
}

std::uint64_t riser_vgpu_load_system(const void* address, std::size_t bytes) noexcept {
  std::uint64_t value = 0;
  synchronising_access(address, bytes).load(&value, Scope::system);
  return value;
}

void riser_vgpu_store_system(void* address, std::uint64_t value, std::size_t bytes) noexcept {
  synchronising_access(address, bytes).store(&value, Scope::system);
}

std::uint64_t riser_vgpu_exchange(std::uint64_t* address, std::uint64_t expected,
                                  std::uint64_t desired) noexcept {
  return synchronising_access(address, sizeof *address).exchange(expected, desired);
}

bool riser_vgpu_omits(const char* operation, const char* site) noexcept {
  const std::string_view omitted = Workgroup::current().hardware().rig.omitted;
  const std::size_t at = omitted.find('@');
  if (at == std::string_view::npos || omitted.substr(0, at) != operation) return false;
  const std::string_view function = site;  // Some compilers add a template's arguments.
  return omitted.substr(at + 1) == function.substr(0, function.find('<'));
}

void riser_vgpu_store_card(std::uint64_t* address, std::uint64_t value) noexcept {
  synchronising_access(address, sizeof *address).store_at_once(value);
}

std::uint64_t riser_vgpu_launch_id() noexcept {
  return reinterpret_cast<std::uintptr_t>(&Workgroup::current().dispatch());
}

void riser_vgpu_release() noexcept { Workgroup::current().release(); }

void riser_vgpu_acquire() noexcept { Workgroup::current().acquire(); }

void riser_vgpu_acquire_card() noexcept {
  Workgroup& group = Workgroup::current();
  group.memory().acquire_card(group.wave());
}

void riser_vgpu_drain() noexcept {
  Workgroup& group = Workgroup::current();
  group.memory().drain(group.wave());
}

void riser_vgpu_barrier() noexcept { Workgroup::current().barrier(true); }

void riser_vgpu_lds_barrier() noexcept { Workgroup::current().barrier(false); }

std::uint32_t riser_vgpu_wave_threads() noexcept { return Workgroup::current().wave_threads(); }

void riser_vgpu_gather(void* values, const void* value, std::size_t bytes) noexcept {
  Workgroup::current().gather(values, value, bytes);
}

void riser_vgpu_nap() noexcept { Workgroup::current().nap(); }
