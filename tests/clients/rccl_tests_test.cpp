// rccl-tests with -g 3: one thread initialises and drives every card, inside groups.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <deque>
#include <thread>

#include "api/nccl/undeclared.hpp"
#include "tests/clients/tensor.hpp"

namespace riser::test {
namespace {

constexpr int kBenchmarkRanks = 3;
constexpr int kRoot = 1;
constexpr int kBias = 1000;
constexpr int kUnchecked = -1;

struct Arguments {
  const int* send;
  int* receive;
  const int* bias;
  std::size_t count;  ///< In a block.
  const TestRank& self;
};

/// Block b of rank r's input is filled with this.
constexpr int input(int rank, int block) { return 10 * rank + block + 1; }
constexpr int sum(int block) { return input(0, block) + input(1, block) + input(2, block); }

struct Benchmark {
  const char* name;
  int send_blocks;
  int receive_blocks;
  ncclResult_t (*call)(const Arguments&);
  int (*expected)(int rank, int block);
};

ncclResult_t all_to_all_v(const Arguments& a) {
  const std::array counts{a.count, a.count, a.count};
  const std::array<std::size_t, kBenchmarkRanks> places{0, a.count, 2 * a.count};
  return ncclAlltoAllv(a.send, counts.data(), places.data(), a.receive, counts.data(),
                       places.data(), ncclInt, a.self.comm, a.self.stream);
}

ncclResult_t send_round_the_ring(const Arguments& a) {
  EXPECT_NCCL(ncclGroupStart());
  EXPECT_NCCL(ncclSend(a.send, a.count, ncclInt, (a.self.rank + 1) % kBenchmarkRanks, a.self.comm,
                       a.self.stream));
  EXPECT_NCCL(ncclRecv(a.receive, a.count, ncclInt, (a.self.rank + 2) % kBenchmarkRanks,
                       a.self.comm, a.self.stream));
  return ncclGroupEnd();
}

/// The operation is made and destroyed around each call, before its group ends.
ncclResult_t premultiplied_sum(const Arguments& a) {
  int factor = 2;
  ncclRedOp_t op{};
  EXPECT_NCCL(
      ncclRedOpCreatePreMulSum(&op, &factor, ncclInt, ncclScalarHostImmediate, a.self.comm));
  EXPECT_NCCL(ncclAllReduce(a.send, a.receive, a.count, ncclInt, op, a.self.comm, a.self.stream));
  return ncclRedOpDestroy(op, a.self.comm);
}

/// A collective, with the arguments that stand between its type and its communicator.
template <auto kCollective, auto... kMore>
ncclResult_t plain(const Arguments& a) {
  return kCollective(a.send, a.receive, a.count, ncclInt, kMore..., a.self.comm, a.self.stream);
}

ncclResult_t with_bias(const Arguments& a) {
  return ncclAllReduceWithBias(a.send, a.receive, a.count, ncclInt, ncclSum, a.self.comm,
                               a.self.stream, a.bias);
}

constexpr auto kBenchmarks = std::to_array<Benchmark>({
    {"all_reduce", 1, 1, plain<ncclAllReduce, ncclSum>, [](int, int) { return sum(0); }},
    {"mulsum", 1, 1, premultiplied_sum, [](int, int) { return 2 * sum(0); }},
    {"all_reduce_bias", 1, 1, with_bias, [](int, int) { return sum(0) + kBias; }},
    {"broadcast", 1, 1, plain<ncclBroadcast, kRoot>, [](int, int) { return input(kRoot, 0); }},
    {"reduce", 1, 1, plain<ncclReduce, ncclSum, kRoot>,
     [](int rank, int) { return rank == kRoot ? sum(0) : kUnchecked; }},
    {"all_gather", 1, kBenchmarkRanks, plain<ncclAllGather>,
     [](int, int block) { return input(block, 0); }},
    {"gather", 1, kBenchmarkRanks, plain<ncclGather, kRoot>,
     [](int rank, int block) { return rank == kRoot ? input(block, 0) : kUnchecked; }},
    {"reduce_scatter", kBenchmarkRanks, 1, plain<ncclReduceScatter, ncclSum>,
     [](int rank, int) { return sum(rank); }},
    {"scatter", kBenchmarkRanks, 1, plain<ncclScatter, kRoot>,
     [](int rank, int) { return input(kRoot, rank); }},
    {"alltoall", kBenchmarkRanks, kBenchmarkRanks, plain<ncclAlltoAll>,
     [](int rank, int block) { return input(block, rank); }},
    {"alltoallv", kBenchmarkRanks, kBenchmarkRanks, all_to_all_v,
     [](int rank, int block) { return input(block, rank); }},
    {"sendrecv", 1, 1, send_round_the_ring,
     [](int rank, int) { return input((rank + 2) % kBenchmarkRanks, 0); }},
});

void choose_card(const TestRank& self) {
  if (self.on_card) {
    EXPECT_HIP(hipSetDevice(self.rank));
  }
}

/// One rank's buffers for one line of the results.
class Line {
 public:
  Line(const TestRank& self, const Benchmark& benchmark, std::size_t count, bool in_place)
      : self_(self),
        benchmark_(benchmark),
        count_(count),
        in_place_(in_place),
        send_(self, contents()),
        receive_(self, kBenchmarkRanks * count, 0),
        bias_(self, count, kBias) {}

