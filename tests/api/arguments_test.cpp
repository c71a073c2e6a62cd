#include <gmock/gmock.h>

#include <cstring>

#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;

void expect_refused(ncclResult_t result, const std::string& text) {
  expect_error(result, ncclInvalidArgument, text);
}

const Environment kQuiet{{"NCCL_DEBUG", "none"}};

class Arguments : public testing::TestWithParam<Cluster> {};

TEST_P(Arguments, AreNamedWhenBadAndNothingIsTouched) {
  run_ranks(GetParam(), [](TestRank& self) {
    const Bytes contents(64, std::byte{7});
    const Buffer send(self, contents);
    const Buffer receive(self, contents);
    std::byte* in = send.data();
    std::byte* out = receive.data();
    ncclComm_t comm = self.comm;
    expect_refused(ncclAllReduce(nullptr, out, 4, ncclFloat, ncclSum, comm, nullptr),
                   "sendbuff is null");
    expect_refused(ncclAllReduce(in, nullptr, 4, ncclFloat, ncclSum, comm, nullptr),
                   "recvbuff is null");
    expect_refused(ncclAllReduce(in, out, 4, ncclNumTypes, ncclSum, comm, nullptr),
                   "datatype is 12");
    expect_refused(ncclAllReduce(in, out, 4, ncclFloat, ncclMaxRedOp, comm, nullptr),
                   "op is 2147483647");
    expect_refused(ncclAllReduce(in, out, 4, ncclFloat, ncclSum, nullptr, nullptr), "comm is null");
    expect_refused(ncclAllReduce(in, out, SIZE_MAX / 2, ncclFloat, ncclSum, comm, nullptr),
                   "count 9223372036854775807");
    expect_refused(ncclAllReduce(out + 4, out, 4, ncclFloat, ncclSum, comm, nullptr),
                   "sendbuff overlaps recvbuff");
    expect_refused(ncclBroadcast(in, out, 4, ncclFloat, 2, comm, nullptr), "root is 2");
    expect_refused(ncclGather(in, out, 4, ncclFloat, -1, comm, nullptr), "root is -1");
    expect_refused(ncclGather(in, nullptr, 4, ncclFloat, self.rank, comm, nullptr),
                   "recvbuff is null");
    expect_refused(ncclGather(out + std::ptrdiff_t{16} * (1 - self.rank), out, 4, ncclFloat,
                              self.rank, comm, nullptr),
                   "overlaps");
    expect_refused(ncclCommCount(comm, nullptr), "count is null");
    expect_refused(ncclCommUserRank(comm, nullptr), "rank is null");
    expect_refused(ncclCommGetAsyncError(comm, nullptr), "asyncError is null");
    if (self.on_card) {
      expect_refused(ncclAllReduce(contents.data(), out, 4, ncclFloat, ncclSum, comm, nullptr),
                     "plain host memory");
      EXPECT_HIP(hipGetLastError());
    }
    EXPECT_NCCL(ncclAllReduce(nullptr, nullptr, 0, ncclFloat, ncclSum, comm, nullptr));
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(same_bytes(send.read(), contents));
    EXPECT_TRUE(same_bytes(receive.read(), contents));
    check(self, {Kind::all_reduce, 100});
  });
}

TEST_P(Arguments, IncludeCommunicatorsThatAreGone) {
  run_ranks(GetParam(), [](TestRank& self) {
    int number = -1;
    EXPECT_NCCL(ncclCommCount(self.comm, &number));
    EXPECT_EQ(number, self.size);
    EXPECT_NCCL(ncclCommUserRank(self.comm, &number));
    EXPECT_EQ(number, self.rank);
    ncclComm_t gone = std::exchange(self.comm, nullptr);
    EXPECT_NCCL(ncclCommDestroy(gone));
    expect_refused(ncclCommCount(gone, &number), "comm has been destroyed");
    expect_refused(ncclCommDestroy(gone), "comm has been destroyed");
    expect_refused(ncclCommCount(reinterpret_cast<ncclComm_t>(&number), &number),
                   "not one of Riser's");
  });
}

