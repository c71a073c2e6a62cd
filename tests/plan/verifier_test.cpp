#include "tests/plan/verifier.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "collectives/schedule.hpp"
#include "collectives/selector.hpp"
#include "tests/plan/proof.hpp"

namespace riser {
namespace {

using testing::HasSubstr;
using testing::Optional;

Ring shuffled_ring(int ranks) {
  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(ranks));
  return Ring(order);
}

std::vector<Plan> plans_of(const AlgorithmEntry& entry, const TopoGraph& topo) {
  std::vector<Plan> plans(topo.ranks());
  for (int rank = 0; rank < topo.ranks(); ++rank) plans[rank] = entry.build(topo, rank, 0);
  return plans;
}

std::optional<std::string> find_flaw(const Ring& ring, const std::vector<Plan>& plans,
                                     const Scenario& scenario) {
  return Verifier(ring, [&](int rank) { return plans[rank]; }).find_flaw(scenario);
}

class Proof : public testing::TestWithParam<std::size_t> {};

TEST_P(Proof, HoldsForEveryRankCountAndRoot) {
  const AlgorithmEntry entry = all_algorithms()[GetParam()];
  for (int ranks = 1; ranks <= std::min(64, entry.max_ranks); ++ranks)
    ASSERT_TRUE(test::holds_for_every_root(entry, {shuffled_ring(ranks)}));
}

INSTANTIATE_TEST_SUITE_P(
    All, Proof, testing::Range<std::size_t>(0, all_algorithms().size()), [](const auto& test) {
      const AlgorithmEntry entry = all_algorithms()[test.param];
      return std::string(name_of(entry.algorithm)).append("_").append(name_of(entry.collective));
    });

/// The flaw that the verifier finds in a ring of four, after `damage` to its plans.
std::optional<std::string> flaw_after(Scenario scenario,
                                      const std::function<void(std::vector<Plan>&)>& damage,
                                      bool marks_inputs = false) {
  const auto entry =
      std::ranges::find(ring_algorithms(), scenario.collective, &AlgorithmEntry::collective);
  const Ring ring({0, 1, 2, 3});
  std::vector<Plan> plans = plans_of(*entry, {ring});
  for (Plan& plan : plans) plan.marks_inputs = marks_inputs;
  damage(plans);
  scenario.chunks = 40;
  return find_flaw(ring, plans, scenario);
}

constexpr Scenario kAllReduce{Collective::all_reduce};

TEST(Verifier, FindsAMissingOrDoubledContribution) {
  EXPECT_THAT(flaw_after(kAllReduce, [](auto& plans) { plans[2].steps[1].sources.pop_back(); }),
              Optional(HasSubstr("rank 2's contribution 0 times")));
  EXPECT_THAT(
      flaw_after(kAllReduce, [](auto& plans) { plans[2].steps[1].sources.push_back(kBuffer); }),
      Optional(HasSubstr("rank 2's contribution 2 times")));
}

TEST(Verifier, FindsDataInTheWrongPlace) {
  EXPECT_THAT(
      flaw_after(kAllReduce,
                 [](auto& plans) { std::swap(plans[1].steps[4].part, plans[1].steps[5].part); }),
      Optional(HasSubstr("differently")));
  EXPECT_THAT(flaw_after({Collective::gather},
                         [](auto& plans) { std::swap(plans[3].steps[0], plans[3].steps[1]); }),
              Optional(HasSubstr("is not rank 2's input")));
  EXPECT_THAT(flaw_after({Collective::broadcast},
                         [](auto& plans) { plans[1].steps[0].targets.pop_back(); }),
              Optional(HasSubstr("rank 1 never writes")));
}

TEST(Verifier, FindsTheWrongBlockOfAnInput) {
  EXPECT_THAT(flaw_after({Collective::reduce_scatter},
                         [](auto& plans) { plans[1].steps[0].input_block = 2; }),
              Optional(HasSubstr("rank 1's contribution 0 times")));
  EXPECT_THAT(
      flaw_after({Collective::reduce}, [](auto& plans) { plans[1].steps[0].input_block = 1; }),
      Optional(HasSubstr("rank 1 reads outside its input")));
}

TEST(Verifier, FindsAnAverageThatIsNeverDivided) {
  EXPECT_THAT(flaw_after(kAllReduce, [](auto& plans) { plans[0].steps[3].finishes = false; }),
              Optional(HasSubstr("never finished")));
}

TEST(Verifier, FindsAnInputThatAnAverageWouldScaleTwiceOrNever) {
  EXPECT_THAT(flaw_after(
                  kAllReduce, [](auto& plans) { plans[0].steps[1].peer_inputs = 0; }, true),
              Optional(HasSubstr("twice or never")));
  EXPECT_THAT(flaw_after(
                  kAllReduce, [](auto& plans) { plans[0].steps[2].peer_inputs = 1; }, true),
              Optional(HasSubstr("twice or never")));
}

TEST(Verifier, FindsStepsThatMustNotWaitTogether) {
  const auto join_the_first_two = [](std::vector<Plan>& plans) {
    for (Plan& plan : plans) plan.steps[1].joins_previous = true;
  };
  EXPECT_THAT(flaw_after(kAllReduce, join_the_first_two), Optional(HasSubstr("deadlock")));
}

TEST(Verifier, FindsDeadlocks) {
  const auto receive_first = [](std::vector<Plan>& plans) {
    for (Plan& plan : plans) std::swap(plan.steps[0], plan.steps[1]);
  };
  EXPECT_THAT(flaw_after(kAllReduce, receive_first), Optional(HasSubstr("deadlock")));
  EXPECT_THAT(flaw_after({.collective = Collective::all_reduce, .queue_slots = 1}, [](auto&) {}),
              Optional(HasSubstr("deadlock")));
}

TEST(Verifier, FindsAnInputThatIsOverwrittenInPlace) {
  const Ring ring({0, 1});
  std::vector<Plan> plans = plans_of(direct_algorithms()[0], {ring});
  std::swap(plans[0].steps[0].lag, plans[0].steps[1].lag);
  EXPECT_EQ(find_flaw(ring, plans, {.collective = Collective::all_reduce, .in_place = false}),
            std::nullopt);
  EXPECT_NE(find_flaw(ring, plans, {.collective = Collective::all_reduce, .in_place = true}),
            std::nullopt);
}

TEST(Verifier, FindsSumsInDifferentOrders) {
  const Ring ring({0, 1, 2});
  std::vector<Plan> plans = plans_of(direct_algorithms()[0], {ring});
  std::ranges::reverse(plans[2].steps[1].sources);
  plans[2].steps[1].peer_inputs = 0b110;
  EXPECT_THAT(find_flaw(ring, plans, kAllReduce), Optional(HasSubstr("rank 2 and rank 0")));
}

TEST(Verifier, TellsEachOrderOfSummation) {
  const TopoGraph topo{Ring({0, 1, 2})};
  const auto orders_of = [&](const AlgorithmEntry& entry) {
    return Verifier(topo.ring, [&](int rank) { return entry.build(topo, rank, 0); })
        .sum_orders({Collective::all_reduce, 0, 3});
  };
  EXPECT_THAT(orders_of(direct_algorithms()[0]), testing::ElementsAre("0 + 1 + 2"));
  EXPECT_THAT(orders_of(ring_algorithms()[0]),
              testing::ElementsAre("(0 + 1) + 2", "(0 + 2) + 1", "0 + (1 + 2)"));
}

TEST(Verifier, FindsMisusedScratchMemory) {
  const auto reading = [](int index) {
    return flaw_after(kAllReduce,
                      [&](auto& plans) { plans[1].steps[0].sources = {Operand::scratch(index)}; });
  };
  EXPECT_THAT(reading(0), Optional(HasSubstr("before it writes it")));
  EXPECT_THAT(reading(kScratchChunks), Optional(HasSubstr("no scratch chunk")));
}

TEST(Verifier, FindsAMessageThatIsNeverRead) {
  std::vector<Plan> plans = plans_of(direct_algorithms()[0], {Ring({0, 1})});
  plans[1].steps[0].targets.emplace_back(QueueId{1, 0});
  EXPECT_THAT(find_flaw(Ring({0, 1}), plans, kAllReduce),
              Optional(HasSubstr("from rank 1 is never read")));
}

TEST(Verifier, FindsStepsThatNoExecutorCanRun) {
  const auto flaw_in = [](const Step& step) {
    return flaw_after(kAllReduce, [&](auto& plans) { plans[1].steps.push_back(step); });
  };
  const auto reading = [&](const std::vector<Operand>& sources) {
    return flaw_in({.sources = sources, .targets = {kBuffer}});
  };
  EXPECT_THAT(reading({}), Optional(HasSubstr("0 operands")));
  EXPECT_THAT(reading({9, kBuffer}), Optional(HasSubstr("9 operands")));
  EXPECT_THAT(reading({QueueId{0, 1}, QueueId{0, 1}}), Optional(HasSubstr("twice in a step")));
  EXPECT_THAT(reading({QueueId{0, 2}}), Optional(HasSubstr("reads another rank's")));
  for (const QueueId& queue : {QueueId{1, 1}, {4, 1}, {0, 1, Traffic::point_to_point}})
    EXPECT_THAT(reading({queue}), Optional(HasSubstr("no collective has")));
  EXPECT_THAT(flaw_in({.sources = {kBuffer}, .targets = {QueueId{0, 2}}}),
              Optional(HasSubstr("writes another rank's")));
  EXPECT_THAT(flaw_in({.sources = {kBuffer}, .targets = {kBuffer}, .part = 4}),
              Optional(HasSubstr("no part 4")));
  EXPECT_THAT(flaw_in({.sources = {kBuffer}, .targets = {kBuffer}, .lag = 65536}),
              Optional(HasSubstr("a lag of 65536")));
}

TEST(Verifier, KeepsAQueueForEveryoneInsideItsNode) {
  const std::vector<Plan> plans = plans_of(direct_algorithms()[0], {Ring({0, 1, 2, 3})});
  EXPECT_THAT(find_flaw(test::nodes_of({2, 2}), plans, kAllReduce),
              Optional(HasSubstr("reads another rank's")));
  EXPECT_THAT(find_flaw(test::nodes_of({1, 3}), plans, kAllReduce),
              Optional(HasSubstr("no collective has")));
}

TEST(Schedule, CoversEveryByteOnceWithinItsLimits) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::uint64_t bytes = 1 + (random() >> (40 + trial % 24));
    const auto parts = static_cast<std::uint32_t>(1 + random() % 9);
    const ChunkLimits limits{static_cast<std::uint32_t>(1 + random() % 8), 65536, 16384};
    const Schedule schedule = make_schedule(bytes, parts, limits);
    ASSERT_LE(schedule.channels, limits.max_channels);
    std::uint64_t covered = 0;
    for (std::uint64_t index = 0; index < (schedule.rounds + 2) * schedule.channels * parts;
         ++index) {
      const Chunk chunk = schedule.chunk(index / parts % schedule.channels,
                                         index / parts / schedule.channels, index % parts, 1);
      if (chunk.bytes == 0) continue;
      ASSERT_EQ(chunk.offset, covered);
      ASSERT_EQ(chunk.offset % kChunkAlignment, 0);
      ASSERT_LE(chunk.bytes, limits.max_chunk_bytes);
      covered += chunk.bytes;
    }
    ASSERT_EQ(covered, bytes);
  }
}

}  // namespace
}  // namespace riser
