// Kernels that pass the audit's rules for speed. Each macro gives them one flaw.
#include "transports/ccnuma/compiler_hints.hpp"

using namespace riser;
using device::Pack;

#define RISER_IDLE(count) asm volatile(".rept " #count "\ns_nop 1\n.endr" ::: "memory")

namespace {

RISER_DEVICE void move(Pack* packs, std::uint64_t count) {
  RISER_NO_UNROLL
  for (Pack* at = packs + ccnuma::thread_in_row(); at < packs + count; at += 256) {
#ifndef UNMARKED
    RISER_MARK(whole_begin);
#endif
    Pack sum{};
    for (int i = 0; i < 4; ++i) {
      sum += device::load<Pack>(at + 64 * i);
#ifdef SERIAL_LOADS
      asm volatile("" : "+v"(sum)::"memory");
#endif
    }
#ifdef NARROW_STORE
    device::store(at + 1, sum[0]);
#endif
#ifdef LONG_PASS
    RISER_IDLE(100);
#endif
    device::store(at, sum);
    RISER_MARK(bulk_end);
  }
}

RISER_DEVICE void code() {
  ccnuma::unrolled<2>([](std::uint32_t) RISER_INLINE {
    RISER_MARK(lossless_begin);
    RISER_IDLE(1);
    RISER_MARK(coded_end);
  });
  RISER_MARK(lossy_begin);
  RISER_IDLE(1);
#ifdef LONG_CODEC
  RISER_IDLE(2000);
#endif
  RISER_MARK(coded_end);
}

}  // namespace

RISER_KERNEL(riser_collectives, 64, Pack* packs, std::uint64_t* words) {
  std::uint64_t* mine = words + ccnuma::thread_in_row();
  auto word = device::load_system(mine);
#if defined(POINTER_CHASE)
  word = device::load_system(words + word);
#elif defined(AWAITED_STORE)
  device::store_system(mine, word + 1);
  device::release();
#elif defined(GREEDY)
  asm volatile("" ::: "v96");
#elif defined(ALL_ASIDE)
  RISER_MARK(aside);
#endif
  if (word == 0) {
    RISER_MARK(aside);
    word = ccnuma::unhoisted(device::load_system(words + device::load_system(mine)));
  }
  RISER_MARK(first_store);
  device::store_system(mine, word);

  ccnuma::unrolled<4>([&](std::uint32_t) RISER_INLINE { move(packs, word); });
  code();
}

#ifndef SMALL_FLAW
#define SMALL_FLAW 0
#endif

struct Arguments {
  std::uint64_t* words[SMALL_FLAW == 5 ? 17 : 16];
};

namespace {

RISER_DEVICE void run_small(const Arguments& arguments) {
  std::uint64_t* mine = arguments.words[0] + ccnuma::thread_in_row();
  if (ccnuma::uniform(ccnuma::thread_in_row()) >= 32) {
    RISER_MARK(control_threads);
    if (SMALL_FLAW == 3) RISER_IDLE(300);
    return device::detail::lds_barrier();
  }
  if (SMALL_FLAW == 2) RISER_IDLE(80);
  std::uint64_t word = device::load_system(mine);
  if (SMALL_FLAW == 8) word = device::load_system(mine + word);
  device::store_system(mine, word);
  RISER_MARK(movers);
  std::uint64_t words[SMALL_FLAW == 7 ? 2 : 14];
  RISER_UNROLL
  for (std::uint64_t& each : words) each = device::load_system(mine += 32);
  for (const std::uint64_t each : words) word ^= ccnuma::unhoisted(each);
  device::store(mine, word);
  device::detail::lds_barrier();
  if (SMALL_FLAW == 4) device::detail::lds_barrier();
  if (SMALL_FLAW == 6) device::release();
  if (SMALL_FLAW == 1 && ccnuma::uniform(word) == 0) {
    RISER_MARK(aside);
    RISER_IDLE(2048);
  }
}

}  // namespace

#define RISER_SMALL_KERNEL(name) \
  RISER_KERNEL(riser_small_##name, 64, const Arguments arguments) { run_small(arguments); }

RISER_SMALL_KERNEL(one_shot_half)
RISER_SMALL_KERNEL(one_shot_bfloat16)
RISER_SMALL_KERNEL(one_shot_float)
RISER_SMALL_KERNEL(two_shot_half)
RISER_SMALL_KERNEL(two_shot_bfloat16)
RISER_SMALL_KERNEL(two_shot_float)
RISER_SMALL_KERNEL(all_gather)
