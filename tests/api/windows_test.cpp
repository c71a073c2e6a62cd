// Host ranks whose inputs are registered as windows, which their peers then read in place.
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

class RegisteredInputs : public testing::TestWithParam<Cluster> {};

TEST_P(RegisteredInputs, GiveRightResultsWhetherOrNotPeersHaveThem) {
  if (!GetParam().nodes.empty()) RISER_NEED_NETWORK();
  const std::uint64_t seed = seed_of_this_test();
  run_ranks(GetParam(), [&](TestRank& self) {
    std::vector<Case> cases = random_cases(seed, 10, self.size, 20'000);
    for (int kind = 0; kind < kKindCount; ++kind) {
      for (const bool in_place : {false, true}) {
        cases.push_back({.kind = static_cast<Kind>(kind),
                         .count = self.size < 4 ? 90'001U : 9001U,
                         .root = kind % self.size,
                         .in_place = in_place});
      }
    }
    for (std::size_t index = 0; index < cases.size(); ++index)
      cases[index].registered = (index + self.rank) % 5 != 0;
    check_together(self, cases, false);
    cases.resize(10);
    check_together(self, cases, true);
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, RegisteredInputs,
    testing::Values(Cluster{kHostRanks, 2, Spread::processes}, Cluster{kHostRanks, 3},
                    Cluster{kHostRanks, 3, Spread::processes, {{"RISER_ALGO", "ring"}}},
                    Cluster{kHostRanks, 4, Spread::processes, {{"RISER_ALGO", "tree"}}},
                    Cluster{kHostRanks, 9},
                    Cluster{kHostRanks, 5, Spread::processes, {}, {0, 1, 0, 1, 2}}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
