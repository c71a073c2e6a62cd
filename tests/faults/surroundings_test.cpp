// Containers, forks and signals, and the view from outside.
#include <sched.h>
#include <sys/mount.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <riser/riser.hpp>

#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

using testing::ContainsRegex;

/// Gives this process mounts, a host name and a network of its own, which has no interface up.
bool enter_container() {
  constexpr int kSpaces = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS;
  const std::string user = std::to_string(geteuid());
  if (unshare(kSpaces) != 0) {
    if (unshare(kSpaces | CLONE_NEWUSER) != 0) return false;
    std::ofstream("/proc/self/uid_map") << user + " " + user + " 1";
  }
  const std::string name = "no-such-host.invalid";
  return mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         sethostname(name.data(), name.size()) == 0;
}

class Surroundings : public FaultTest {
 protected:
  static bool may_make_containers() {
    return children_pass(1, {}, [](int) { _exit(enter_container() ? 0 : 1); });
  }
};

TEST_P(Surroundings, NeedNoSharedMemoryFolderNetworkOrHostName) {
  if (!may_make_containers()) GTEST_SKIP() << "this user may not make namespaces";
  in_child({}, [] {
    ASSERT_TRUE(enter_container());
    ASSERT_EQ(mount("none", "/dev", "tmpfs", MS_RDONLY, "size=4k"), 0);
    ASSERT_FALSE(std::filesystem::exists("/dev/shm"));
    run_ranks(cluster(2), [](TestRank& self) { check(self, {Kind::all_reduce, 100'000}); });
  });
}

TEST_P(Surroundings, KeepNothingOfAJobThatIsKilled) {
  if (!may_make_containers()) GTEST_SKIP() << "this user may not make namespaces";
  in_child({}, [] {
    ASSERT_TRUE(enter_container());
    const std::array folders{"/dev/shm", "/run", "/var/tmp", "/tmp"};
    for (const char* folder : folders) ASSERT_EQ(mount("none", folder, "tmpfs", 0, nullptr), 0);
    ASSERT_EQ(chdir("/tmp"), 0);
    const Rendezvous all_ready;
    run_ranks(cluster(2, {{"HOME", "/tmp"}, {"TMPDIR", "/tmp"}}), [&](TestRank& self) {
      check(self, kAllReduce);
      all_ready.pass(2);
      end_by(SIGKILL);
    });
    for (const char* folder : folders) EXPECT_TRUE(std::filesystem::is_empty(folder)) << folder;
    std::stringstream sockets;
    sockets << std::ifstream("/proc/self/net/unix").rdbuf();
    EXPECT_THAT(sockets.str(), Not(HasSubstr("riser")));
  });
}

void expect_fork_passes(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_P(Surroundings, LetARankForkChildrenThatHoldNothingAndHarmNothing) {
  EXPECT_TRUE(unjoined_ranks_pass(cluster(2), [](TestRank& self, const ncclUniqueId& id) {
    const auto own_files = open_files();
    ncclUniqueId unused;
    EXPECT_NCCL(ncclGetUniqueId(&unused));
    EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, id, self.rank));
    expect_fork_passes([&] {
      int count = 0;
      return open_files() == own_files && ncclCommCount(self.comm, &count) == ncclInvalidUsage &&
             last_error().find("forked") != std::string::npos &&
             ncclCommAbort(self.comm) == ncclSuccess && ncclCommDestroy(self.comm) == ncclSuccess;
    });
    std::this_thread::sleep_for(150ms);
    check(self, kAllReduce);
  }));
}

TEST(Forking, LetsAChildDestroyInheritedCppObjects) {
  in_child({}, [] {
    auto ranks = Communicator::create_all(std::array{Device::host(), Device::host()});
    expect_fork_passes([&] {
      ranks[0].abort();
      ranks.clear();
      return true;
    });
    std::array values{std::vector{1}, std::vector{2}};
    group([&] {
      for (int rank = 0; rank < 2; ++rank) ranks[rank].all_reduce(values[rank], values[rank]);
    });
    EXPECT_EQ(values[0][0], 3);
  });
}

TEST_P(Surroundings, MayInterruptEveryWaitWithSignals) {
  static std::atomic<int> interruptions;
  EXPECT_TRUE(unjoined_ranks_pass(cluster(3), [](TestRank& self, const ncclUniqueId& id) {
    struct sigaction action{};  // Without SA_RESTART.
    action.sa_handler = [](int) { ++interruptions; };
    sigaction(SIGALRM, &action, nullptr);
    const itimerval often{{0, 1000}, {0, 1000}};
    setitimer(ITIMER_REAL, &often, nullptr);
    for (int late = 0; late < self.size; ++late) {
      if (self.rank == late) std::this_thread::sleep_for(60ms);
      if (late == 0) {
        EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, id, self.rank));
      }
      check(self, {Kind::all_reduce, 20'000});
    }
    EXPECT_GT(interruptions, 0);
  }));
}

TEST(Signals, AreLeftToTheProgramsOwnThreads) {
  in_child({{"RISER_DEVICE", "host"}}, [] {
    const auto ranks = init_all({kHostRanks, 2});
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
    kill(getpid(), SIGUSR1);  // It would end the process if any thread took it.
    std::this_thread::sleep_for(100ms);
    int received = 0;
    EXPECT_EQ(sigwait(&wanted, &received), 0);
  });
}

std::string riser_status(const std::string& arguments) {
  // NOLINTNEXTLINE(bugprone-command-processor): the words are this file's own.
  FILE* output = popen(("'" RISER_CLI "' status " + arguments).c_str(), "r");
  std::string text;
  for (int letter = 0; (letter = std::fgetc(output)) != EOF;) text += static_cast<char>(letter);
  EXPECT_EQ(pclose(output), 0);
  return text;
}

void expect_status_of_stuck_job(const std::string& pid) {
  nlohmann::json job;
  ASSERT_TRUE(eventually([&] {
    std::this_thread::sleep_for(200ms);
    job = nlohmann::json::parse(riser_status("--json " + pid)).at("communicators").at(0);
    const auto& ranks = job["ranks"];
    return ranks[2]["state"] == "frozen" && ranks[0]["state"] == "running" &&
           ranks[1]["state"] == "running" && !ranks[0]["waits"].empty() &&
           !ranks[1]["waits"].empty();
  })) << job;
  EXPECT_EQ(job["name"], "stuck" + pid);
  EXPECT_EQ(job["ranks"][2]["pid"], std::stoi(pid));
  EXPECT_EQ(job["ranks"][0]["waits"][0]["ranks"], nlohmann::json::array({1}));
  EXPECT_EQ(job["ranks"][1]["waits"][0]["ranks"], nlohmann::json::array({2}));
  EXPECT_EQ(job["ranks"][0]["calls"][0]["finished"], true);
  EXPECT_EQ(job["ranks"][0]["calls"][1]["finished"], false);
  EXPECT_THAT(riser_status(""),
              AllOf(HasSubstr("Communicator \"stuck" + pid + "\" of 3 ranks"),
                    HasSubstr("rank 2: frozen (process " + pid),
                    ContainsRegex("finished +allreduce.count 1000, int32, sum"),
                    HasSubstr("for rank 1 in recv(count 1, int32) from rank 1, call 1"),
                    ContainsRegex("because +rank 2 .process " + pid + ". has been frozen")));
}

TEST_P(Surroundings, SeeWhoWaitsForWhomWithRiserStatus) {
  const IdSource source;
  const auto frozen = shared_with_children<std::atomic<int>>();
  const Rendezvous all_ready;
  EXPECT_TRUE(children_pass(4, cluster(3).environment(), [&](int rank) {
    if (rank == 2) *frozen = getpid();
    ASSERT_TRUE(eventually([&] { return *frozen != 0; }));
    const std::string pid = std::to_string(*frozen);
    if (rank == 3) {
      all_ready.await(3);
      return expect_status_of_stuck_job(pid);
    }
    TestRank self = take_card(cluster(3), rank);
    const std::string name = "stuck" + pid;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.commName = name.c_str();
    EXPECT_NCCL(ncclCommInitRankConfig(&self.comm, 3, source.id(), rank, &config));
    check(self, kAllReduce);
    const Buffer buffer(self, Bytes(4));
    excuse_this_child();
    all_ready.arrive();
    if (rank == 2) end_by(SIGSTOP);
    ncclRecv(buffer.data(), 1, ncclInt32, rank + 1, self.comm, self.stream);
    sleep_for_ever();
  }));
}

RISER_ON_HOST_AND_CARDS(Surroundings);

}  // namespace
}  // namespace riser::test
