// Builds a race-free program for every workgroup of every rank, and works out what it must read by
// running it in the order in which it is built.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "riser/region.hpp"
#include "tests/regions/program.hpp"
#include "tests/support/ranks.hpp"

namespace riser::test {

struct Agent {
  int rank;
  int group = 0;

  friend auto operator<=>(const Agent&, const Agent&) = default;
};

/// A rank of a C++ communicator.
struct RegionRank {
  TestRank& self;
  Communicator& comm;
};

[[nodiscard]] bool region_ranks_pass(const Cluster& cluster,
                                     const std::function<void(RegionRank)>& body);
void run_region_ranks(const Cluster& cluster, const std::function<void(RegionRank)>& body);

/// In place of a width, for a copy by the whole workgroup.
inline constexpr std::uint32_t kBulk = 0;

class Script {
 public:
  /// Host ranks have one workgroup, so `groups` is for cards.
  Script(const TestRank& self, int groups) : self_(self), groups_(self.on_card ? groups : 1) {}

  [[nodiscard]] int groups() const { return groups_; }
  [[nodiscard]] std::vector<Agent> agents() const;

  void read(Agent agent, std::uint64_t offset, std::uint32_t words, std::uint32_t width = 4);
  /// Each write has values of its own.
  void write(Agent agent, std::uint64_t offset, std::uint32_t words, std::uint32_t width = 4);
  /// Additions commute, so the order in which they really happen does not matter.
  void add(Agent agent, std::uint64_t offset, std::uint32_t words);
  /// Several threads each add 3 to a counter of `width` bytes, with fetch_add or swap_add.
  void count(Agent agent, Op op, std::uint64_t offset, std::uint32_t threads, std::uint32_t width);
  /// Polls a counter of 4 bytes until it has all additions so far.
  void await_count(Agent agent, std::uint64_t offset);
  void emit(Agent agent, Op op, std::uint64_t where = 0, std::uint32_t value = 0,
            std::uint32_t peer = 0);
  /// A signal and its wait.
  void hand_over(Agent from, Agent to);
  void barrier();

  /// Runs this rank's part as one kernel, and checks every read. It then starts a new program.
  void run(Region& region);
  /// As above, without the checks.
  std::vector<std::uint32_t> execute(Region& region);

 private:
  void push(Agent agent, const Instruction& instruction);

  const TestRank& self_;
  int groups_;
  std::map<int, std::vector<Instruction>> programs_;
  std::vector<std::uint32_t> expected_log_;
  std::map<std::uint64_t, std::uint32_t> memory_;
  std::map<std::pair<Agent, Agent>, std::uint32_t> signals_;
  std::uint32_t next_value_ = 1;
};

}  // namespace riser::test
