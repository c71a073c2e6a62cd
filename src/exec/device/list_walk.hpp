// One workgroup's way through a list of jobs: it finds its track, and does its share of each job.
#pragma once

#include <cstddef>
#include <cstdint>

#include "exec/device/group_shared.hpp"
#include "exec/device/share.hpp"

namespace riser::kernel {

/// Fills `target` in one round trip, a word for each thread. `word_at` takes an offset in bytes.
template <class T, class WordAt>
RISER_DEVICE void post(T& target, WordAt word_at) {
  static_assert(sizeof(T) <= group_threads(kNarrowWaveThreads) * sizeof(std::uint64_t));
  const std::uint32_t offset = ccnuma::thread_in_row() * sizeof(std::uint64_t);
  if (offset < sizeof(T)) {
    const std::uint64_t word = word_at(offset);
    __builtin_memcpy(reinterpret_cast<std::byte*>(&target) + offset, &word, sizeof word);
  }
  device::barrier();
}

/// The job's index in GroupShared. Those of a long list take the first place in turn.
RISER_DEVICE std::uint32_t fetch_work(WorkList& list, std::uint32_t index) {
  if (list.long_list == nullptr) return index;
  RISER_MARK(aside);
  device::barrier();
  post(list.short_list[0], [&](std::uint32_t offset) RISER_INLINE {
    return device::load<std::uint64_t>(reinterpret_cast<const std::byte*>(list.long_list + index) +
                                       offset);
  });
  return 0;
}

/// The argument may lie in host memory, so all of it is read at once, and never again.
RISER_DEVICE void run_track(const WorkList& argument) {
  WorkList& list = group_shared().list;
  if (ccnuma::thread_in_row() == 0) group_shared().clear_votes();
  post(list, [&](std::uint32_t offset) RISER_INLINE {
    std::uint64_t word = 0;
    __builtin_memcpy(&word, reinterpret_cast<const std::byte*>(&argument) + offset, sizeof word);
    return word;
  });

  for (std::uint32_t i = 0; i < list.count;) {
    Work& work = list.short_list[ccnuma::uniform(fetch_work(list, i))];
    const std::uint32_t first_channel = ccnuma::uniform(ccnuma::group_in_row() - work.first_group);
    if (first_channel >= work.groups) {
      i = ccnuma::uniform(work.track_end);
      continue;
    }
    Share(work, first_channel).run();
    if (++i == work.track_end) return;
  }
}

}  // namespace riser::kernel
