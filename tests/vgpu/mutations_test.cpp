// Each fence, flush and check in the device headers is needed, and the virtual cards can tell:
// with any one of them left out, some seed gives a wrong result.
#include <unistd.h>

#include <algorithm>

#include "tests/api/one_sided.hpp"
#include "tests/regions/litmus.hpp"
#include "tests/regions/workloads.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

constexpr int kSeeds = 40;

using Workload = bool (*)(const Cluster&);

/// One kernel that wraps its queues many times, with a reader that lags its writer.
bool queues_pass(Cluster cluster, const char* protocol, std::size_t count) {
  cluster.extra["NCCL_PROTO"] = protocol;
  return ranks_pass(cluster, [&](TestRank& self) {
    std::vector<Case> cases(60);
    for (std::uint64_t i = 0; i < cases.size(); ++i)
      cases[i] = {.kind = i < 30 ? Kind::broadcast : Kind::all_reduce, .count = count, .seed = i};
    cases.back().count = 10 * count;  // Some workgroups then have no part in the other calls.
    check_together(self, cases, true);
  });
}

bool collectives_pass(const Cluster& cluster) { return queues_pass(cluster, "Simple", 2000); }
bool ll_pass(const Cluster& cluster) { return queues_pass(cluster, "LL", 100); }

/// Calls of several rounds, back to back, behind a root that runs ahead.
bool small_pass(const Cluster& given) {
  Cluster cluster = given;
  cluster.extra.insert({{"NCCL_PROTO", "LL"}, {"NCCL_MAX_NCHANNELS", "1"}});
  return ranks_pass(cluster, [&](TestRank& self) {
    std::vector<Case> cases(20);
    for (std::uint64_t i = 0; i < cases.size(); ++i) {
      cases[i] = {i % 5 < 4 ? Kind::broadcast : Kind::all_gather, i % 5 < 4 ? 10U : 900U,
                  ncclFloat32};
      cases[i].seed = i;
    }
    check_together(self, cases, false);
  });
}

/// Two replays at once, on a card whose peers never come, must be noticed at once.
template <ncclDataType_t Type>
bool overlap_passes(const Cluster& cluster) {
  return children_pass(1, cluster.environment(), [&](int) {
    const TestRank self = init_all(cluster).back();
    const CheckedCall call(self, {Kind::all_reduce, 10, Type});
    hipStream_t other = new_stream();
    hip::GraphExec graph = capture(other, [&] { EXPECT_NCCL(call.start(other)); });
    EXPECT_NCCL(call.start());
    EXPECT_HIP(hipGraphLaunch(graph, other));
    EXPECT_EQ(self.finish(), ncclInvalidUsage);
  });
}

bool regions_pass(const Cluster& cluster) { return region_ranks_pass(cluster, word_litmus_tests); }
bool bulk_pass(const Cluster& cluster) { return region_ranks_pass(cluster, bulk_litmus_tests); }
bool atomics_pass(const Cluster& cluster) { return region_ranks_pass(cluster, atomic_counters); }

bool sums_pass(const Cluster& cluster) { return region_ranks_pass(cluster, check_contended_sums); }

bool puts_pass(const Cluster& cluster) {
  return ranks_pass(cluster, [](TestRank& self) {
    check_puts_in_a_ring(self, 2000, 20);
    check_puts_in_a_ring(self, 2000, 1);
  });
}

struct Mutation {
  const char* omitted;
  Workload passes;
  const char* rig = "reordering-p2p";
};

std::ostream& operator<<(std::ostream& stream, const Mutation& mutation) {
  const std::map<Workload, const char*> workloads{
      {regions_pass, "regions"}, {bulk_pass, "bulk"},
      {atomics_pass, "atomics"}, {sums_pass, "sums"},
      {puts_pass, "puts"},       {ll_pass, "ll"},
      {small_pass, "small"},     {collectives_pass, "collectives"}};
  const auto workload = workloads.find(mutation.passes);
  std::string name = std::string(mutation.omitted) + "_" +
                     (workload != workloads.end() ? workload->second : "overlap") + "_" +
                     mutation.rig;
  std::ranges::replace_if(name, [](char letter) { return letter == '@' || letter == '-'; }, '_');
  return stream << name;
}

/// The transport is forced, since the path test may notice a mutation and take another path.
Cluster mutated(const Mutation& mutation, int seed, const char* architectures) {
  const std::string rig = mutation.rig;
  return {rig,
          3,
          Spread::threads,
          {{"RISER_VGPU_OMIT", mutation.omitted},
           {"RISER_VGPU_SEED", std::to_string(seed)},
           {"RISER_TIMEOUT", "4"},
           {"RISER_TRANSPORT", rig == "no-p2p" ? "host" : "p2p"},
           {"RISER_VGPU_ARCH", architectures}}};
}

