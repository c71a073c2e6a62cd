// What a kernel may do, written once for Radeons, virtual cards and host ranks.
//
// Compiled as HIP, these are single instructions or short sequences. Compiled as C++, they let a
// virtual card check every access. So a kernel that should run on all three reaches memory through
// these functions alone. docs/kernels.md shows one.
//
//   RISER_KERNEL(name, max_threads, parameters...) { ... }   defines a kernel
//   RISER_DEVICE                                             marks a function that kernels call
//
//   thread_index() group_size() group_index() group_count()    over all dimensions, x fastest
//   shared<T>()                 the workgroup's one T in LDS, not initialised
//   load<T>(address)            an ordinary access of any alignment, at most 16 bytes
//   store(address, value)
//   load_constant(address)      a value that nobody writes while the kernel runs
//   load_system(address)        an aligned 4- or 8-byte access that goes to the memory's home
//   store_system(address, value)
//   compare_exchange(address, expected, desired)    8 bytes, of the card's own VRAM only
//   release()                   this wave's earlier accesses are done before its later stores
//   acquire()                   this wave's later loads see nothing older than its earlier ones
//   barrier()                   for the workgroup, which then sees its own earlier stores. A later
//                               release covers them all, and an earlier acquire serves all waves
//   guard(condition)            the condition, marked as one that coherence depends on
//   nap()                       belongs in every polling loop
//   ticks()                     a clock with a constant rate
//
// Riser's own kernels also use these, in namespace detail. They are not part of the API.
//
//   launch_id()                 not zero, and unlike that of any launch that runs at the same time
//   load_card(address)          an aligned 8 bytes of the card's own VRAM, as its other kernels see
//   store_card(address, value)  them. A thread's accesses to one line keep their order
//   fetch_card<Op>(address, operand)    an atomic on the same, which gives what they held
//   acquire_card()              as acquire, for what the card's own kernels have drained
//   drain()                     as release, for system-scope stores and for the card's own VRAM
//   lds_barrier()               as barrier, for threads that hand each other nothing but LDS
//   wave_threads()              32 on RDNA, and 64 on GCN and CDNA
//   ballot(condition)           a bit for each thread of the wave that has not ended, all of which
//                               must call it. The bits make a WaveMask
//   WaveValues(value).of(i)     the value that the wave's thread i gave; likewise
//   shuffle(value, i)           the same for 32 bits, where each thread may name another
//   add_shared(word, amount)    adds atomically to a word in LDS, and gives what it held
//   one_thread_at_a_time(work)  the wave's threads that get here take turns, so `work` may take a
//   lock is_host_rank()              whether the kernel runs as a plain function
#pragma once

#include <cstdint>

namespace riser::device {

/// The widest access.
using Pack = std::uint32_t __attribute__((vector_size(16)));

namespace detail {
enum class CardOp : std::uint8_t { add, bit_and, bit_or, max };
}  // namespace detail

}  // namespace riser::device

#ifdef __HIP__
#include "riser/device/radeon.hpp"
#else
#include "riser/device/cpu.hpp"
#endif
