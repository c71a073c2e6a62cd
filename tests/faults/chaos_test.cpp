// Kills, ends, stops or delays a rank at a random moment. Each round follows from its seed, apart
// from how the system schedules it.
#include <bit>
#include <cmath>
#include <iostream>
#include <random>

#include "riser/region.hpp"
#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

enum class Harm : std::uint8_t { kill, exit, stop, delay };

/// What the ranks do in each stage after initialisation.
enum class Activity : std::uint8_t { calls, splits, shrinks, regions };
constexpr std::array kActivityNames{"calls", "splits", "shrinks", "regions"};

struct Tally {
  std::atomic<int> deaths_in_initialisation;
  std::array<std::atomic<int>, kActivityNames.size()> deaths_in;
  std::atomic<int> stops;
  std::atomic<int> delays;
  std::atomic<int> recoveries;
  std::atomic<int> verified_stages;
  std::atomic<double> longest_notice;  ///< In seconds, from a death to a survivor's error.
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
    harm_ = std::array{Harm::kill, Harm::kill, Harm::exit, Harm::stop, Harm::delay}[random() % 5];
    activity_ = static_cast<Activity>(random() % kActivityNames.size());
    const bool only_calls = activity_ == Activity::calls;
    const int stages = only_calls ? (on_cards ? 6 : 40) : (on_cards ? 2 : 6);
    cases_ = random_cases(seed, stages, cluster_.ranks, on_cards ? 2000 : 20'000);
    stage_ = random() % (only_calls ? 2 : 8) == 0 ? 0 : 1 + random() % cases_.size();
    // From a thousandth of the stage's usual length to all of it, evenly on a log scale.
    const double fraction = std::pow(1e-3, static_cast<double>(random() % 1000) / 1000);
    moment_ = std::chrono::duration<double>(fraction * (on_cards ? 10 : 1) *
                                            (stage_ != 0 && only_calls ? 0.002 : 0.03));
    pause_ = std::chrono::milliseconds(random() % 120);
  }

  [[nodiscard]] bool passes() {
    return unjoined_ranks_pass(cluster_, [&](TestRank& self, const ncclUniqueId& id) {
      std::jthread meddler;
      if (self.rank == victim_) meddler = std::jthread([&] { strike(); });
      if (self.rank == (victim_ + 1) % self.size && harm_ == Harm::stop)
        meddler = std::jthread([&] { revive(); });
      const Outcome outcome =
          activity_ == Activity::regions ? work_on_regions(self, id) : work(self, id);
      const double time_of_outcome = now_seconds();
      progress_ = SIZE_MAX;
      if (meddler.joinable()) meddler.join();
      if (!is_fatal()) {
        EXPECT_FALSE(outcome) << outcome.value_or("");
      } else if (outcome || self.comm != nullptr) {
        recover(self, outcome, time_of_outcome);
      }
    });
  }

 private:
  struct Shared {
    std::atomic<int> stopped_process;
    std::atomic<bool> resumed;
    std::atomic<int> dead_process;
    std::atomic<double> time_of_death;
    std::atomic<int> started_survivors;
  };

  /// The text of a remote error, if there was one.
  using Outcome = std::optional<std::string>;

  static Outcome outcome_from(ncclResult_t result) {
    if (result == ncclSuccess) return std::nullopt;
    EXPECT_EQ(result, ncclRemoteError) << last_error();
    return last_error();
  }

  [[nodiscard]] bool is_fatal() const { return harm_ == Harm::kill || harm_ == Harm::exit; }

  /// Runs the stages until one fails.
  Outcome run_stages(const TestRank& self, const std::function<Outcome(std::size_t)>& stage) {
    std::mt19937_64 random(seed_ + self.rank);
    for (std::size_t i = 0; i < cases_.size(); ++i) {
      ++progress_;
      if (harm_ == Harm::delay && random() % cases_.size() < 2) std::this_thread::sleep_for(pause_);
      if (Outcome outcome = stage(i)) return outcome;
      ++tally_.verified_stages;
    }
    return std::nullopt;
  }

  Outcome work(TestRank& self, const ncclUniqueId& id) {
    if (Outcome outcome = outcome_from(ncclCommInitRank(&self.comm, self.size, id, self.rank)))
      return outcome;
    return run_stages(self, [&](std::size_t i) {
      return activity_ == Activity::calls ? call(self, cases_[i]) : use_a_child(self, i);
    });
  }

  static Outcome call(const TestRank& self, const Case& spec) {
    const CheckedCall call(self, spec);
    Outcome outcome = outcome_from(outcome_of(self, call.start()));
    if (!outcome) call.verify();
    return outcome;
  }