  void start() const {
    int* output = (in_place_ ? send_ : receive_).data() + receive_offset();
    EXPECT_NCCL(
        benchmark_.call({send_.data() + send_offset(), output, bias_.data(), count_, self_}));
  }

  void check() const {
    const std::vector<int> all = (in_place_ ? send_ : receive_).read();
    for (int block = 0; block < benchmark_.receive_blocks; ++block) {
      const int expected = benchmark_.expected(self_.rank, block);
      if (expected == kUnchecked) continue;
      EXPECT_THAT(std::span(all).subspan(receive_offset() + block * count_, count_),
                  testing::Each(expected))
          << benchmark_.name << " of " << count_ << (in_place_ ? " in place" : "") << ", rank "
          << self_.rank;
    }
  }

 private:
  // In place, the smaller buffer is this rank's block of the larger.
  [[nodiscard]] std::size_t send_offset() const {
    return in_place_ && benchmark_.send_blocks < benchmark_.receive_blocks ? self_.rank * count_
                                                                           : 0;
  }
  [[nodiscard]] std::size_t receive_offset() const {
    return in_place_ && benchmark_.receive_blocks < benchmark_.send_blocks ? self_.rank * count_
                                                                           : 0;
  }
  [[nodiscard]] std::vector<int> contents() const {
    std::vector<int> values(kBenchmarkRanks * count_);
    for (int block = 0; block < benchmark_.send_blocks; ++block) {
      std::fill_n(values.data() + send_offset() + block * count_, count_, input(self_.rank, block));
    }
    return values;
  }

