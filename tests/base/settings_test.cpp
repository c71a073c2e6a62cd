#include "base/settings.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "base/files.hpp"
#include "base/log.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;

void with_settings(const Environment& environment,
                   const std::function<void(const Settings&)>& body) {
  in_child(environment, [&] { body(Settings::from_environment()); });
}

TEST(Settings, ReadNcclsListsInAnyCaseAndSpacing) {
  const std::map<std::string, std::string> meanings{
      {" RING , tree ", "ring,tree"},
      {"^Tree,NVLS", "ring,oneshot,twoshot"},
      {"PAT", "none"},
      {"ring; AllReduce : tree,CollNetDirect;", "ring;allreduce:tree"},
      {"broadcast:^ring", "ring,tree,oneshot,twoshot;broadcast:tree,oneshot,twoshot"}};
  for (const auto& meaning : meanings) {
    with_settings({{"NCCL_ALGO", meaning.first}}, [&](const Settings& settings) {
      EXPECT_EQ(settings.agreed().at("NCCL_ALGO"), meaning.second);
    });
  }
  with_settings(
      {{"NCCL_PROTO", "^ll,LL128"}, {"NCCL_ALGO", "ring"}, {"RISER_ALGO", "tree"}},
      [](const Settings& settings) {
        EXPECT_EQ(settings.agreed().at("NCCL_PROTO"), "Simple");
        EXPECT_FALSE(settings.algorithms_for(Collective::all_reduce).has(Algorithm::ring));
      });
}

TEST(Settings, NameABadValueAndItsChoices) {
  const std::vector<std::array<std::string, 3>> cases{
      {"NCCL_ALGO", "rng", "ring, tree, oneshot, twoshot"},
      {"NCCL_ALGO", "^", "a list of"},
      {"NCCL_ALGO", "allreduce:", "a list of"},
      {"NCCL_ALGO", ":ring", "a list of"},
      {"NCCL_ALGO", "sum:ring", "a list of"},
      {"NCCL_PROTO", "LL,fast", "Simple, LL, LL128"},
      {"NCCL_P2P_LEVEL", "6", "LOC, PIX, PXB, PHB, SYS"},
      {"NCCL_SHM_DISABLE", "yes", "0, 1"},
      {"NCCL_GRAPH_MIXING_SUPPORT", "2", "0, 1"},
      {"RISER_COPY_ENGINE_FROM", "-1", "a size in bytes"},
      {"RISER_COPY_ENGINE_FROM", "M", "a size in bytes"},
      {"RISER_COPY_ENGINE_FROM", "1.5M", "or never"},
      {"RISER_COPY_ENGINE_FROM", "17179869184G", "a size in bytes"},
      {"NCCL_MAX_NCHANNELS", "-1", "a whole number"},
      {"NCCL_MIN_NCHANNELS", "4.5", "a whole number"}};
  for (const auto& each : cases) {
    in_child({{each[0], each[1]}}, [&] {
      EXPECT_THAT(Settings::from_environment,
                  FailsWith(ErrorCode::invalid_usage, each[0] + " is \"" + each[1] + '"'));
      EXPECT_THAT(Settings::from_environment, FailsWith(ErrorCode::invalid_usage, each[2]));
    });
  }
}

TEST(Settings, ReadTheCopyEnginesThresholdInAnyUnit) {
  const std::map<std::string, std::string> meanings{{"0", "0"},           {"65536", "65536"},
                                                    {" 512k ", "524288"}, {"8M", "8388608"},
                                                    {"5G", "5368709120"}, {"Never", "never"}};
  for (const auto& meaning : meanings) {
    with_settings({{"RISER_COPY_ENGINE_FROM", meaning.first}}, [&](const Settings& settings) {
      EXPECT_EQ(settings.agreed().at("RISER_COPY_ENGINE_FROM"), meaning.second);
    });
  }
}

TEST(Settings, MapNcclsLevelsAndChannels) {
  with_settings({{"NCCL_P2P_LEVEL", "loc"}},
                [](const Settings& settings) { EXPECT_TRUE(settings.p2p_disabled); });
  with_settings({{"NCCL_P2P_LEVEL", "3"}, {"NCCL_SHM_DISABLE", "1"}},
                [](const Settings& settings) { EXPECT_EQ(settings.p2p_level, P2pLevel::socket); });
  with_settings({{"NCCL_SHM_DISABLE", "1"}},
                [](const Settings& settings) { EXPECT_EQ(settings.p2p_level, P2pLevel::machine); });
  with_settings({{"NCCL_MAX_NCHANNELS", "2"}, {"NCCL_MIN_NCHANNELS", "4"}},
                [](const Settings& settings) { EXPECT_EQ(settings.max_channels, 4); });
  with_settings({{"NCCL_MAX_NCHANNELS", "0"}, {"NCCL_MAX_CTAS", "6"}},
                [](const Settings& settings) { EXPECT_EQ(settings.max_channels, 1); });
  with_settings({{"NCCL_MIN_NCHANNELS", "112"}, {"NCCL_BUFFSIZE", "junk"}},
                [](const Settings& settings) { EXPECT_EQ(settings.max_channels, std::nullopt); });
}

TEST(Log, GoesToTheFileThatIsAskedFor) {
  const std::string stem = testing::TempDir() + "riser-log-";
  in_child({{"NCCL_DEBUG", " info "}, {"NCCL_DEBUG_FILE", stem + "%p-%%"}}, [&] {
    reread_log_settings();
    log(LogLevel::info, "a line");
    const std::string path = formatted("{}{}-%", stem, getpid());
    EXPECT_THAT(read_file(path, 1000), HasSubstr("INFO a line\n"));
    std::filesystem::remove(path);
  });
  in_child({{"NCCL_DEBUG_FILE", "/no/such/folder"}}, [] {
    EXPECT_THAT(stderr_of(reread_log_settings),
                HasSubstr("NCCL_DEBUG_FILE is \"/no/such/folder\", which cannot be written"));
  });
}

TEST(Log, DropsAWarningThatNobodyReads) {
  in_child({}, [] {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const std::string filling(fcntl(ends[1], F_GETPIPE_SZ), 'x');
    ASSERT_EQ(write(ends[1], filling.data(), filling.size()), filling.size());
    dup2(ends[1], STDERR_FILENO);
    log(LogLevel::warn, "a line");
    std::string all(filling.size() + 1, 0);
    EXPECT_EQ(read(ends[0], all.data(), all.size()), filling.size());
  });
}

}  // namespace
}  // namespace riser::test
