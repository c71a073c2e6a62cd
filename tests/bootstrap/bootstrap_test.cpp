#include "bootstrap/bootstrap.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <random>

#include "base/error.hpp"
#include "bootstrap/hello.hpp"
#include "comm/join.hpp"
#include "socket/unix.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"

namespace riser::test {
namespace {

using testing::ElementsAre;

constexpr double kTimeout = 120;

std::shared_ptr<Bootstrap> join(const JobId& id, int rank, int size, double timeout = kTimeout) {
  const auto joined = std::make_shared<JoinedRank>(join_job(id, {rank, size, timeout}));
  return {joined, joined->bootstrap.get()};
}

/// Sends the hello, and returns the connection with the answer.
std::pair<BlockingConnection, Message> greet_root(const JobId& id, const std::string& hello) {
  const AbortCheck abort_check = [deadline = Deadline(kTimeout)] {
    if (deadline.passed()) fail(ErrorCode::internal, "no answer");
  };
  BlockingConnection root(Connection(root_of(id, true), hello), "the root", abort_check);
  root.await_opening();
  Message answer = root.receive();
  return {std::move(root), std::move(answer)};
}

TEST(Bootstrap, GathersMessagesAndPassesDescriptors) {
  const JobId id = JobId::without_creator();
  EXPECT_TRUE(children_pass(3, {}, [&](int rank) {
    const auto bootstrap = join(id, rank, 3);
    const std::string large(700'000, '\0');
    EXPECT_THAT(bootstrap->all_gather(rank == 1 ? large : std::string(rank, 'x')),
                ElementsAre("", large, "xx"));

    const Descriptor mine(memfd_create("test", 0), "create a file");
    ASSERT_EQ(ftruncate(mine.get(), 100 + rank), 0);
    const auto files = bootstrap->exchange(mine, {rank, (rank + 1) % 3});
    EXPECT_EQ(files.size(), 2);
    for (const auto& [owner, file] : files) EXPECT_EQ(lseek(file.get(), 0, SEEK_END), 100 + owner);
  }));
}

/// Each test runs in a child, so that this process can still fork after the bootstrap root has
/// started.
void with_id(const std::function<void(const JobId&)>& body) {
  in_child({{"NCCL_DEBUG", "none"}}, [&] { body(JobId::create()); });
}

TEST(Bootstrap, SharesOneRanksFailureWithAll) {
  with_id([](const JobId& id) {
    on_threads(3, [&](int rank) {
      const auto step = [&] {
        if (rank == 2) fail(ErrorCode::hip, "no VRAM");
      };
      EXPECT_THAT([&] { join(id, rank, 3)->all_succeed(step); },
                  FailsWith(ErrorCode::hip, "rank 2: no VRAM"));
    });
  });
}

TEST(Bootstrap, NamesTheRankThatLeftAndNotTheRelay) {
  with_id([](const JobId& id) {
    on_threads(3, [&](int rank) {
      const auto bootstrap = join(id, rank, 3);
      if (rank == 2) return;
      EXPECT_THAT(
          [&] { bootstrap->all_gather("hello"); },
          FailsWith(ErrorCode::remote, formatted("rank 2 (process {}) has left", getpid())));
    });
  });
}

TEST(Bootstrap, RefusesAMessageAboveTheLimit) {
  with_id([](const JobId& id) {
    on_threads(2, [&](int rank) {
      const std::string message(rank * (kMaxMessageBytes + 1), 'x');
      EXPECT_THAT([&] { join(id, rank, 2)->all_gather(message); },
                  FailsWith(ErrorCode::remote, "rank 1 has a message of 1048577 bytes"));
    });
  });
}

TEST(Bootstrap, NamesTheRanksThatNeverCame) {
  with_id([](const JobId& id) {
    EXPECT_THAT([&] { join(id, 1, 3, 2); },
                FailsWith(ErrorCode::remote, "rank 0 has not joined; rank 2 has not joined"));
    EXPECT_THAT([&] { join(id, 0, 3); }, FailsWith(ErrorCode::remote, "rank 1 waited 2 s"));
    EXPECT_THAT([] { join(JobId::without_creator(), 1, 3, 0.05); },
                FailsWith(ErrorCode::remote, "in initialisation for rank 0"));
  });
}

TEST(Bootstrap, RefusesAnotherVersionOnAllRanks) {
  with_id([](const JobId& id) {
    const std::string cause = "rank 1 uses Riser 0.0.7, but";
    EXPECT_THAT(greet_root(id, encode("0.0.7", 1)).second.bytes, testing::HasSubstr(cause));
    EXPECT_THAT([&] { join(id, 0, 2); }, FailsWith(ErrorCode::invalid_usage, cause));
  });
}

TEST(Bootstrap, FailsAllWhenARankDiesBeforeItIsAttached) {
  with_id([](const JobId& id) {
    EXPECT_TRUE(greet_root(id, Hello{.rank = 1, .size = 3}.write(id, true)).second.descriptor);
    EXPECT_THAT([&] { join(id, 0, 3); }, FailsWith(ErrorCode::remote, "rank 1 died"));
  });
}

bool is_dropped(MessageSocket& socket) {
  socket.receive();
  return !socket.is_open();
}

void pester(const JobId& id, std::vector<MessageSocket>& silent) {
  const auto connect = [&] { return MessageSocket(connect_unix(id.root).value()); };
  std::string garbage(4096, '\0');
  std::mt19937 random(1);
  for (char& letter : garbage) letter = static_cast<char>(random());
  for (int i = 0; i < 300; ++i) silent.push_back(connect());
  for (const std::string& bytes : {garbage, encode(UINT64_MAX), encode(std::uint64_t{0})}) {
    MessageSocket socket = connect();
    ASSERT_EQ(send(socket.socket().get(), bytes.data(), bytes.size(), 0), bytes.size());
    EXPECT_TRUE(eventually([&] { return is_dropped(socket); }));
  }
  JobId guess = id;
  ++guess.secret[1];
  EXPECT_THROW(greet_root(guess, Hello{.rank = 1, .size = 2}.write(id, true)), tcp::ConnectError);
  cancel_join(guess, 1, 0, {ErrorCode::system, "no"});
  connect();  // And hangs up.
  // Closing the dropped ones keeps this process within the usual limit on descriptors.
  std::erase_if(silent, is_dropped);
  EXPECT_LE(silent.size(), 256);
  silent.erase(silent.begin() + 8, silent.end());
}

TEST(Bootstrap, DropsUnauthenticatedConnectionsAndGoesOn) {
  with_id([](const JobId& id) {
    on_threads(2, [&](int rank) {
      std::vector<MessageSocket> silent;
      if (rank == 1) pester(id, silent);
      EXPECT_THAT(join(id, rank, 2)->all_gather("in"), ElementsAre("in", "in"));
    });
  });
}

using EncodedId = std::array<std::byte, JobId::kEncodedBytes>;

EncodedId encoded(const JobId& id) {
  EncodedId bytes{};
  id.encode(bytes);
  return bytes;
}

TEST(JobId, IsRefusedWithAnyByteChanged) {
  const JobId id = JobId::without_creator();
  const EncodedId bytes = encoded(id);
  EXPECT_EQ(JobId::decode(bytes), id);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    auto damaged = bytes;
    damaged[i] ^= std::byte{4};
    EXPECT_THAT([&] { JobId::decode(damaged); }, FailsWith(ErrorCode::invalid_argument, "damaged"));
  }
}

TEST(JobId, KeepsAsManyAddressesAsFitInTheirOrder) {
  const auto kept = [](const std::string& families) {
    JobId id = JobId::without_creator();
    id.port = 5000;
    for (std::size_t i = 0; i < families.size(); ++i) {
      const std::string host =
          families[i] == '4' ? formatted("192.0.2.{}:1", i) : formatted("[2001:db8::{}]:1", i);
      id.addresses.push_back({tcp::resolve(host, "the test").at(0).ip, 0});
    }
    const JobId decoded = JobId::decode(encoded(id));
    EXPECT_EQ(decoded.port, 5000);
    std::vector<int> places;
    places.reserve(decoded.addresses.size());
    for (const tcp::Address& address : decoded.addresses)
      places.push_back(std::ranges::find(id.addresses, address) - id.addresses.begin());
    return places;
  };
  EXPECT_THAT(kept("66666"), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(kept("466664444"), ElementsAre(0, 1, 2, 3, 5, 6, 7));
  EXPECT_EQ(kept(std::string(20, '4')).size(), 12);
}

TEST(Bootstrap, NeverMixesTwoIdsThatWereMadeOfOneAddress) {
  in_child({{"NCCL_DEBUG", "none"}, {"NCCL_SOCKET_IFNAME", "lo"}}, [] {
    std::array ids{JobId::at("127.0.0.1:1", "the test"), JobId::at("127.0.0.1:1", "the test")};
    for (JobId& id : ids) {
      id = JobId::decode(encoded(id));
      id.port = 0;  // So that rank 0 listens on no network.
    }
    EXPECT_TRUE(children_pass(2, {{"NCCL_DEBUG", "none"}}, [&](int rank) {
      if (rank == 0) {
        EXPECT_THAT([&] { join(ids[0], 0, 2); },
                    FailsWith(ErrorCode::invalid_usage, "one communicator at a time"));
      } else {
        EXPECT_THROW(join(ids[1], 1, 2), Error);
      }
    }));
  });
}

TEST(Bootstrap, RefusesAnIdFromANodeWithoutANetwork) {
  JobId id = JobId::without_creator();
  id.creator = 1;
  id.node += 2;
  EXPECT_THAT([&] { join(id, 0, 1); }, FailsWith(ErrorCode::invalid_usage, "another node"));
}

}  // namespace
}  // namespace riser::test