  Outcome use_a_child(const TestRank& self, std::size_t stage) {
    std::mt19937_64 random(seed_ * 100 + stage);
    TestRank child = self;
    child.comm = nullptr;
    ncclResult_t result = ncclSuccess;
    if (activity_ == Activity::splits) {
      random.discard(2 * std::size_t(self.rank));
      const int color = std::array{0, 0, 0, 1, NCCL_SPLIT_NOCOLOR}[random() % 5];
      result =
          ncclCommSplit(self.comm, color, static_cast<int>(random() % 9), &child.comm, nullptr);
    } else if (int out = static_cast<int>((victim_ + 1 + random() % (self.size - 1)) % self.size);
               out != self.rank) {
      // Never the victim, or this could pair with another survivor's recovery.
      result = ncclCommShrink(self.comm, &out, 1, &child.comm, nullptr, NCCL_SHRINK_DEFAULT);
    }
    Outcome outcome = outcome_from(result);
    if (!outcome && child.comm != nullptr) {
      EXPECT_NCCL(ncclCommUserRank(child.comm, &child.rank));
      EXPECT_NCCL(ncclCommCount(child.comm, &child.size));
      outcome = call(child, {Kind::all_reduce, 100});
      has_childs_numbers_ = outcome.has_value();
    }
    EXPECT_NCCL(ncclCommDestroy(child.comm));
    return outcome;
  }

  Outcome work_on_regions(const TestRank& self, const ncclUniqueId& id) try {
    Communicator communicator(std::bit_cast<UniqueId>(id), self.rank, self.size,
                              self.on_card ? Device::card(self.rank) : Device::host());
    return run_stages(self, [&](std::size_t stage) {
      Region region(communicator, {.bytes = std::size_t{4096} * self.size, .cache_bytes = 0});
      const int next = (self.rank + 1) % self.size;
      for (std::uint64_t turn = 10 * stage; turn < 10 * stage + 3; ++turn) {
        std::uint64_t word = 100 * turn + self.rank;
        region.write(std::size_t{4096} * next, std::as_bytes(std::span(&word, 1)));
        region.barrier();
        region.read(std::size_t{4096} * self.rank, std::as_writable_bytes(std::span(&word, 1)));
        EXPECT_EQ(word, 100 * turn + (self.rank + self.size - 1) % self.size);
        region.barrier();
      }
      return std::nullopt;
    });
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::remote) << error.what();
    return error.what();
  }

  void strike() {
    // A process that dies before it has asked to join cannot be told from one that is late.
    while (progress_ < std::max<std::size_t>(stage_, 1) && (stage_ > 0 || !holds_a_table()))
      std::this_thread::sleep_for(50us);
    std::this_thread::sleep_for(moment_);
    if (is_fatal()) {
      ++(progress_ > 0 ? tally_.deaths_in[static_cast<std::size_t>(activity_)]
                       : tally_.deaths_in_initialisation);
      shared_->dead_process = getpid();
      shared_->time_of_death = now_seconds();
      if (harm_ == Harm::exit) _exit(0);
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

  void recover(TestRank& self, Outcome outcome, double time_of_outcome) {
    if (!outcome) {
      outcome = call(self, {Kind::all_reduce, 10});
      time_of_outcome = now_seconds();
    }
    const std::string rank = has_childs_numbers_ ? "rank [0-9] " : rank_name(victim_);
    const std::string process = ".process " + std::to_string(shared_->dead_process) + ". ";
    EXPECT_THAT(outcome.value_or("no error"),
                AllOf(testing::ContainsRegex(rank + "(died|" + process + "[^;]*" +
                                             (harm_ == Harm::kill ? "killed)" : "exited)")),
                      Not(HasSubstr("RISER_TIMEOUT"))));
    const double notice = time_of_outcome - shared_->time_of_death;
    EXPECT_LT(notice, 15) << "the path test gives up after 20 s";
    if (notice > 2)
      std::cout << "slow: seed " << seed_ << ", " << notice << " s: " << outcome.value_or("")
                << '\n'
                << std::flush;
    for (double longest = tally_.longest_notice;
         longest < notice && !tally_.longest_notice.compare_exchange_weak(longest, notice);)
      continue;
    if (activity_ == Activity::regions) return;  // The C++ API cannot shrink.

    if (self.comm != nullptr) ++shared_->started_survivors;
    survivors_.pass(self.size - 1);
    if (shared_->started_survivors != self.size - 1) return;

    ncclComm_t child = nullptr;
    EXPECT_NCCL(ncclCommShrink(self.comm, &victim_, 1, &child, nullptr, NCCL_SHRINK_ABORT));
    EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, child)));
    EXPECT_NCCL(ncclCommUserRank(child, &self.rank));
    --self.size;
    check(self, {Kind::all_reduce, 100});
    if (self.rank == 0) ++tally_.recoveries;
  }

  std::uint64_t seed_;
  Tally& tally_;
  Cluster cluster_{};
  int victim_;
  Harm harm_;
  Activity activity_;
  bool has_childs_numbers_ = false;  ///< The error is that of a call on a child.
  std::chrono::duration<double> moment_{};
  std::chrono::milliseconds pause_{};
  std::vector<Case> cases_;
  std::size_t stage_;  ///< In which the victim is struck: 0 is initialisation.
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
  std::cout << rounds << " rounds from seed " << first << ": " << tally->deaths_in_initialisation
            << " deaths in initialisation, ";
  for (std::size_t i = 0; i < kActivityNames.size(); ++i)
    std::cout << tally->deaths_in[i] << " in " << kActivityNames[i] << ", ";
  std::cout << tally->recoveries << " recoveries, " << tally->stops << " stops, " << tally->delays
            << " delays, " << tally->verified_stages << " stages verified, the longest notice "
            << tally->longest_notice << " s, " << failures << " failures\n";
}

}  // namespace
}  // namespace riser::test
