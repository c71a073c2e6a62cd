// Runs a body on every rank of a communicator, through the C API alone.
#pragma once

#include <functional>
#include <ostream>
#include <string>

#include "tests/support/hip.hpp"
#include "tests/support/network.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/reference.hpp"

#define EXPECT_NCCL(call) EXPECT_EQ(call, ncclSuccess) << ncclGetLastError(nullptr)

namespace riser::test {

/// In place of a rig.
inline constexpr const char* kHostRanks = "host";

/// In place of a card, where virtual cards count their traffic.
inline constexpr int kHost = -1;

/// In this machine, cards 0 and 2 are on one socket, and cards 1 and 3 on the other.
inline constexpr const char* kTwoSockets =
    RISER_SOURCE_DIR "/tests/topology/fixtures/synthetic-two-sockets.xml";

/// Each test has a seed of its own, and another for each value of RISER_TEST_ROUND.
std::uint64_t seed_of_this_test();

enum class Spread : std::uint8_t { threads, processes };

struct Cluster {
  std::string rig;
  int ranks;
  Spread spread = Spread::threads;
  Environment extra = {};
  /// Each rank's node, numbered from 0, on a Network that every run makes anew. Such ranks must be
  /// processes. Empty leaves them all on this node.
  std::vector<int> nodes = {};
  Addressing addressing = Addressing::ipv4;

  [[nodiscard]] bool on_cards() const { return rig != kHostRanks; }
  /// Cards that `extra` does not name are those of RISER_TEST_ARCH, if that is set.
  [[nodiscard]] Environment environment() const;
};

/// As a name for a parameterised test.
std::ostream& operator<<(std::ostream& stream, const Cluster& cluster);

struct TestRank {
  int rank;
  int size;
  bool on_card;
  ncclComm_t comm = nullptr;
  hipStream_t stream = nullptr;
  const Network* network = nullptr;  ///< For a cluster with nodes.
  int node = 0;

  /// Waits for the stream, and returns the communicator's state.
  [[nodiscard]] ncclResult_t finish() const;
};

/// A unique id that a child process makes and serves. Making one starts a thread, and sanitizers
/// cannot follow a process that forks after that.
class IdSource {
 public:
  /// Of `environment`, it takes the settings that say where to listen.
  explicit IdSource(const Environment& environment = {}, const Network* network = nullptr,
                    int node = 0);
  IdSource(const IdSource&) = delete;
  IdSource& operator=(const IdSource&) = delete;
  ~IdSource();

  [[nodiscard]] const ncclUniqueId& id() const { return id_; }
  [[nodiscard]] int process() const { return process_; }

 private:
  ncclUniqueId id_{};
  int process_;
};

/// Makes the rank's card current, and gives it a stream.
TestRank take_card(const Cluster& cluster, int rank);

/// Gives each rank its card and stream, and leaves joining to the body.
[[nodiscard]] bool unjoined_ranks_pass(
    const Cluster& cluster, const std::function<void(TestRank&, const ncclUniqueId&)>& body);
[[nodiscard]] bool ranks_pass(const Cluster& cluster, const std::function<void(TestRank&)>& body);
void run_ranks(const Cluster& cluster, const std::function<void(TestRank&)>& body);

/// Every rank of a communicator on the calling thread.
std::vector<TestRank> init_all(const Cluster& cluster);

/// A rank's buffer, between guard bytes that reading it checks.
class Buffer {
 public:
  Buffer(const TestRank& owner, const Bytes& contents, std::size_t misalignment = 0);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  [[nodiscard]] std::byte* data() const { return base_ + lead_; }
  [[nodiscard]] Bytes read() const;

 private:
  void copy(void* target, const void* source) const;

  bool on_card_;
  std::size_t lead_;
  std::size_t bytes_;
  std::byte* base_ = nullptr;
};

testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected);

}  // namespace riser::test