constexpr const char* kNarrowWaves = "gfx1100,gfx1201";
constexpr const char* kWideWaves = "gfx906,gfx90a";

void expect_caught(const Mutation& mutation, const char* architectures) {
  in_child({}, [&] {
    const int output = dup(STDOUT_FILENO);
    silence_output();
    int seed = 1;
    while (seed <= kSeeds && mutation.passes(mutated(mutation, seed, architectures))) ++seed;
    dup2(output, STDOUT_FILENO);
    EXPECT_LE(seed, kSeeds) << "no seed noticed";
  });
}

class Mutations : public testing::TestWithParam<Mutation> {};
class MutationSweep : public Mutations {};

TEST_P(Mutations, AreCaught) { expect_caught(GetParam(), kNarrowWaves); }
TEST_P(MutationSweep, AreCaughtOnWideWaves) { expect_caught(GetParam(), kWideWaves); }

const auto kMutations = testing::Values(
    Mutation{"release@seal", collectives_pass},
    Mutation{"release@seal", collectives_pass, "no-p2p"},
    Mutation{"barrier@seal", collectives_pass}, Mutation{"guard@flush_hdp", collectives_pass},
    Mutation{"drain@flush_hdp", collectives_pass}, Mutation{"barrier@admit", collectives_pass},
    Mutation{"acquire@admit", collectives_pass},
    Mutation{"acquire@admit", collectives_pass, "no-p2p"},
    Mutation{"guard@lacks_credit", collectives_pass},
    Mutation{"guard@lacks_credit", collectives_pass, "no-p2p"}, Mutation{"guard@poll", ll_pass},
    Mutation{"guard@load_tag", ll_pass}, Mutation{"barrier@run_ll", ll_pass},
    Mutation{"lds_barrier@run_ll", ll_pass}, Mutation{"lds_barrier@end", ll_pass},
    Mutation{"guard@threads_that_lack", small_pass}, Mutation{"guard@load_tag", small_pass},
    Mutation{"guard@lacks_credit", small_pass}, Mutation{"lds_barrier@barrier", small_pass},
    Mutation{"guard@lock", overlap_passes<ncclFloat32>},
    Mutation{"guard@is_contended", overlap_passes<ncclInt32>},
    Mutation{"guard@lacks_credit", ll_pass, "no-p2p"},
    Mutation{"release@flush_stores", regions_pass}, Mutation{"barrier@flush_stores", sums_pass},
    Mutation{"guard@read_back_from", regions_pass},
    Mutation{"guard@append_written_pages", regions_pass}, Mutation{"guard@drop", regions_pass},
    Mutation{"guard@forget", regions_pass}, Mutation{"barrier@acquire", regions_pass},
    Mutation{"barrier@drop_written_pages", regions_pass}, Mutation{"acquire@refresh", regions_pass},
    Mutation{"barrier@by_one_thread", regions_pass},
    Mutation{"drain@announce", atomics_pass, "no-p2p"}, Mutation{"guard@announce", atomics_pass},
    Mutation{"guard@drop_all", bulk_pass}, Mutation{"guard@pin", bulk_pass},
    Mutation{"acquire_card@look_up", bulk_pass}, Mutation{"drain@finish", bulk_pass},
    Mutation{"barrier@run", bulk_pass}, Mutation{"guard@update_at_home", atomics_pass},
    Mutation{"release@post", puts_pass}, Mutation{"barrier@post", puts_pass},
    Mutation{"acquire@deliver", puts_pass}, Mutation{"guard@has_room", puts_pass},
    Mutation{"guard@has_delivered", puts_pass});

INSTANTIATE_TEST_SUITE_P(All, Mutations, kMutations, testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(All, MutationSweep, kMutations, testing::PrintToStringParamName());

void expect_workloads_pass(const char* architectures) {
  for (const Workload passes :
       {collectives_pass, ll_pass, small_pass, regions_pass, bulk_pass, atomics_pass, sums_pass,
        puts_pass, overlap_passes<ncclFloat32>, overlap_passes<ncclInt32>}) {
    for (const char* rig : {"reordering-p2p", "no-p2p"}) {
      Cluster cluster = mutated({"release@nowhere", passes, rig}, 1, architectures);
      cluster.extra.erase("RISER_TIMEOUT");
      EXPECT_TRUE(passes(cluster)) << rig;
    }
  }
}

TEST(MutationWorkloads, PassWhenNothingIsLeftOut) { expect_workloads_pass(kNarrowWaves); }
TEST(MutationWorkloadSweep, PassOnWideWaves) { expect_workloads_pass(kWideWaves); }

}  // namespace
}  // namespace riser::test
