#include "base/conf_files.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"

namespace riser::test {
namespace {

using Values = std::map<std::string, std::string>;

Values values_in(const std::string& bytes) {
  ConfFiles files;
  files.add(bytes, "my.conf");
  EXPECT_FALSE(files.skipped);
  Values values;
  for (const auto& [name, entry] : files.entries) values[name] = entry.value;
  return values;
}

TEST(ConfFiles, ReadAlikeHoweverTheyWereSaved) {
  const Values expected{{"NCCL_P2P_DISABLE", "1"}, {"NCCL_SOCKET_IFNAME", "=eth0,ib"}};
  for (const std::string text : {
           "NCCL_P2P_DISABLE=1\nNCCL_SOCKET_IFNAME==eth0,ib\n",
           "NCCL_P2P_DISABLE=1\nNCCL_SOCKET_IFNAME==eth0,ib",
           "\xef\xbb\xbfNCCL_P2P_DISABLE=1\r\nNCCL_SOCKET_IFNAME==eth0,ib\r\n",
           "NCCL_P2P_DISABLE=1\rNCCL_SOCKET_IFNAME==eth0,ib\r",
           "\n  NCCL_P2P_DISABLE = 1 \n\n\tNCCL_SOCKET_IFNAME\t= =eth0,ib\t\n",
           "export NCCL_P2P_DISABLE=\"1\"\nexport\tNCCL_SOCKET_IFNAME='=eth0,ib' # why\n",
           "NCCL_P2P_DISABLE=1 # not NCCL_X=0\nNCCL_SOCKET_IFNAME==eth0,ib\nNCCL_P2P_DISABLE=0\n",
           "Ours\n[rccl]\nNCCL_P2P_DISABLE=1\nNCCL_SOCKET_IFNAME==eth0,ib\n",
           "#NCCL_X=0\n ; NCCL_Y=0\n// NCCL_Z\nNCCL_P2P_DISABLE=1\nNCCL_SOCKET_IFNAME==eth0,ib\n",
       }) {
    EXPECT_EQ(values_in(text), expected) << text;
  }
  EXPECT_EQ(values_in(""), Values());
  EXPECT_EQ(values_in("NCCL_DEBUG_FILE=/a b/#1\nNCCL_ALGO=ring;allreduce:tree\nNCCL_PROTO= # no"),
            (Values{{"NCCL_DEBUG_FILE", "/a b/#1"},
                    {"NCCL_ALGO", "ring;allreduce:tree"},
                    {"NCCL_PROTO", ""}}));
}

TEST(ConfFiles, NameALineWhoseSettingWouldBeLost) {
  for (const std::string line :
       {"NCCL_P2P_DISABLE", "NCCL_P2P_DISABLE 1", "NCCL_P2P_DISABLE: 1", "nccl_p2p_disable=1",
        "set NCCL_P2P_DISABLE=1", "NCCL_P2P_DISABLE=\"1", "NCCL_P2P_DISABLE='1' 0",
        "NCCL_DEBUG=WARN NCCL_P2P_DISABLE=1", "\xc2\xa0NCCL_P2P_DISABLE=1"}) {
    ConfFiles files;
    files.add("\n# first\n" + line + "\nNCCL_ALGO=Ring", "my.conf");
    EXPECT_THAT(files.skipped.value_or(""),
                testing::HasSubstr("line 3 of my.conf is \"" + line + '"'));
    EXPECT_TRUE(files.entries.contains("NCCL_ALGO"));
  }
  EXPECT_THAT([] { values_in(std::string("\xff\xfeN\0C\0", 6)); },
              FailsWith(ErrorCode::invalid_argument, "my.conf is UTF-16"));
}

TEST(ConfFiles, AreReadAgainAfterAFault) {
  const std::string file = testing::TempDir() + "late-" + std::to_string(getpid()) + ".conf";
  in_child({{"NCCL_CONF_FILE", file}}, [&] {
    std::ofstream(file) << std::string(2 << 20, '#');
    EXPECT_TRUE(ConfFiles::get().fault);
    std::ofstream(file) << "NCCL_P2P_DISABLE=1\n";
    EXPECT_TRUE(ConfFiles::get().entries.contains("NCCL_P2P_DISABLE"));
  });
  std::filesystem::remove(file);
}

}  // namespace
}  // namespace riser::test
