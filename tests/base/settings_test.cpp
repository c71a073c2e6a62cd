#include "base/settings.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "base/files.hpp"
#include "base/log.hpp"
#include "socket/message.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;

void with_settings(const Environment& environment,
                   const std::function<void(const Settings&)>& body) {
  in_child(environment, [&] { body(Settings::from_environment()); });
}

template <class Enum>
std::string spelled(Selection<Enum> selection) {
  std::vector<std::string_view> names;
  for (const Enum value : all_values<Enum>()) {
    if (selection.has(value)) names.push_back(name_of(value));
  }
  return join(names, ",");
}

/// Those of an allreduce, and of a broadcast.
std::string algorithms_of(const Settings& settings) {
  return spelled(settings.algorithms_for(Collective::all_reduce)) + ";" +
         spelled(settings.algorithms_for(Collective::broadcast));
}

TEST(Settings, ReadNcclsListsInAnyCaseAndSpacing) {
  const std::map<std::string, std::string> meanings{
      {" RING , tree ", "ring,tree;ring,tree"},
      {"^Tree,NVLS", "ring,oneshot,twoshot,hierarchical;ring,oneshot,twoshot,hierarchical"},
      {"PAT", ";"},
      {"\"Tree\"", "tree;tree"},
      {"ring; AllReduce : tree,CollNetDirect;", "tree;ring"},
      {"broadcast:^ring",
       "ring,tree,oneshot,twoshot,hierarchical;tree,oneshot,twoshot,hierarchical"}};
  for (const auto& meaning : meanings) {
    with_settings({{"NCCL_ALGO", meaning.first}}, [&](const Settings& settings) {
      EXPECT_EQ(algorithms_of(settings), meaning.second);
      EXPECT_THAT(warnings_given_once(), testing::IsEmpty());
    });
  }
  with_settings({{"NCCL_PROTO", "^ll,LL128"}, {"NCCL_ALGO", "ring"}, {"RISER_ALGO", "tree"}},
                [](const Settings& settings) {
                  EXPECT_EQ(spelled(settings.protocols_for(Collective::all_reduce)), "Simple");
                  EXPECT_EQ(algorithms_of(settings), "tree;tree");
                });
}

TEST(Settings, WarnOnceOfAValueThatRcclLetsPassAndKeepTheDefault) {
  const std::vector<std::array<std::string, 3>> cases{
      {"NCCL_ALGO", "rng", "ring, tree, oneshot, twoshot"},
      {"NCCL_ALGO", "^", "a list of"},
      {"NCCL_ALGO", "allreduce:", "a list of"},
      {"NCCL_ALGO", ":ring", "a list of"},
      {"NCCL_ALGO", "sum:ring", "a list of"},
      {"NCCL_PROTO", "LL,Simple,fast", "Simple, LL, LL128"},
      {"NCCL_P2P_LEVEL", "NODE", "LOC, PIX, PXB, PHB, SYS"},
      {"NCCL_SHM_DISABLE", "maybe", "0 or 1"},
      {"NCCL_MAX_NCHANNELS", "many", "a whole number"},
      {"NCCL_MAX_NCHANNELS", "99999999999999999999", "at most"},
      {"NCCL_MIN_NCHANNELS", "4.5", "taken for 4"},
      {"NCCL_TOPO_FILE", "/a.xml", "no effect"},
      {"NCCL_NET", "UCX", "no effect"},
      {"RCCL_MSCCL_ENABLE", "1", "no effect"}};
  for (const auto& each : cases) {
    in_child({{each[0], each[1]}, {"NCCL_DEBUG", "warn"}}, [&] {
      reread_log_settings();
      const std::string said = stderr_of([] {
        Settings::from_environment();
        EXPECT_EQ(encode(Settings::from_environment()), encode(Settings()));
      });
      EXPECT_THAT(said, AllOf(HasSubstr(each[0] + " is \"" + each[1] + '"'), HasSubstr(each[2])));
      EXPECT_EQ(std::ranges::count(said, '\n'), 1);
    });
  }
}

TEST(Settings, TakeWhatPeopleTypeWithoutAWord) {
  const Environment typed{{"NCCL_P2P_DISABLE", "True"},     {"NCCL_GRAPH_MIXING_SUPPORT", "2"},
                          {"NCCL_MAX_NCHANNELS", "'0x10'"}, {"NCCL_MAX_CTAS", "-1"},
                          {"NCCL_P2P_LEVEL", "7"},          {"NCCL_NET", "Socket"},
                          {"NCCL_NET_PLUGIN", "none"},      {"NCCL_COLLNET_ENABLE", "0"}};
  with_settings(typed, [](const Settings& settings) {
    EXPECT_TRUE(settings.p2p_disabled && settings.graph_mixing);
    EXPECT_EQ(settings.max_channels, 16);
    EXPECT_EQ(settings.p2p_level, P2pLevel::machine);
    EXPECT_THAT(warnings_given_once(), testing::IsEmpty());
  });
}

TEST(Settings, NarrowToTheMoreCautious) {
  const auto narrowed = [](const Environment& first, const Environment& second, auto check) {
    with_settings(first, [&](Settings settings) {
      for (const auto& entry : first) set_variable(entry.first.c_str(), "");
      for (const auto& [name, value] : second) set_variable(name.c_str(), value);
      settings.narrow_to(decode<Settings>(encode(Settings::from_environment())));
      check(settings);
    });
  };
  narrowed({{"NCCL_ALGO", "tree,oneshot"}, {"NCCL_PROTO", "LL"}, {"NCCL_P2P_LEVEL", "SYS"}},
           {{"NCCL_ALGO", "^tree;broadcast:PAT"}, {"NCCL_PROTO", "LL128"}, {"NCCL_MAX_CTAS", "3"}},
           [](const Settings& settings) {
             EXPECT_EQ(algorithms_of(settings), "oneshot;tree,oneshot");
             EXPECT_EQ(spelled(settings.protocols_for(Collective::send)), "Simple");
             EXPECT_EQ(settings.p2p_level, P2pLevel::socket);
             EXPECT_EQ(settings.max_channels, 3);
           });
  narrowed({{"NCCL_MAX_NCHANNELS", "2"}}, {{"NCCL_MAX_NCHANNELS", "4"}, {"NCCL_P2P_LEVEL", "PXN"}},
           [](const Settings& settings) {
             EXPECT_EQ(settings.p2p_level, P2pLevel::switches);
             EXPECT_EQ(settings.max_channels, 2);
           });
}

TEST(Settings, NameABadValueAndItsChoices) {
  const std::vector<std::array<std::string, 3>> cases{
      {"RISER_COPY_ENGINE_FROM", "-1", "a size in bytes"},
      {"RISER_COPY_ENGINE_FROM", "M", "a size in bytes"},
      {"RISER_COPY_ENGINE_FROM", "1.5M", "or never"},
      {"RISER_COPY_ENGINE_FROM", "17179869184G", "a size in bytes"}};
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
