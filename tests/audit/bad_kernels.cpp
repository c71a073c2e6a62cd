// Each of these has one flaw that the audit must find. FLAW chooses it.
#include "riser/device.hpp"

using riser::device::load;
using riser::device::store;
using riser::device::thread_index;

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
RISER_KERNEL(atomic, 64, std::uint64_t* word) { riser::device::compare_exchange(word, 0, 1); }
#endif
