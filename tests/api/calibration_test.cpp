// The calibration at a communicator's start, on rigs with modelled speeds.
#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "riser/vgpu.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

class Calibrating : public testing::Test {
 protected:
  Calibrating() { fs::create_directories(cache_); }
  ~Calibrating() override { fs::remove_all(cache_); }

  [[nodiscard]] Cluster on(const char* rig, int ranks, Spread spread = Spread::threads,
                           Environment extra = {}) const {
    extra.insert({{"RISER_PROFILE", ""}, {"XDG_CACHE_HOME", cache_}});
    return {rig, ranks, spread, extra};
  }

  /// Those in the cache whose names start so.
  [[nodiscard]] std::vector<fs::path> files(std::string_view start) const {
    std::vector<fs::path> found;
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(cache_ / "riser", absent)) {
      if (entry.path().filename().string().starts_with(start)) found.push_back(entry.path());
    }
    return found;
  }

  /// `card` is the rank's own, and `peer` another of its communicator.
  static bool sums_by_p2p(const TestRank& self, int card, int peer) {
    const std::uint64_t before = riser_vgpu_traffic(card, peer).payload_written;
    check(self, {Kind::all_reduce, 150'001});
    return riser_vgpu_traffic(card, peer).payload_written != before;
  }

  /// The log of a start of two cards, which must then use p2p or not.
  [[nodiscard]] std::string log_of_start(const char* rig, bool by_p2p,
                                         Environment extra = {}) const {
    const fs::path log = cache_ / "log";
    fs::remove(log);
    extra.insert({{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_FILE", log}});
    run_ranks(on(rig, 2, Spread::threads, extra), [&](TestRank& self) {
      EXPECT_EQ(sums_by_p2p(self, self.rank, 1 - self.rank), by_p2p);
    });
    std::ostringstream text;
    text << std::ifstream(log).rdbuf();
    return text.str();
  }

  /// Starts two ranks, and kills rank `victim` while they calibrate.
  void kill_in_calibration(int victim) const {
    EXPECT_TRUE(unjoined_ranks_pass(
        on("fast-p2p", 2, Spread::processes, {{"NCCL_DEBUG", "none"}}),
        [&](TestRank& self, const ncclUniqueId& id) {
          if (self.rank == victim) {
            excuse_this_child();
            std::thread([&] {
              // Only the calibration sends so much.
              const auto is_under_way = [&] {
                return riser_vgpu_traffic(victim, 1 - victim).payload_written > 1 << 20 &&
                       !files("virtual-p2p-test").empty();
              };
              if (eventually(is_under_way)) kill(getpid(), SIGKILL);
            }).detach();
          }
          EXPECT_EQ(ncclCommInitRank(&self.comm, 2, id, self.rank), ncclRemoteError);
          EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("rank " + std::to_string(victim)));
        }));
  }

  fs::path cache_ = fs::path(testing::TempDir()) / ("riser-cache-" + std::to_string(getpid()));
};

TEST_F(Calibrating, LeavesP2pThatCrawlsAndRemembersThat) {
  EXPECT_THAT(log_of_start("slow-p2p", false),
              testing::AllOf(HasSubstr("measured allreduce of 16384 B: p2p oneshot (LL) "),
                             HasSubstr("by host: the calibration found host memory faster"),
                             HasSubstr("the calibration is stored in")));
  // These cards have the same names, so only a stored choice keeps them from p2p.
  EXPECT_THAT(log_of_start("fast-p2p", false),
              testing::AllOf(HasSubstr("using the calibration in"), Not(HasSubstr("is stored"))));
  EXPECT_THAT(log_of_start("slow-p2p", true, {{"RISER_PROFILE", "none"}}),
              Not(HasSubstr("calibration")));
  EXPECT_THAT(files("calibration"), testing::SizeIs(1));

  fs::resize_file(files("calibration").at(0), 100);
  EXPECT_THAT(log_of_start("fast-p2p", true),
              testing::ContainsRegex("calibrated again.*truncated"));
  EXPECT_THAT(log_of_start("fast-p2p", true), Not(HasSubstr("WARN")));
}

TEST_F(Calibrating, LeavesLargeCallsToTheLosslessCodecIfItGains) {
  for (const std::string setting : {"auto", "none"}) {
    run_ranks(
        on("fast-p2p", 2, Spread::threads, {{"RISER_COMPRESS", setting}}), [&](TestRank& self) {
          constexpr std::size_t kCount = 1 << 19;
          const std::uint64_t before = riser_vgpu_traffic(self.rank, 1 - self.rank).payload_written;
          check(self, {Kind::all_reduce, kCount, ncclBfloat16});
          const std::uint64_t sent =
              riser_vgpu_traffic(self.rank, 1 - self.rank).payload_written - before;
          EXPECT_EQ(2.0 * kCount / static_cast<double>(sent) > 1.3, setting == "auto") << sent;
        });
  }
  EXPECT_EQ(files("calibration").size(), 1);
}

TEST_F(Calibrating, ServesSplitsAndDuplicatesWithoutAHome) {
  const fs::path log = cache_ / "log";
  run_ranks(on("slow-p2p", 3, Spread::processes,
               {{"XDG_CACHE_HOME", "/dev/null"}, {"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_FILE", log}}),
            [](TestRank& self) {
              for (const int members : {3, 2}) {
                TestRank child = self;
                const int colour = self.rank < members ? 0 : NCCL_SPLIT_NOCOLOR;
                EXPECT_NCCL(ncclCommSplit(self.comm, colour, -self.rank, &child.comm, nullptr));
                if (self.rank >= members) continue;
                child.rank = members - 1 - self.rank;
                child.size = members;
                EXPECT_FALSE(sums_by_p2p(child, self.rank, (self.rank + 1) % members));
                EXPECT_NCCL(ncclCommDestroy(child.comm));
              }
            });
  int calibrations = 0;
  std::ifstream lines(log);
  for (std::string line; std::getline(lines, line);)
    calibrations += line.find("every job will calibrate again") != std::string::npos ? 1 : 0;
  EXPECT_EQ(calibrations, 1);
}

TEST_F(Calibrating, RemembersAFreezeButNotAKill) {
  kill_in_calibration(0);
  EXPECT_THAT(files("calibration"), testing::IsEmpty());
  const fs::path mark = files("virtual-p2p-test").at(0);
  std::string text;
  std::getline(std::ifstream(mark), text);
  std::ofstream(mark) << text.substr(0, text.size() - 5) << "boot\n";
  for (int start = 0; start < 2; ++start) {
    EXPECT_THAT(log_of_start("fast-p2p", false),
                testing::ContainsRegex("WARN.*went down.*delete " + mark.string() + " to try"));
  }
  std::ofstream(mark) << text << '\n';
  EXPECT_THAT(log_of_start("fast-p2p", true), Not(HasSubstr("WARN")));
  // A test that has passed leaves nothing for the next boot to mistake.
  std::getline(std::ifstream(mark), text);
  std::ofstream(mark) << text.substr(0, text.size() - 5) << "boot\n";
  EXPECT_THAT(log_of_start("fast-p2p", true), Not(HasSubstr("WARN")));
}

TEST_F(Calibrating, GivesWayToTheModelWithoutRoom) {
  // Enough for a communicator, but not for the calibration's buffers too.
  EXPECT_THAT(log_of_start("slow-host", false, {{"RISER_VGPU_VRAM_MIB", "6"}}),
              HasSubstr("routes are chosen by a model, since the calibration failed"));
  EXPECT_THAT(files(""), testing::IsEmpty());
}

}  // namespace
}  // namespace riser::test