  const TestRank& self_;
  const Benchmark& benchmark_;
  std::size_t count_;
  bool in_place_;
  Tensor<int> send_;
  Tensor<int> receive_;
  Tensor<int> bias_;
};

std::vector<TestRank> initialise(const Cluster& cluster, bool null_stream) {
  std::vector<TestRank> ranks(kBenchmarkRanks);
  ncclUniqueId id;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.nvlinkCentricSched = 1;
  config.maxP2pPeers = 2;
  EXPECT_NCCL(ncclGetUniqueId(&id));
  EXPECT_NCCL(ncclGroupStart());
  for (int rank = 0; rank < kBenchmarkRanks; ++rank) {
    TestRank& self = ranks[rank] = {rank, kBenchmarkRanks, cluster.on_cards()};
    choose_card(self);
    if (self.on_card && !null_stream) self.stream = new_stream();
    EXPECT_NCCL(ncclCommInitRankConfig(&self.comm, kBenchmarkRanks, id, rank, &config));
  }
  EXPECT_NCCL(ncclGroupEnd());
  return ranks;
}

/// It never blocks on a stream.
void poll_until_done(const TestRank& self) {
  ncclResult_t state = ncclSuccess;
  while (self.on_card && state == ncclSuccess &&
         hip::hipStreamQuery(self.stream) == hip::Status::not_ready) {
    EXPECT_NCCL(ncclCommGetAsyncError(self.comm, &state));
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  EXPECT_NCCL(state);
}

/// With -G every card's stream is captured at once.
void launch_as_graphs(const std::vector<TestRank>& ranks, const std::function<void()>& calls) {
  for (const TestRank& self : ranks)
    EXPECT_HIP(hipStreamBeginCapture(self.stream, hip::CaptureMode::thread_local_only));
  calls();
  std::vector<hip::GraphExec> graphs;
  graphs.reserve(kBenchmarkRanks);
  for (const TestRank& self : ranks) graphs.push_back(end_capture(self.stream));
  for (const TestRank& self : ranks) EXPECT_HIP(hipGraphLaunch(graphs[self.rank], self.stream));
  for (const TestRank& self : ranks) {
    poll_until_done(self);
    EXPECT_HIP(hipGraphExecDestroy(graphs[self.rank]));
  }
}

enum class Mode : std::uint8_t { streams, null_stream, graphs };

/// Both placements share an outer group, as iterations do under -m.
void run_size(const std::vector<TestRank>& ranks, const Benchmark& benchmark, std::size_t count,
              Mode mode) {
  std::deque<Line> lines;
  for (const bool in_place : {false, true}) {
    for (const TestRank& self : ranks) {
      choose_card(self);
      lines.emplace_back(self, benchmark, count, in_place);
    }
  }
  const auto calls = [&] {
    EXPECT_NCCL(ncclGroupStart());
    for (std::size_t first = 0; first < lines.size(); first += kBenchmarkRanks) {
      EXPECT_NCCL(ncclGroupStart());
      for (int rank = 0; rank < kBenchmarkRanks; ++rank) lines[first + rank].start();
      EXPECT_NCCL(ncclGroupEnd());
    }
    EXPECT_NCCL(ncclGroupEnd());
  };
  mode == Mode::graphs ? launch_as_graphs(ranks, calls) : calls();
  for (const TestRank& self : ranks) {
    choose_card(self);
    poll_until_done(self);
  }
  for (const Line& line : lines) line.check();
}

class RcclTests : public testing::TestWithParam<Cluster> {
 protected:
  static void run_benchmarks(Mode mode, const std::vector<std::size_t>& counts) {
    in_child(GetParam().environment(), [&] {
      const std::vector<TestRank> ranks = initialise(GetParam(), mode == Mode::null_stream);
      for (const Benchmark& benchmark : kBenchmarks) {
        for (const std::size_t count : counts) run_size(ranks, benchmark, count, mode);
      }
      for (const TestRank& self : ranks) EXPECT_NCCL(ncclCommDestroy(self.comm));
    });
  }
};

class RcclTestsOnCards : public RcclTests {};

// Its smallest sizes, divided among the ranks, come to nothing.
TEST_P(RcclTests, RunEveryBenchmark) { run_benchmarks(Mode::streams, {0, 2, 4100}); }

TEST_P(RcclTestsOnCards, RunEveryBenchmarkOnTheNullStream) {
  run_benchmarks(Mode::null_stream, {33});
}

TEST_P(RcclTestsOnCards, RunEveryBenchmarkAsGraphs) { run_benchmarks(Mode::graphs, {0, 700}); }

TEST_P(RcclTestsOnCards, RegisterEveryKindOfMemoryInsideAGroup) {
  in_child(GetParam().environment(), [] {
    const std::vector<TestRank> ranks = initialise(GetParam(), false);
    std::array<void*, kBenchmarkRanks> buffers{};
    std::array<void*, kBenchmarkRanks> handles{};
    EXPECT_NCCL(ncclGroupStart());
    for (const TestRank& self : ranks) {
      void** buffer = &buffers[self.rank];
      choose_card(self);
      EXPECT_EQ(self.rank == 2 ? hip::hipHostMalloc(buffer, 4, 0)
                               : hip::hipExtMallocWithFlags(
                                     buffer, 4, self.rank == 1 ? hip::kDeviceMallocFineGrained : 0),
                hip::Status::success);
      EXPECT_HIP(hipMemsetAsync(*buffer, 1, 4, self.stream));
      EXPECT_NCCL(ncclCommRegister(self.comm, *buffer, 4, &handles[self.rank]));
      EXPECT_NCCL(ncclAllReduce(*buffer, *buffer, 1, ncclInt, ncclSum, self.comm, self.stream));
    }
    EXPECT_NCCL(ncclGroupEnd());
    for (const TestRank& self : ranks) poll_until_done(self);
    for (const TestRank& self : ranks) {
      EXPECT_THAT(from_card(static_cast<int*>(buffers[self.rank]), 1), testing::Each(0x03030303));
      EXPECT_NCCL(ncclCommDeregister(self.comm, handles[self.rank]));
      EXPECT_NCCL(ncclCommDestroy(self.comm));
      EXPECT_NCCL(ncclMemFree(buffers[self.rank]));  // Though it never came from ncclMemAlloc.
    }
  });
}

TEST_P(RcclTests, NameTheAlgorithmAndProtocol) {
  Environment environment = GetParam().environment();
  environment["NCCL_ALGO"] = "Ring";
  environment["NCCL_PROTO"] = "Simple";
  in_child(environment, [] {
    const std::vector<TestRank> ranks = initialise(GetParam(), false);
    void* library = dlopen("librccl.so", RTLD_LAZY | RTLD_LOCAL);
    ASSERT_EQ(dlsym(library, "rcclGetAlgoInfo"), reinterpret_cast<void*>(rcclGetAlgoInfo));
    for (const std::uint64_t count : {0, 1, 1 << 20}) {
      for (int collective = 0; collective <= 4; ++collective) {
        int algorithm = -1;
        int protocol = -1;
        int channels = -1;
        std::array<const char*, 2> names{};
        EXPECT_NCCL(rcclGetAlgoInfo(ranks[0].comm, collective, count, ncclFloat, 0, 0, 1,
                                    &algorithm, &protocol, &channels));
        EXPECT_NCCL(rcclGetAlgoName(algorithm, &names.front()));
        EXPECT_NCCL(rcclGetProtocolName(protocol, &names.back()));
        EXPECT_THAT(names, testing::ElementsAre(testing::StrEq("ring"), testing::StrEq("Simple")));
        EXPECT_GE(channels, 1);
      }
    }
    for (const TestRank& self : ranks) EXPECT_NCCL(ncclCommDestroy(self.comm));
  });
}

const std::vector<Cluster> kClusters = client_clusters(Spread::threads);
INSTANTIATE_TEST_SUITE_P(All, RcclTests, testing::ValuesIn(kClusters),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(All, RcclTestsOnCards,
                         testing::ValuesIn(kClusters.begin() + 1, kClusters.end()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
