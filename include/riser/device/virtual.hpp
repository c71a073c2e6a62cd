// Kernels built for the CPU, to run on virtual cards. Include riser/device.hpp instead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "riser/types.hpp"

#define RISER_INLINE
#define RISER_DEVICE inline
#define RISER_KERNEL(name, max_threads, ...)                               \
  static void name(__VA_ARGS__);                                           \
  static const bool name##_is_registered =                                 \
      ::riser::device::detail::Launcher<name>::enlist(#name, max_threads); \
  static void name(__VA_ARGS__)

/// The virtual cards' libamdhip64 exports these.
extern "C" {

struct RiserVgpuPosition {
  std::uint32_t thread_index, group_size, group_index, group_count;
};

RISER_EXPORT void riser_vgpu_register(const char* name, std::uint32_t max_threads,
                                      const std::size_t* argument_bytes, std::size_t arguments,
                                      void (*entry)(void** arguments)) noexcept;
RISER_EXPORT RiserVgpuPosition riser_vgpu_position() noexcept;
RISER_EXPORT void* riser_vgpu_shared(const void* key, std::size_t bytes) noexcept;
RISER_EXPORT void riser_vgpu_load(void* value, const void* address, std::size_t bytes) noexcept;
RISER_EXPORT void riser_vgpu_store(void* address, const void* value, std::size_t bytes) noexcept;
RISER_EXPORT std::uint64_t riser_vgpu_load_system(const void* address, std::size_t bytes) noexcept;
RISER_EXPORT std::uint32_t riser_vgpu_exchange(std::uint32_t* address, std::uint32_t expected,
                                               std::uint32_t desired) noexcept;
RISER_EXPORT bool riser_vgpu_omits(const char* operation, const char* site) noexcept;
RISER_EXPORT void riser_vgpu_store_system(void* address, std::uint64_t value,
                                          std::size_t bytes) noexcept;
RISER_EXPORT void riser_vgpu_release() noexcept;
RISER_EXPORT void riser_vgpu_acquire() noexcept;
RISER_EXPORT void riser_vgpu_barrier() noexcept;
RISER_EXPORT void riser_vgpu_nap() noexcept;
RISER_EXPORT std::uint64_t riser_vgpu_ticks() noexcept;
}

namespace riser::device {
namespace detail {

template <auto Kernel>
struct Launcher;

template <class... Parameters, void (*Kernel)(Parameters...)>
struct Launcher<Kernel> {
  static bool enlist(const char* name, std::uint32_t max_threads) noexcept {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a parameter may well be a pointer.
    const std::size_t bytes[] = {sizeof(Parameters)..., 0};
    riser_vgpu_register(name, max_threads, bytes, sizeof...(Parameters), [](void** arguments) {
      call(arguments, std::index_sequence_for<Parameters...>{});
    });
    return true;
  }

  template <std::size_t... Index>
  static void call([[maybe_unused]] void** arguments, std::index_sequence<Index...> /*indices*/) {
    Kernel(*static_cast<Parameters*>(arguments[Index])...);
  }
};

}  // namespace detail

inline std::uint32_t thread_index() { return riser_vgpu_position().thread_index; }
inline std::uint32_t group_size() { return riser_vgpu_position().group_size; }
inline std::uint32_t group_index() { return riser_vgpu_position().group_index; }
inline std::uint32_t group_count() { return riser_vgpu_position().group_count; }

template <class T>
T& shared() {
  static const char key = 0;
  return *static_cast<T*>(riser_vgpu_shared(&key, sizeof(T)));
}

template <class T>
T load(const void* address) {
  T value;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may well be a pointer.
  riser_vgpu_load(static_cast<void*>(&value), address, sizeof(T));
  return value;
}

template <class T>
void store(void* address, T value) {
  riser_vgpu_store(address, static_cast<const void*>(&value), sizeof(T));
}

template <class T>
T load_constant(const T* address) {
  return load<T>(address);
}

template <class T>
T load_system(const T* address) {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
  return static_cast<T>(riser_vgpu_load_system(address, sizeof(T)));
}

template <class T>
void store_system(T* address, T value) {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
  riser_vgpu_store_system(address, static_cast<std::uint64_t>(value), sizeof(T));
}

inline std::uint32_t compare_exchange(std::uint32_t* address, std::uint32_t expected,
                                      std::uint32_t desired) {
  return riser_vgpu_exchange(address, expected, desired);
}

// RISER_VGPU_OMIT can leave out any of these in one calling function, to show that it is needed.

inline void release(const char* site = __builtin_FUNCTION()) {
  if (!riser_vgpu_omits("release", site)) riser_vgpu_release();
}

inline void acquire(const char* site = __builtin_FUNCTION()) {
  if (!riser_vgpu_omits("acquire", site)) riser_vgpu_acquire();
}

inline void barrier(const char* site = __builtin_FUNCTION()) {
  if (!riser_vgpu_omits("barrier", site)) riser_vgpu_barrier();
}

inline bool guard(bool condition, const char* site = __builtin_FUNCTION()) {
  return condition && !riser_vgpu_omits("guard", site);
}

inline void nap() { riser_vgpu_nap(); }
inline std::uint64_t ticks() { return riser_vgpu_ticks(); }

}  // namespace riser::device
