// What the host and the kernels of a path test share. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "transports/ccnuma/device_window.hpp"

namespace riser::ccnuma {

inline constexpr std::uint32_t kPathTestThreads = 64;

/// In the memory under test, at the reader's end.
struct PathArea {
  static constexpr std::uint32_t kPacks = 256;
  static constexpr std::uint32_t kSlots = 4;
  static constexpr std::uint32_t kSlotBytes = 8 << 10;

  // For the test of reads.
  alignas(kLineBytes) std::uint64_t flag;
  alignas(kLineBytes) device::Pack written[kPacks];
  device::Pack read[kPacks];
  alignas(kLineBytes) std::uint64_t polled;  ///< By the reader: the round.
  alignas(kLineBytes) std::uint64_t echoed;  ///< By the writer, which reads it back unflushed.

  // For the test of queues.
  alignas(kLineBytes) std::byte slots[kSlots][kLineBytes + kSlotBytes];
  std::byte ll_slot[kLineBytes + kPathTestThreads * 2 * kUnitBytes];
  alignas(kLineBytes) std::uint64_t credit;  ///< As for a queue that goes the other way.
};

/// In host memory.
struct PathControl {
  alignas(kLineBytes) std::uint64_t ready;  ///< By the reader: the round that it awaits.
  alignas(kLineBytes) std::uint64_t sent;   ///< By the writer: the round that has landed.

  alignas(kLineBytes) std::uint64_t credit;    ///< The queue's own.
  alignas(kLineBytes) std::uint64_t given_up;  ///< By the reader: the run's first number.
  /// By a writer that is kept waiting: its messages so far, and in the low bits, its waits.
  alignas(kLineBytes) std::uint64_t idle;
};

/// Ordered, so that the greatest finding of a path is the most telling.
enum class PathFinding : std::uint8_t { ok, no_answer, bad_read, bad_write, no_flag };

/// One end of one path. Without an area, it is not tested.
struct PathEnd {
  PathArea* area;
  PathControl* control;
  std::uint32_t* hdp_flush;
  std::uint64_t crosses_bridge;
  std::uint64_t finding;
  alignas(sizeof(Endpoint)) Endpoint queue{};
};

/// Workgroup 0 takes the writing ends in turn and workgroup 1 the reading ends. The peers' lists
/// are in the same order, so no wait depends on a later entry.
struct PathTests {
  /// No run takes more numbers for its rounds or messages.
  static constexpr std::uint64_t kRunLength = 1 << 20;

  PathEnd* ends;  ///< The writing ends, then as many reading ends.
  std::uint64_t count;
  WaitLimits limits;  ///< For the peer's kernel.
  /// Beyond any that the areas have seen.
  std::uint64_t first_number;
  std::uint64_t in_vram;

  // For the test of queues, on each path.
  std::uint64_t fewest_messages;
  std::uint64_t fewest_ticks;
  std::uint64_t wait_ticks;  ///< Of one wait, after which its thread looks at how the peer does.
};

RISER_DEVICE device::Pack path_pattern(std::uint64_t number, std::uint32_t index) {
  const auto word = static_cast<std::uint32_t>(number * PathArea::kSlotBytes + index) * 0x9e37'79b1;
  return device::Pack{word, ~word, word * 3, word ^ 0x5555'5555};
}

/// The workgroup's part in either test.
namespace path_test {

RISER_DEVICE bool is_leader() { return device::thread_index() == 0; }

/// It orders no access to memory, so it cannot make up for a test's missing fence.
RISER_DEVICE PathFinding worst(PathFinding mine) {
  struct Findings {
    PathFinding at[kPathTestThreads];
  };
  Findings& findings = device::shared<Findings>();
  device::detail::lds_barrier();
  findings.at[device::thread_index()] = mine;
  device::detail::lds_barrier();
  for (const PathFinding theirs : findings.at) mine = theirs > mine ? theirs : mine;
  return mine;
}

RISER_DEVICE bool anyone(bool vote) {
  return worst(vote ? PathFinding::no_answer : PathFinding::ok) != PathFinding::ok;
}

RISER_DEVICE void fill(device::Pack* packs, std::uint32_t count, std::uint64_t number) {
  for (std::uint32_t i = device::thread_index(); i < count; i += kPathTestThreads)
    put(packs + i, path_pattern(number, i));
}

RISER_DEVICE bool differs(const device::Pack* packs, std::uint32_t count, std::uint64_t number) {
  device::Pack errors{};
  for (std::uint32_t i = device::thread_index(); i < count; i += kPathTestThreads)
    errors |= device::load<device::Pack>(packs + i) ^ path_pattern(number, i);
  return (errors[0] | errors[1] | errors[2] | errors[3]) != 0;
}

template <class Tester>
RISER_DEVICE void run(const PathTests& tests) {
  const bool writes = device::group_index() == 0;
  for (std::uint64_t i = 0; i < tests.count; ++i) {
    PathEnd* entry = tests.ends + (writes ? i : tests.count + i);
    if (device::load<PathArea*>(&entry->area) == nullptr) continue;
    Tester tester(tests, entry);
    const PathFinding finding = writes ? tester.write() : tester.read();
    if (is_leader()) device::store(&entry->finding, static_cast<std::uint64_t>(finding));
    // The timeout is for the whole list, not for each of its paths.
    if (finding == PathFinding::no_answer) return;
  }
}

}  // namespace path_test
}  // namespace riser::ccnuma
