// Kills, stops or delays a rank at a random moment. Each round follows from its seed, apart from
// how the system schedules it.
#include <cmath>
#include <iostream>
#include <random>

#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

enum class Harm : std::uint8_t { kill, stop, delay };

struct Tally {
  std::atomic<int> kills_in_initialisation;
  std::atomic<int> kills_later;
  std::atomic<int> stops;
  std::atomic<int> delays;
  std::atomic<int> shrinks;
  std::atomic<int> verified_calls;
};

class Round {
 public:
  Round(std::uint64_t seed, Tally& tally) : seed_(seed), tally_(tally) {
    std::mt19937_64 random(seed);
    const bool on_cards = random() % 8 == 0;
    cluster_ = {on_cards ? (random() % 2 == 0 ? "p2p" : "no-p2p") : kHostRanks,
                static_cast<int>(2 + random() % (on_cards ? 2 : 3)),
                Spread::processes,
                {{"NCCL_DEBUG", "none"}, {"RISER_VGPU_SEED", std::to_string(seed)}}};
    victim_ = static_cast<int>(random() % cluster_.ranks);
    harm_ = std::array{Harm::kill, Harm::kill, Harm::stop, Harm::delay}[random() % 4];
    cases_ = random_cases(seed, on_cards ? 6 : 40, cluster_.ranks, on_cards ? 2000 : 20'000);
    stage_ = random() % 2 == 0 ? 0 : 1 + random() % cases_.size();
    // From a thousandth of the stage's usual length to all of it, evenly on a log scale.
    const double fraction = std::pow(1e-3, static_cast<double>(random() % 1000) / 1000);
    moment_ = std::chrono::duration<double>(fraction * (on_cards ? 10 : 1) *
                                            (stage_ == 0 ? 0.03 : 0.002));
    pause_ = std::chrono::milliseconds(random() % 120);
  }

  [[nodiscard]] bool passes() {
    return unjoined_ranks_pass(cluster_, [&](TestRank& self, const ncclUniqueId& id) {
      std::jthread meddler;
      if (self.rank == victim_) meddler = std::jthread([&] { strike(); });
      if (self.rank == (victim_ + 1) % self.size && harm_ == Harm::stop)
        meddler = std::jthread([&] { revive(); });
      const ncclResult_t result = work(self, id);
      progress_ = SIZE_MAX;
      if (meddler.joinable()) meddler.join();
      if (harm_ == Harm::kill) return recover(self, result);
      EXPECT_NCCL(result);
    });
  }

 private:
  struct Shared {
    std::atomic<int> stopped_process;
    std::atomic<bool> resumed;
    std::atomic<double> time_of_death;
    std::atomic<int> started_survivors;
  };

  ncclResult_t work(TestRank& self, const ncclUniqueId& id) {
    ncclResult_t result = ncclCommInitRank(&self.comm, self.size, id, self.rank);
    ++progress_;
    std::mt19937_64 random(seed_ + self.rank);
    for (std::size_t i = 0; i < cases_.size() && result == ncclSuccess; ++i) {
      const CheckedCall call(self, cases_[i]);
      if (harm_ == Harm::delay && random() % cases_.size() < 2) std::this_thread::sleep_for(pause_);
      result = outcome_of(self, call.start());
      if (result != ncclSuccess) break;
      call.verify();
      ++tally_.verified_calls;
      ++progress_;
    }
    return result;
  }

  void strike() {
    // A process that dies before it has asked to join cannot be told from one that is late.
    while (progress_ < std::max<std::size_t>(stage_, 1) && (stage_ > 0 || !holds_a_board()))
      std::this_thread::sleep_for(50us);
    std::this_thread::sleep_for(moment_);
    if (harm_ == Harm::kill) {
      ++(progress_ > 0 ? tally_.kills_later : tally_.kills_in_initialisation);
      shared_->time_of_death = now_seconds();
      end_by(SIGKILL);
    }
    ++(harm_ == Harm::stop ? tally_.stops : tally_.delays);
    if (harm_ == Harm::delay) return;
    shared_->stopped_process = getpid();
    static_cast<void>(std::raise(SIGSTOP));
    shared_->resumed = true;
    revived_.await();
  }

  void revive() {
    ASSERT_TRUE(eventually([&] { return shared_->stopped_process != 0; }));
    std::this_thread::sleep_for(pause_);
    EXPECT_TRUE(eventually(
        [&] { return kill(shared_->stopped_process, SIGCONT) == 0 && shared_->resumed; }));
    revived_.arrive();
  }

  void recover(TestRank& self, ncclResult_t result) {
    if (result == ncclSuccess) result = outcome_of(self, {Kind::all_reduce, 10});
    expect_prompt(result, ncclRemoteError,
                  testing::ContainsRegex(rank_name(victim_) + "(died|.process [0-9]+. .*killed)"));
    EXPECT_LT(now_seconds() - shared_->time_of_death, 15) << "the path test gives up after 20 s";
    if (self.comm != nullptr) ++shared_->started_survivors;
    survivors_.pass(self.size - 1);
    if (shared_->started_survivors != self.size - 1) return;

    ncclComm_t child = nullptr;
    EXPECT_NCCL(ncclCommShrink(self.comm, &victim_, 1, &child, nullptr, NCCL_SHRINK_ABORT));
    EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, child)));
    EXPECT_NCCL(ncclCommUserRank(child, &self.rank));
    --self.size;
    check(self, {Kind::all_reduce, 100});
    if (self.rank == 0) ++tally_.shrinks;
  }

  std::uint64_t seed_;
  Tally& tally_;
  Cluster cluster_{};
  int victim_;
  Harm harm_;
  std::chrono::duration<double> moment_{};
  std::chrono::milliseconds pause_{};
  std::vector<Case> cases_;
  std::size_t stage_;  ///< In which the victim is struck: 0 is initialisation, and n is call n.
  std::atomic<std::size_t> progress_{0};
  std::shared_ptr<Shared> shared_ = shared_with_children<Shared>();
  Rendezvous revived_;
  Rendezvous survivors_;
};

TEST(Chaos, EveryRoundEndsInRightResultsOrNamesTheVictim) {
  const int first = number_from("RISER_CHAOS_SEED", static_cast<int>(seed_of_this_test()));
  const int rounds = number_from("RISER_CHAOS_ROUNDS", 40);
  const auto tally = shared_with_children<Tally>();
  int failures = 0;
  for (int seed = first; seed < first + rounds; ++seed) {
    if (Round(seed, *tally).passes()) continue;
    std::cout << "failed: RISER_CHAOS_SEED=" << seed << " RISER_CHAOS_ROUNDS=1" << '\n';
    ++failures;
  }
  EXPECT_EQ(failures, 0);
  std::cout << rounds << " rounds from seed " << first << ": " << tally->kills_in_initialisation
            << " kills in initialisation, " << tally->kills_later << " later, " << tally->shrinks
            << " shrinks, " << tally->stops << " stops, " << tally->delays << " delays, "
            << tally->verified_calls << " calls verified, " << failures << " failures\n";
}

}  // namespace
}  // namespace riser::test
