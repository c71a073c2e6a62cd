#include "cli/child.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "tests/support/errors.hpp"

namespace riser::cli {
namespace {

using test::FailsWith;
using testing::ElementsAre;

class RunForked : public testing::Test {
 protected:
  auto running(const std::function<void(const MessageSink&)>& work, double seconds = 100) {
    return [this, work, seconds] {
      run_forked("the work", seconds, work,
                 [&](const std::string& text) { received.push_back(text); });
    };
  }

  std::vector<std::string> received;
};

TEST_F(RunForked, PassesEveryTextAndThenTheError) {
  const std::string large(200'000, 'x');
  const auto work = [&](const MessageSink& emit) {
    for (const std::string& text : {std::string("first"), std::string(), large}) emit(text);
    fail(ErrorCode::invalid_usage, "no more");
  };
  EXPECT_THAT(running(work), FailsWith(ErrorCode::invalid_usage, "no more"));
  EXPECT_THAT(received, ElementsAre("first", "", large));
}

TEST_F(RunForked, KeepsWhatCameBeforeACrashAndAllowsNoDump) {
  const auto work = [](const MessageSink& emit) {
    rlimit core{1, 1};
    getrlimit(RLIMIT_CORE, &core);
    emit(std::to_string(core.rlim_max));
    raise(SIGKILL);
  };
  EXPECT_THAT(running(work), FailsWith(ErrorCode::system, "the work crashed with signal 9"));
  EXPECT_THAT(received, ElementsAre("0"));
}

TEST_F(RunForked, TakesAnEarlyExitForACrash) {
  EXPECT_THAT(running([](const MessageSink&) { _exit(0); }),
              FailsWith(ErrorCode::system, "crashed with status 0"));
}

TEST_F(RunForked, EndsWorkThatHangsAndHeedsNoSignal) {
  const auto work = [](const MessageSink&) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    std::this_thread::sleep_for(std::chrono::seconds(100));
  };
  EXPECT_THAT(running(work, 0.1), FailsWith(ErrorCode::system, "the work hung for 0.1 s"));
}

}  // namespace
}  // namespace riser::cli
