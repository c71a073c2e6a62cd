#include "tests/regions/script.hpp"

#include <algorithm>
#include <bit>

namespace riser::test {
namespace {

/// Several waves, the last of them not full.
constexpr unsigned kThreads = 80;

RISER_KERNEL(region_listing, kThreads, const Listing listing) { run_listing(listing); }

}  // namespace

bool region_ranks_pass(const Cluster& cluster, const std::function<void(RegionRank)>& body) {
  return unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    Communicator comm(std::bit_cast<UniqueId>(id), self.rank, self.size,
                      self.on_card ? Device::card(self.rank) : Device::host());
    body({self, comm});
  });
}

void run_region_ranks(const Cluster& cluster, const std::function<void(RegionRank)>& body) {
  EXPECT_TRUE(region_ranks_pass(cluster, body)) << describe(cluster.environment());
}

std::vector<Agent> Script::agents() const {
  std::vector<Agent> all;
  for (int rank = 0; rank < self_.size; ++rank) {
    for (int group = 0; group < groups_; ++group) all.push_back({rank, group});
  }
  return all;
}

void Script::push(Agent agent, const Instruction& instruction) {
  if (agent.rank == self_.rank) programs_[agent.group].push_back(instruction);
}

void Script::read(Agent agent, std::uint64_t offset, std::uint32_t words, std::uint32_t width) {
  push(agent, {width == kBulk ? Op::get : Op::read, width, offset, words, 0,
               static_cast<std::uint32_t>(expected_log_.size())});
  for (std::uint64_t i = 0; i < words && agent.rank == self_.rank; ++i)
    expected_log_.push_back(memory_[offset + 4 * i]);
}

void Script::write(Agent agent, std::uint64_t offset, std::uint32_t words, std::uint32_t width) {
  push(agent, {width == kBulk ? Op::put : Op::write, width, offset, words, next_value_,
               static_cast<std::uint32_t>(expected_log_.size())});
  for (std::uint32_t i = 0; i < words && width == kBulk && agent.rank == self_.rank; ++i)
    expected_log_.push_back(next_value_ + i);
  for (std::uint64_t i = 0; i < words; ++i) memory_[offset + 4 * i] = next_value_++;
}

void Script::add(Agent agent, std::uint64_t offset, std::uint32_t words) {
  push(agent, {Op::add, 4, offset, words, next_value_, 0});
  for (std::uint64_t i = 0; i < words; ++i) memory_[offset + 4 * i] += next_value_++;
}

void Script::count(Agent agent, Op op, std::uint64_t offset, std::uint32_t threads,
                   std::uint32_t width) {
  if (!self_.on_card) threads = 1;
  push(agent, {op, width, offset, threads, 3, 0});
  memory_[offset] += 3 * threads;
}

void Script::await_count(Agent agent, std::uint64_t offset) {
  push(agent, {Op::await_word, 4, offset, 1, memory_[offset], 0});
}

void Script::emit(Agent agent, Op op, std::uint64_t where, std::uint32_t value,
                  std::uint32_t peer) {
  push(agent, {op, peer, where, 0, value, 0});
}

void Script::hand_over(Agent from, Agent to) {
  const std::uint32_t value = ++signals_[{from, to}];
  const int slot = from.group * groups_ + to.group;
  emit(from, Op::signal, slot, value, to.rank);
  emit(to, Op::wait, slot, value, from.rank);
}

void Script::barrier() {
  for (const Agent agent : agents()) emit(agent, Op::barrier);
}

std::vector<std::uint32_t> Script::execute(Region& region) {
  std::vector<Instruction> instructions;
  std::vector<std::uint32_t> starts{0};
  for (int group = 0; group < groups_; ++group) {
    instructions.insert(instructions.end(), programs_[group].begin(), programs_[group].end());
    starts.push_back(static_cast<std::uint32_t>(instructions.size()));
  }
  programs_.clear();
  std::vector<std::uint32_t> log(expected_log_.size(), 0xdead'beef);
  expected_log_.clear();
  if (!self_.on_card) {
    region_listing({region.view(), instructions.data(), starts.data(), log.data()});
    return log;
  }
  const Listing listing{region.view(), to_card(instructions), to_card(starts), to_card(log)};
  EXPECT_EQ(launch("region_listing", groups_, kThreads, nullptr, listing), hip::Status::success);
  EXPECT_HIP(hipStreamSynchronize(nullptr));
  return from_card(listing.log, log.size());
}

void Script::run(Region& region) {
  const std::vector<std::uint32_t> expected = expected_log_;
  const std::vector<std::uint32_t> log = execute(region);
  region.check();
  const auto [actual, wanted] = std::ranges::mismatch(log, expected);
  EXPECT_TRUE(actual == log.end()) << "rank " << self_.rank << " read " << *actual << " for "
                                   << *wanted << " as word " << actual - log.begin();
}

}  // namespace riser::test
