#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "transports/host/host_window.hpp"
#include "transports/p2p/path_ends.hpp"
#include "transports/p2p/peer_window.hpp"
#include "transports/transport.hpp"

namespace riser {

/// Tests paths between cards before they are used, since permission is no proof. Its calls are
/// collective, on the current card. Destroying it waits for every kernel on that card.
class PathProver {
 public:
  using PairFilter = std::function<bool(int writer, int reader)>;
  /// By writer, then reader: what is wrong with the path, or empty.
  using Flaws = std::vector<std::vector<std::string>>;

  /// What the test uses at the start of each window in VRAM, in a node of so many ranks.
  static std::size_t area_bytes(int ranks);
  /// How long a test at start-up waits for an answer.
  static double limit_seconds(double timeout_seconds);

  /// Fails on every rank unless host memory is coherent between every pair in a node. The kernels
  /// give up when the rank's journal is stopped.
  explicit PathProver(const Setup& setup);

  struct Verdict {
    Flaws flaws;                      ///< For collectives.
    std::set<int> need_flush;         ///< The readers whose HDP buffer their writers must flush.
    std::set<int> unfit_for_regions;  ///< The readers that some writer cannot read or flush.
  };

  /// `windows` is by owner.
  [[nodiscard]] Verdict test_p2p(const std::map<int, PeerWindow>& windows,
                                 const PairFilter& wanted);

 private:
  enum class Test : std::uint8_t { reads, queues };

  struct Memory {
    std::byte* areas;
    std::uint32_t* hdp_flush;
  };

  /// What each end of a path found.
  struct Findings {
    ccnuma::PathFinding by_writer{};
    ccnuma::PathFinding by_reader{};

    [[nodiscard]] ccnuma::PathFinding worst() const { return std::max(by_writer, by_reader); }
  };

  using Pair = std::pair<int, int>;
  using MemoryOf = std::function<Memory(int reader)>;

  /// By writer and reader, for the pairs that are wanted, in all nodes.
  std::map<Pair, Findings> test(Test which, TransportKind home, const MemoryOf& memory_of,
                                const PairFilter& wanted);
  std::vector<std::string> attempt(Test which, TransportKind home, const MemoryOf& memory_of,
                                   const PairFilter& wanted);
  [[nodiscard]] std::vector<ccnuma::PathEnd> own_ends(const MemoryOf& memory_of,
                                                      const PairFilter& wanted) const;
  [[nodiscard]] ccnuma::PathFinding answer_from_cpu() const;

  Bootstrap& bootstrap_;
  Watchdog& watchdog_;
  const PeerTable& peers_;
  const Topology& topology_;
  std::vector<std::vector<int>> nodes_;
  std::vector<int> node_;  ///< This rank's.
  const KernelModule& kernels_;
  hip::Stream stream_;
  double timeout_seconds_;
  const Journal* journal_;
  std::uint64_t first_number_ = 0;  ///< Of the latest run.
  std::map<int, HostWindow> host_windows_;
  std::vector<hip::DeviceMemory> tables_;
};

}  // namespace riser
