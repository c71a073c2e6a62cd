// One small kernel for each synchronising primitive. They never run: the build compiles them for
// every target, and scripts/audit/sequences.py holds their instructions against the memory model.
#include "riser/device.hpp"
#include "transports/ccnuma/compiler_hints.hpp"
#include "transports/ccnuma/device_queue.hpp"

using namespace riser;
using device::Pack;
using Word = std::uint64_t;

namespace {

/// An address that differs between threads, as a payload's does.
RISER_DEVICE Pack* mine(Pack* packs) { return packs + device::thread_index(); }

}  // namespace

RISER_KERNEL(primitive_load_system, 256, const Word* flag, Word* seen) {
  device::store(seen, device::load_system(flag));
}

RISER_KERNEL(primitive_store_system, 256, Word* flag, Word value) {
  device::store_system(flag, value);
}

RISER_KERNEL(primitive_release, 256, Pack* payload, Word* flag) {
  device::store(mine(payload), Pack{1, 2, 3, 4});
  device::release();
  device::store_system(flag, Word{1});
}

// A reader must have its data before it returns the credit.
RISER_KERNEL(primitive_release_after_load, 256, Pack* payload, Pack* copy, Word* credit) {
  const auto value = device::load<Pack>(mine(payload));
  device::release();
  device::store_system(credit, Word{1});
  device::store(mine(copy), value);
}

RISER_KERNEL(primitive_acquire, 256, Pack* payload, Pack* copy, const Word* flag) {
  if (device::load_system(flag) == 0) return;
  device::acquire();
  device::store(mine(copy), device::load<Pack>(mine(payload)));
}

// A cached copy is read after its mask, and before its frame is unpinned.
RISER_KERNEL(primitive_card_fences, 256, Pack* payload, Pack* copy, Word* flag) {
  if (device::detail::load_card(flag + device::thread_index()) == 0) return;
  device::detail::acquire_card();
  device::store(mine(copy), device::load<Pack>(mine(payload)));
  device::detail::drain();
  device::detail::store_card(flag + device::thread_index(), 0);
}

RISER_KERNEL(primitive_barrier, 256, Word /*unused*/) { device::barrier(); }

RISER_KERNEL(primitive_lds_barrier, 256, std::uint32_t* seen, std::uint32_t index) {
  struct Words {
    std::uint32_t at[256];
  };
  device::shared<Words>().at[device::thread_index()] = index;
  device::detail::lds_barrier();
  device::store(seen, device::shared<Words>().at[index]);
}

RISER_KERNEL(primitive_nap, 256, Word /*unused*/) { device::nap(); }

RISER_KERNEL(primitive_ticks, 256, Word* now) { device::store(now, device::ticks()); }

// Both addresses are odd, and each access must still be one instruction.
RISER_KERNEL(primitive_put, 256, char* from, char* to) {
  const std::size_t offset = 1 + sizeof(Pack) * device::thread_index();
  ccnuma::put(to + offset, device::load<Pack>(from + offset));
}

RISER_KERNEL(primitive_seal, 256, Pack* payload) {
  ccnuma::put(mine(payload), Pack{1, 2, 3, 4});
  ccnuma::seal(device::thread_index() == 0);
}

RISER_KERNEL(primitive_signal, 256, Word* flag, Word value, std::uint32_t* hdp_flush) {
  ccnuma::signal(flag, value, hdp_flush);
}

RISER_KERNEL(primitive_wait, 256, const Word* flag, Word target, ccnuma::WaitLimits limits,
             Word* seen) {
  device::store(seen, ccnuma::wait(flag, target, limits).seen);
}

RISER_KERNEL(primitive_read_back, 256, const Word* word, std::uint32_t* hdp_flush, Word* flag) {
  device::detail::read_back(word, hdp_flush);
  device::store_system(flag, Word{1});
}

RISER_KERNEL(primitive_admit, 256, Pack* payload, Pack* copy) {
  ccnuma::admit(device::thread_index() == 0);
  device::store(mine(copy), device::load<Pack>(mine(payload)));
}

// The position must be read after the end is locked, and written before it is unlocked.
RISER_KERNEL(primitive_lock, 256, ccnuma::Endpoint* ends) {
  ccnuma::Endpoint* end = ends + device::thread_index();
  const ccnuma::Endpoint seen = ccnuma::lock(end);
  if (!ccnuma::is_contended(seen)) ccnuma::unlock(end, seen.position + 1);
}
