// The calls that move no data: registration, suspension, queries, and those that are unsupported.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <utility>

#include "api/nccl/undeclared.hpp"
#include "rccl/nccl_device.h"
#include "tests/clients/tensor.hpp"

namespace riser::test {
namespace {

using testing::Each;
using testing::HasSubstr;

void expect_refusal(ncclResult_t result, ncclResult_t expected, const std::string& text) {
  EXPECT_EQ(result, expected) << text;
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr(text));
}

void expect_sum(const TestRank& self) {
  const Tensor<int> value(self, 3, 4);
  EXPECT_NCCL(ncclAllReduceConfig(value.data(), value.data(), 3, ncclInt, ncclSum, self.comm,
                                  self.stream, nullptr));
  EXPECT_THAT(value.read(), Each(4 * self.size));
}

class Services : public testing::TestWithParam<Cluster> {};

TEST_P(Services, KeepTheBooksOfRegistrationsAndWindows) {
  run_ranks(GetParam(), [](TestRank& self) {
    const Tensor<int> buffer(self, 4, 0);
    void* first = nullptr;
    void* second = nullptr;
    ncclWindow_t window = nullptr;
    ncclComm_t other = nullptr;
    EXPECT_NCCL(ncclCommSplit(self.comm, self.rank, 0, &other, nullptr));
    EXPECT_NCCL(ncclCommRegister(self.comm, buffer.data(), 16, &first));
    EXPECT_NCCL(ncclCommRegister(self.comm, buffer.data(), 16, &second));
    EXPECT_NCCL(
        ncclCommWindowRegister(self.comm, buffer.data(), 16, &window, NCCL_WIN_COLL_SYMMETRIC));
    expect_refusal(ncclCommDeregister(other, first), ncclInvalidArgument, "not registered");
    expect_refusal(ncclCommDeregister(self.comm, window), ncclInvalidArgument, "not registered");
    EXPECT_NCCL(ncclCommDeregister(self.comm, first));
    expect_refusal(ncclCommDeregister(self.comm, first), ncclInvalidArgument, "not registered");
    EXPECT_NCCL(ncclCommDeregister(self.comm, second));

    EXPECT_NCCL(ncclWinGetUserPtr(self.comm, window, &first));
    EXPECT_EQ(first, buffer.data());
    EXPECT_NCCL(ncclCommWindowDeregister(self.comm, window));
    expect_refusal(ncclWinGetUserPtr(self.comm, window, &first), ncclInvalidArgument, "win (");

    EXPECT_NCCL(ncclCommRegister(self.comm, nullptr, 0, &second));
    EXPECT_EQ(second, nullptr);
    EXPECT_NCCL(ncclCommDeregister(self.comm, nullptr));
    expect_refusal(ncclCommRegister(self.comm, nullptr, 8, &first), ncclInvalidArgument, "buff");
    expect_refusal(ncclCommRegister(self.comm, buffer.data(), 8, nullptr), ncclInvalidArgument,
                   "handle is null");
    expect_refusal(ncclCommWindowRegister(self.comm, buffer.data(), 8, &window, 64),
                   ncclInvalidArgument, "winFlags is 64");
    EXPECT_NCCL(ncclCommDestroy(other));
    expect_refusal(ncclCommRegister(other, buffer.data(), 8, &first), ncclInvalidArgument, "comm");
  });
}

TEST_P(Services, SuspendReleasesNothingAndTheStatisticsSaySo) {
  run_ranks(GetParam(), [](TestRank& self) {
    const auto statistic = [&](ncclCommMemStat_t which) {
      std::uint64_t value = 99;
      EXPECT_NCCL(ncclCommMemStats(self.comm, which, &value));
      return value;
    };
    std::size_t free = 0;
    std::size_t total = 0;
    if (self.on_card) {
      EXPECT_HIP(hipMemGetInfo(&free, &total));
    }
    EXPECT_NCCL(ncclCommSuspend(self.comm, NCCL_SUSPEND_MEM));
    EXPECT_EQ(statistic(ncclStatGpuMemSuspended), 1);
    EXPECT_EQ(statistic(ncclStatGpuMemSuspend), 0);
    EXPECT_EQ(statistic(ncclStatGpuMemPersist), statistic(ncclStatGpuMemTotal));
    // The runtime rounds each allocation up to pages.
    EXPECT_NEAR(statistic(ncclStatGpuMemTotal), total - free, 65536);
    EXPECT_NCCL(ncclCommResume(self.comm));
    EXPECT_EQ(statistic(ncclStatGpuMemSuspended), 0);
    expect_refusal(ncclCommSuspend(self.comm, 2), ncclInvalidArgument, "flags is 2");
    expect_sum(self);
  });
}

TEST_P(Services, ReportPropertiesWithinTheCallersLayout) {
  run_ranks(GetParam(), [](TestRank& self) {
    ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
    properties.deviceApiSupport = true;
    EXPECT_NCCL(ncclCommQueryProperties(self.comm, &properties));
    EXPECT_EQ(properties.rank, self.rank);
    EXPECT_EQ(properties.nRanks, 2);
    EXPECT_EQ(properties.cudaDev, self.on_card ? self.rank : -1);
    EXPECT_FALSE(properties.deviceApiSupport);
    EXPECT_EQ(properties.nLsaTeams, 2);

    properties.version = NCCL_VERSION(2, 29, 2);
    properties.nLsaTeams = 77;
    EXPECT_NCCL(ncclCommQueryProperties(self.comm, &properties));
    EXPECT_EQ(properties.nLsaTeams, 77);
    properties.magic = 0;
    expect_refusal(ncclCommQueryProperties(self.comm, &properties), ncclInvalidUsage,
                   "NCCL_COMM_PROPERTIES_INITIALIZER");
  });
}

TEST_P(Services, RefuseWhatIsUnsupportedAndGoOn) {
  run_ranks(GetParam(), [](TestRank& self) {
    const auto unsupported = [](ncclResult_t result, const std::string& name) {
      expect_refusal(result, ncclInvalidUsage, name + ": Riser does not support");
    };
    const int config = 0;
    mscclAlgoHandle_t algorithm = 0;
    ncclParamHandle_t* parameter = nullptr;
    unsupported(mscclLoadAlgo("ring.xml", &algorithm, self.rank), "mscclLoadAlgo");
    unsupported(ncclParamBind(&parameter, "NCCL_DEBUG"), "ncclParamBind");
    unsupported(ncclDevCommCreate(), "ncclDevCommCreate");
    unsupported(ncclAllGatherConfig(nullptr, nullptr, 0, ncclInt, self.comm, self.stream, &config),
                "ncclAllGatherConfig");
    expect_sum(self);
  });
}

/// PyTorch dumps and deregisters before it aborts, and takes a refusal for a second failure.
TEST_P(Services, WorkOnACommunicatorThatHasFailed) {
  run_ranks(GetParam(), [](TestRank& self) {
    const Tensor<int> buffer(self, 2, 0);
    void* handle = nullptr;
    EXPECT_NCCL(ncclCommRegister(self.comm, buffer.data(), 8, &handle));
    // The counts differ, which host ranks learn at once and cards later.
    ncclAllReduce(buffer.data(), buffer.data(), 1 + self.rank, ncclInt, ncclSum, self.comm,
                  self.stream);
    EXPECT_NE(self.finish(), ncclSuccess);
    std::unordered_map<std::string, std::string> dump;
    EXPECT_NCCL(ncclCommDump(self.comm, dump));
    EXPECT_THAT(dump["error"], HasSubstr("allreduce"));
    EXPECT_NCCL(ncclCommSuspend(self.comm, NCCL_SUSPEND_MEM));
    EXPECT_NCCL(ncclCommDeregister(self.comm, handle));
    EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, nullptr)));
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, Services,
    testing::Values(Cluster{kHostRanks, 2, Spread::threads, {{"NCCL_DEBUG", "none"}}},
                    Cluster{"p2p", 2, Spread::threads, {{"NCCL_DEBUG", "none"}}}),
    testing::PrintToStringParamName());

TEST(ProfilingTwins, AreTheSameFunctions) {
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "pncclAllReduce"), reinterpret_cast<void*>(ncclAllReduce));
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "pmscclLoadAlgo"), reinterpret_cast<void*>(mscclLoadAlgo));
}

TEST(DebugLevel, IsReadAgainOnRequest) {
  in_child({{"NCCL_DEBUG", "none"}}, [] {
    const auto misuse = [] { ncclGetVersion(nullptr); };
    EXPECT_EQ(stderr_of(misuse), "");
    setenv("NCCL_DEBUG", "warn", 1);  // NOLINT(concurrency-mt-unsafe): no other thread runs.
    ncclResetDebugInit();
    EXPECT_THAT(stderr_of([] { ncclGetUniqueId(nullptr); }), HasSubstr("uniqueId is null"));
  });
}

}  // namespace
}  // namespace riser::test
