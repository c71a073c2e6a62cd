#include "bootstrap/bootstrap.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <random>

#include "base/error.hpp"
#include "bootstrap/unix_listener.hpp"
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

Connection connect_to(const std::string& socket) {
  const AbortCheck abort_check = [deadline = Deadline(kTimeout)] {
    if (deadline.passed()) fail(ErrorCode::internal, "no answer");
  };
  return {PrivateDescriptor(connect_unix_with_retry(socket, abort_check)), "the listener",
          abort_check};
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
      const std::string message(rank * (Connection::kMaxMessageBytes + 1), 'x');
      EXPECT_THAT([&] { join(id, rank, 2)->all_gather(message); },
                  FailsWith(ErrorCode::remote, "rank 1 sent a message of 1048577 bytes"));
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
    Hello hello = Hello::to(id, 1, 2, 0);
    hello.version.set("0.0.7");
    const Connection connection = connect_to(root_socket(id));
    connection.send_raw(std::as_bytes(std::span(&hello, 1)).first(offsetof(Hello, size)));
    const auto refused = FailsWith(ErrorCode::invalid_usage, "rank 1 uses Riser 0.0.7, but");
    EXPECT_THAT([&] { receive_answer(connection, id); }, refused);
    EXPECT_THAT([&] { join(id, 0, 2); }, refused);
  });
}

TEST(Bootstrap, FailsAllWhenARankDiesBeforeItIsAttached) {
  with_id([](const JobId& id) {
    {
      const Connection connection = connect_to(root_socket(id));
      Hello::to(id, 1, 3, 0).send(connection);
      receive_answer(connection, id);
    }
    EXPECT_THAT([&] { join(id, 0, 3); }, FailsWith(ErrorCode::remote, "rank 1 died"));
  });
}

void pester(const std::string& socket, const JobId& id, std::vector<Connection>& silent) {
  const auto expect_dropped = [&](std::span<const std::byte> bytes) {
    const Connection connection = connect_to(socket);
    connection.send_raw(bytes);
    EXPECT_THROW(static_cast<void>(connection.receive_descriptor()), HungUp);
  };
  std::vector<std::byte> garbage(4096);
  std::mt19937 random(1);
  for (std::byte& byte : garbage) byte = static_cast<std::byte>(random());
  const std::uint64_t huge_length = UINT64_MAX;
  Hello guess = Hello::to(id, 1, 2, 0);
  ++guess.secret[1];
  const Hello false_join_error = guess.with_join_error({ErrorCode::system, "no"});

  for (int i = 0; i < 300; ++i) silent.push_back(connect_to(socket));
  expect_dropped(garbage);
  expect_dropped(std::as_bytes(std::span(&huge_length, 1)));
  expect_dropped(std::as_bytes(std::span(&guess, 1)));
  expect_dropped(std::as_bytes(std::span(&false_join_error, 1)));
  connect_to(socket);  // And hangs up.
  // Closing the dropped ones keeps this process within the usual limit on descriptors.
  std::erase_if(silent, [](const Connection& connection) { return connection.is_readable(); });
  EXPECT_LE(silent.size(), 256);
  silent.resize(8);
}

TEST(Bootstrap, DropsUnauthenticatedConnectionsOnBothSocketsAndGoesOn) {
  with_id([](const JobId& id) {
    on_threads(2, [&](int rank) {
      std::array<std::vector<Connection>, 2> silent;
      if (rank == 1) {
        pester(root_socket(id), id, silent[0]);
        pester(leader_socket(id), id, silent[1]);
      }
      EXPECT_THAT(join(id, rank, 2)->all_gather("in"), ElementsAre("in", "in"));
    });
  });
}

TEST(Bootstrap, DistrustsAListenerWithoutTheSecret) {
  with_id([](const JobId& id) {
    JobId other = id;
    ++other.root_secret;
    EXPECT_THAT([&] { join(other, 0, 1); },
                FailsWith(ErrorCode::remote, "does not hold the unique id"));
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