TEST_P(Arguments, OfMemoryCallsAreChecked) {
  in_child(GetParam().environment(), [] {
    void* buffer = &buffer;
    expect_refused(ncclMemAlloc(nullptr, 8), "ptr is null");
    expect_refused(ncclMemFree(buffer), "not a live buffer");
    EXPECT_NE(ncclMemAlloc(&buffer, std::size_t{1} << 60), ncclSuccess);
    EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("1152921504606846976 bytes"));
    EXPECT_EQ(buffer, nullptr);
    EXPECT_NCCL(ncclMemFree(nullptr));
    EXPECT_NCCL(ncclMemAlloc(&buffer, 100));
    EXPECT_NCCL(ncclMemFree(buffer));
    expect_refused(ncclMemFree(buffer), "not a live buffer");
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, Arguments,
    testing::Values(
        Cluster{kHostRanks, 2, Spread::threads, kQuiet}, Cluster{"p2p", 2, Spread::threads, kQuiet},
        Cluster{"p2p", 2, Spread::processes, {{"NCCL_DEBUG", "none"}, {"RISER_VGPU_ABI", "5"}}}),
    testing::PrintToStringParamName());

TEST(Initialisation, RefusesBadArgumentsAtOnce) {
  in_child({{"RISER_VGPU", "p2p:2"}, {"NCCL_DEBUG", "none"}}, [] {
    ncclUniqueId id;
    std::array<ncclComm_t, 3> comms{};
    EXPECT_NCCL(ncclGetUniqueId(&id));
    expect_refused(ncclGetUniqueId(nullptr), "uniqueId is null");
    expect_refused(ncclGetVersion(nullptr), "version is null");
    expect_refused(ncclCommInitRank(nullptr, 2, id, 0), "comm is null");
    expect_refused(ncclCommInitRank(comms.data(), 0, id, 0), "nranks is 0");
    expect_refused(ncclCommInitRank(comms.data(), 257, id, 0), "nranks is 257");
    expect_refused(ncclCommInitRank(comms.data(), 2, id, 2), "rank is 2");
    expect_refused(ncclCommInitRank(comms.data(), 2, ncclUniqueId{}, 0), "unique id");
    expect_refused(ncclCommInitAll(nullptr, 2, nullptr), "comms is null");
    expect_refused(ncclCommInitAll(comms.data(), -1, nullptr), "ndev is -1");
    expect_refused(ncclCommInitAll(comms.data(), 3, nullptr), "no device 2");
    expect_error(ncclCommInitAll(comms.data(), 2, std::array{1, 1}.data()), ncclInvalidUsage,
                 "rank 0 and rank 1 are both on card 0000:07:00.0");
  });
}

TEST(Initialisation, NamesABadSettingAndItsChoices) {
  const std::map<std::string, std::string> complaints{{"RISER_ALGO", "ring, tree, oneshot"},
                                                      {"RISER_TRANSPORT", "p2p, host"},
                                                      {"RISER_TIMEOUT", "a number of seconds"},
                                                      {"RISER_DEVICE", "auto, host"}};
  for (const auto& complaint : complaints) {
    in_child({{complaint.first, "-2x"}, {"NCCL_DEBUG", "none"}}, [&] {
      ncclComm_t comm = nullptr;
      expect_error(ncclCommInitAll(&comm, 1, nullptr), ncclInvalidUsage,
                   complaint.first + " is \"-2x\"");
      EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr(complaint.second));
    });
  }
}

TEST(Initialisation, IgnoresCaseAndSpacesInSettings) {
  run_ranks({kHostRanks,
             2,
             Spread::threads,
             {{"RISER_ALGO", " Tree\n"},
              {"RISER_TIMEOUT", " 60.5 "},
              {"RISER_DEVICE", "HOST"},
              {"RISER_VGPU", "p2p:1"}}},
            [](TestRank& self) { check(self, {Kind::all_reduce, 100}); });
}

void expect_all_fail(const Cluster& cluster, ncclResult_t code, const std::string& text,
                     const std::function<void(int rank)>& prepare = {}) {
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    if (prepare) prepare(self.rank);
    expect_error(ncclCommInitRank(&self.comm, self.size, id, self.rank), code, text);
    EXPECT_EQ(self.comm, nullptr);
  }));
}

