// Each of these has one flaw that the audit must find. FLAW chooses it.
#include "riser/device.hpp"
#include "transports/ccnuma/compiler_hints.hpp"

using namespace riser::device;

#if FLAW == 0
RISER_KERNEL(sound, 64, int* values) { store(values + thread_index(), 1); }
#elif FLAW == 1
RISER_KERNEL(hostcall, 64, char* out) {
  constexpr int kHostcallBufferOffset = 80;
  const auto* hidden = (const char*)__builtin_amdgcn_implicitarg_ptr();
  store(out, *(const std::uint64_t*)(hidden + kHostcallBufferOffset));
}
#elif FLAW == 2
RISER_KERNEL(scratch, 64, int* values) {
  volatile int table[1000];
  table[thread_index()] = 1;
  store(values, table[load<int>(values)]);
}
#elif FLAW == 3
RISER_KERNEL(indirect, 64, void (*function)()) { function(); }
#elif FLAW == 4
RISER_KERNEL(atomic, 64, std::uint64_t* word) { compare_exchange(word, 0, 1); }
#elif FLAW == 5
RISER_KERNEL(fused, 64, _Float16* values, float scale) {
  store(values,
        static_cast<_Float16>(static_cast<float>(load<_Float16>(values + thread_index())) * scale));
}
#elif FLAW == 6
RISER_KERNEL(unawaited, 64, std::uint64_t* flag) {
#ifdef __gfx90a__
  asm volatile("buffer_wbl2" ::: "memory");
#else
  asm volatile("global_wb scope:SCOPE_SYS" ::: "memory");
#endif
  store_system(flag, std::uint64_t{1});
}
#elif FLAW == 7
RISER_KERNEL(greedy, 64, int /*unused*/) { asm volatile("" ::: "v200"); }
#elif FLAW == 8
RISER_KERNEL(half_marked, 64, std::uint64_t* word) {
  RISER_OWN_VRAM();
  compare_exchange(word, 0, 1);
  compare_exchange(word + 1, 0, 1);
}
#endif
