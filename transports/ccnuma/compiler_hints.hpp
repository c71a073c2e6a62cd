// Steers the compiler for Radeons, and marks its output for scripts/audit. For any other target,
// each of these is nothing, or the plain function that it names.
#pragma once

#include <cstdint>

#include "riser/device.hpp"

#ifdef __AMDGCN__
#define RISER_UNROLL _Pragma("unroll")
#define RISER_NO_UNROLL _Pragma("nounroll")
/// A label with an instruction of its own. scripts/audit/speed.py says what each one means.
#define RISER_MARK(name) asm volatile("riser_mark_" #name "_%=: s_nop 0" ::)
/// Before each atomic, to say that it is on the card's own VRAM. The audit counts these labels.
#define RISER_OWN_VRAM() asm volatile("riser_own_vram_%=:" ::)
#else
#define RISER_OWN_VRAM() static_cast<void>(0)
#define RISER_UNROLL
#define RISER_NO_UNROLL
#define RISER_MARK(name) static_cast<void>(0)
#endif

namespace riser::ccnuma {

/// Visits each index below `Count`. RISER_UNROLL comes too late for a large body: by then its
/// arrays have become vectors, which are copied whole at every branch.
template <std::uint32_t Count, class Visit>
RISER_DEVICE void unrolled(const Visit& visit) {
  if constexpr (Count > 1) unrolled<Count - 1>(visit);
  visit(Count - 1);
}

/// The same value, which is loaded no later than this point, and from which nothing is derived any
/// earlier. The compiler would otherwise put loads off until they cost a round trip of their own,
/// and keep dozens of addresses in registers for the whole kernel.
template <class T>
RISER_DEVICE T unhoisted(T value) {
#ifdef __AMDGCN__
  asm volatile("" : "+v"(value));
#endif
  return value;
}

namespace detail {

template <class T, class Change>
RISER_DEVICE T with_each_word(T value, Change change) {
  struct Words {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be one word.
    std::uint32_t words[sizeof(T) / sizeof(std::uint32_t)];
  };
  auto copy = __builtin_bit_cast(Words, value);
  RISER_UNROLL
  for (std::uint32_t& word : copy.words) change(word);
  return __builtin_bit_cast(T, copy);
}

}  // namespace detail

/// As unhoisted, for a value that all threads share. It then takes no vector register.
template <class T>
RISER_DEVICE T uniform(T value) {
#ifdef __AMDGCN__
  value = detail::with_each_word(value, [](std::uint32_t& word) RISER_INLINE {
    word = __builtin_amdgcn_readfirstlane(word);
    asm volatile("" : "+s"(word));
  });
#endif
  return value;
}

/// The same value, moved here and now, so that it can take the registers of the one it replaces.
/// After a branch, the compiler would keep both until the end of the loop.
template <class T>
RISER_DEVICE T copied(T value) {
#ifdef __AMDGCN__
  value = detail::with_each_word(value, [](std::uint32_t& word) RISER_INLINE {
    asm volatile("v_mov_b32 %0, %1" : "=v"(word) : "v"(word));
  });
#endif
  return value;
}

/// Any value, at no cost.
template <class T>
RISER_DEVICE T unspecified() {
  T value{};
#ifdef __AMDGCN__
  asm volatile("" : "=v"(value));
#endif
  return value;
}

/// As thread_index and group_index, in a launch of one dimension. These read no launch extents,
/// which lie in host memory.
RISER_DEVICE std::uint32_t thread_in_row() {
#ifdef __AMDGCN__
  return unhoisted(__builtin_amdgcn_workitem_id_x());
#else
  return device::thread_index();
#endif
}

RISER_DEVICE std::uint32_t group_in_row() {
#ifdef __AMDGCN__
  return __builtin_amdgcn_workgroup_id_x();
#else
  return device::group_index();
#endif
}

}  // namespace riser::ccnuma
