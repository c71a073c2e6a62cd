#include "tests/support/ranks.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

namespace riser::test {
namespace {

constexpr std::size_t kGuardBytes = 64;
constexpr std::byte kGuard{0xa5};

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// Read at start-up, since child processes lose the variables.
const std::string kRound = variable("RISER_TEST_ROUND");
const std::string kArchitectures = variable("RISER_TEST_ARCH");

}  // namespace

TestRank take_card(const Cluster& cluster, int rank) {
  TestRank self{rank, cluster.ranks, cluster.on_cards()};
  if (self.on_card) {
    EXPECT_HIP(hipSetDevice(rank));
    EXPECT_HIP(hipStreamCreateWithFlags(&self.stream, hip::kStreamNonBlocking));
  }
  return self;
}

IdSource::IdSource(const Environment& environment, const Network* network, int node) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  process_ = fork();
  if (process_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (network != nullptr) network->enter(node);
    for (const auto& [name, value] : environment) {
      if (name.starts_with("NCCL_SOCKET_") || name == "NCCL_COMM_ID")
        setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): a new child.
    }
    if (ncclGetUniqueId(&id_) != ncclSuccess || write(ends[1], &id_, sizeof id_) < 0) _exit(1);
    for (;;) pause();
  }
  close(ends[1]);
  EXPECT_EQ(read(ends[0], &id_, sizeof id_), sizeof id_);
  close(ends[0]);
}

IdSource::~IdSource() {
  // A test may have ended it, and children_pass() have reaped it.
  if (process_ > 0 && waitpid(process_, nullptr, WNOHANG) == 0 && kill(process_, SIGKILL) == 0)
    waitpid(process_, nullptr, 0);
}

std::uint64_t seed_of_this_test() {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  return std::hash<std::string>{}(kRound + test.test_suite_name() + test.name()) % 1'000'000;
}

Environment Cluster::environment() const {
  Environment variables = extra;
  if (!on_cards()) return variables;
  variables.try_emplace("RISER_VGPU", rig + ":" + std::to_string(ranks));
  variables.try_emplace("RISER_VGPU_SEED", std::to_string(seed_of_this_test()));
  if (!kArchitectures.empty()) variables.try_emplace("RISER_VGPU_ARCH", kArchitectures);
  // Only this one keeps an error until it is asked for, so that a stray one shows.
  variables.try_emplace("RISER_VGPU_ABI", "7");
  return variables;
}

std::ostream& operator<<(std::ostream& stream, const Cluster& cluster) {
  std::string name = cluster.rig + "_" + std::to_string(cluster.ranks) +
                     (cluster.spread == Spread::threads ? "_threads" : "_processes");
  for (const auto& entry : cluster.extra) name += "_" + entry.second;
  if (!cluster.nodes.empty()) {
    name += std::array{"_ipv4_", "_ipv6_", "_misleading_"}.at(static_cast<int>(cluster.addressing));
    for (const int node : cluster.nodes) name += std::to_string(node);
  }
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return stream << name;
}

ncclResult_t TestRank::finish() const {
  if (on_card) {
    EXPECT_HIP(hipStreamSynchronize(stream));
  }
  ncclResult_t state = ncclInternalError;
  EXPECT_NCCL(ncclCommGetAsyncError(comm, &state));
  return state;
}

bool unjoined_ranks_pass(const Cluster& cluster,
                         const std::function<void(TestRank&, const ncclUniqueId&)>& body) {
  std::unique_ptr<Network> network;
  if (!cluster.nodes.empty()) {
    if (cluster.spread != Spread::processes || std::ssize(cluster.nodes) != cluster.ranks)
      throw std::invalid_argument("ranks in nodes must be processes, and each needs a node");
    network = std::make_unique<Network>(std::ranges::max(cluster.nodes) + 1, cluster.addressing);
  }
  const auto node_of = [&](int rank) { return network ? cluster.nodes[rank] : 0; };
  const IdSource source(cluster.extra, network.get(), node_of(0));
  const auto run = [&](int rank) {
    if (network) network->enter(node_of(rank));
    TestRank self = take_card(cluster, rank);
    self.network = network.get();
    self.node = node_of(rank);
    body(self, source.id());
    EXPECT_NCCL(ncclCommDestroy(self.comm));
  };
  if (cluster.spread == Spread::processes)
    return children_pass(cluster.ranks, cluster.environment(), run);
  return children_pass(1, cluster.environment(), [&](int) { on_threads(cluster.ranks, run); });
}

bool ranks_pass(const Cluster& cluster, const std::function<void(TestRank&)>& body) {
  return unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, id, self.rank));
    body(self);
  });
}

void run_ranks(const Cluster& cluster, const std::function<void(TestRank&)>& body) {
  EXPECT_TRUE(ranks_pass(cluster, body)) << describe(cluster.environment());
}

std::vector<TestRank> init_all(const Cluster& cluster) {
  std::vector<ncclComm_t> comms(cluster.ranks);
  EXPECT_NCCL(ncclCommInitAll(comms.data(), cluster.ranks, nullptr));
  std::vector<TestRank> ranks;
  for (int rank = 0; rank < cluster.ranks; ++rank)
    ranks.emplace_back(take_card(cluster, rank)).comm = comms[rank];
  return ranks;
}

Buffer::Buffer(const TestRank& owner, const Bytes& contents, std::size_t misalignment)
    : on_card_(owner.on_card), lead_(kGuardBytes + misalignment), bytes_(contents.size()) {
  Bytes whole(lead_ + bytes_ + kGuardBytes, kGuard);
  std::ranges::copy(contents, whole.data() + lead_);
  void* base = nullptr;
  EXPECT_NCCL(ncclMemAlloc(&base, whole.size()));
  base_ = static_cast<std::byte*>(base);
  copy(base_, whole.data());
}

Buffer::~Buffer() { EXPECT_NCCL(ncclMemFree(base_)); }

void Buffer::copy(void* target, const void* source) const {
  const std::size_t bytes = lead_ + bytes_ + kGuardBytes;
  if (on_card_) {
    EXPECT_HIP(hipMemcpy(target, source, bytes, hip::Copy::inferred));
  } else {
    std::memcpy(target, source, bytes);
  }
}

Bytes Buffer::read() const {
  Bytes whole(lead_ + bytes_ + kGuardBytes);
  copy(whole.data(), base_);
  const std::byte* first = whole.data() + lead_;
  EXPECT_EQ(std::count(first - lead_, first, kGuard), lead_)
      << "bytes before the buffer were written";
  EXPECT_EQ(std::count(first + bytes_, first + bytes_ + kGuardBytes, kGuard), kGuardBytes)
      << "bytes after the buffer were written";
  return {first, first + bytes_};
}

testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "of " << actual.size() << " bytes (" << expected.size() << " expected), byte "
         << std::ranges::mismatch(actual, expected).in1 - actual.begin()
         << " is the first wrong one";
}

}  // namespace riser::test