TEST(Initialisation, SaysWhatHelpsACardWithoutKernels) {
  // No runtime of version 6.2 loads a generic target.
  const std::map<std::string, std::string> advice{{"gfx900", "-DRISER_GPU_TARGETS=gfx900"},
                                                  {"gfx803", "RDNA1 to RDNA4, so hide the card"},
                                                  {"gfx942", "RDNA1 to RDNA4, so hide the card"}};
  for (const auto& [card, text] : advice) {
    expect_all_fail(
        {"p2p",
         2,
         Spread::processes,
         {{"RISER_VGPU_ARCH", "gfx1100," + card}, {"RISER_VGPU_ABI", "6"}, {"NCCL_DEBUG", "none"}}},
        ncclInvalidUsage, text);
  }
}

TEST(Initialisation, TakesTheMostCautiousOfUnevenSettings) {
  const Environment cautious{{"NCCL_P2P_LEVEL", "LOC"},
                             {"NCCL_ALGO", "Tree"},
                             {"NCCL_PROTO", "Simple"},
                             {"NCCL_MAX_NCHANNELS", "1"}};
  const Cluster cluster{"p2p", 3, Spread::processes, {{"NCCL_DEBUG", "info"}}};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    for (const auto& [name, value] : self.rank == 1 ? cautious : Environment())
      set_variable(name.c_str(), value);
    const std::string said =
        stderr_of([&] { EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, id, self.rank)); });
    EXPECT_THAT(said, AllOf(HasSubstr(" by host: "), Not(HasSubstr(" by p2p: "))));
    if (self.rank == 0) {
      EXPECT_THAT(said, HasSubstr("allreduce takes the least modelled time by tree from 1 B\n"));
    }
    check(self, {Kind::all_reduce, 100'000});
  }));
}

TEST(Initialisation, PrintsTheVersionOnceIfAsked) {
  for (const std::string level : {"VERSION", "INFO", "WARN"}) {
    in_child({{"NCCL_DEBUG", level}, {"RISER_DEVICE", "host"}}, [&] {
      const std::string said = stderr_of([] {
        std::array<ncclComm_t, 2> comms{};
        EXPECT_NCCL(ncclCommInitAll(comms.data(), 2, nullptr));
        for (ncclComm_t comm : comms) EXPECT_NCCL(ncclCommDestroy(comm));
      });
      EXPECT_EQ(said.find("VERSION Riser 0.") == std::string::npos, level == "WARN");
      EXPECT_EQ(said.find("VERSION"), said.rfind("VERSION"));
    });
  }
}

TEST(Initialisation, FailsWhenAForcedTransportCannotBeHad) {
  expect_all_fail(
      {"no-p2p", 2, Spread::threads, {{"RISER_TRANSPORT", "p2p"}, {"NCCL_DEBUG", "none"}}},
      ncclInvalidUsage, "the driver refuses peer access");
}

// NOLINTBEGIN(concurrency-mt-unsafe): each rank is a process of its own.
TEST(Initialisation, FailsOnAllRanksWhenSettingsDiffer) {
  expect_all_fail({kHostRanks, 3, Spread::processes, kQuiet}, ncclInvalidUsage,
                  "RISER_ALGO is ring on rank 0 but tree on rank 2",
                  [](int rank) { setenv("RISER_ALGO", rank == 2 ? "tree" : "ring", 1); });
}

TEST(Initialisation, RefusesToMixCardsAndHostRanks) {
  expect_all_fail({"p2p", 2, Spread::processes, kQuiet}, ncclInvalidUsage,
                  "rank 0 is on a card but rank 1 is on the host",
                  [](int rank) { setenv("RISER_DEVICE", rank == 1 ? "host" : "auto", 1); });
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(Services, ReportTheVersionAndNameEveryResult) {
  int version = 0;
  EXPECT_NCCL(ncclGetVersion(&version));
  EXPECT_EQ(version, NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH));
  std::set<std::string> texts;
  for (int result = 0; result <= ncclNumResults; ++result)
    texts.insert(ncclGetErrorString(static_cast<ncclResult_t>(result)));
  EXPECT_EQ(texts.size(), ncclNumResults + 1);
}

}  // namespace
}  // namespace riser::test
