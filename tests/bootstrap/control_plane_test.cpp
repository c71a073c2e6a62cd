// Connections between services and their clients, over the sockets that a process shares.
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "bootstrap/blocking_connection.hpp"
#include "bootstrap/peer_table.hpp"
#include "socket/service.hpp"
#include "socket/unix.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/network.hpp"
#include "tests/support/processes.hpp"

namespace riser::test {
namespace {

using Stage = Connection::Stage;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr tcp::Secret kSecret{5, 6};

tcp::ServiceId id_of(std::uint64_t number) { return {{1, 2}, number}; }

std::ptrdiff_t count_of(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

BlockingConnection blocking(Connection connection) {
  const AbortCheck abort_check = [deadline = Deadline(60)] {
    if (deadline.passed()) fail(ErrorCode::internal, "no answer");
  };
  BlockingConnection opened(std::move(connection), "the peer", abort_check);
  opened.await_opening();
  return opened;
}

BlockingConnection accept(Service& service) {
  Connection connection;
  EXPECT_TRUE(eventually([&] { return static_cast<bool>(connection = service.accept()); }));
  return blocking(std::move(connection));
}

/// Over a Unix socket, and over TCP on loopback.
class Connections : public testing::TestWithParam<bool> {
 protected:
  static Target target_of(Service& service, std::uint64_t number) {
    if (GetParam()) return {service.listener(), {}, id_of(number), kSecret, number};
    service.open_at(Listening::at_own_port());
    return {service.listener(), tcp::resolve(formatted("127.0.0.1:{}", service.port()), "the test"),
            id_of(number), kSecret, number};
  }
};

TEST_P(Connections, ShareOneSocketAndKeepTheirMessagesApart) {
  in_child({}, [] {
    const std::ptrdiff_t at_first = count_of("/proc/self/fd");
    {
      std::list<Service> services;
      std::vector<std::pair<BlockingConnection, BlockingConnection>> ends;
      std::ptrdiff_t with_one = 0;
      for (std::uint64_t number = 0; number < 50; ++number) {
        Service& service = services.emplace_back(id_of(number), kSecret);
        BlockingConnection client = blocking(Connection(target_of(service, number), "first"));
        ends.emplace_back(std::move(client), accept(service));
        EXPECT_EQ(ends.back().second.connection().client(), number);
        EXPECT_EQ(ends.back().second.receive().bytes, "first");
        if (number == 0) with_one = count_of("/proc/self/fd");
      }
      EXPECT_EQ(count_of("/proc/self/fd"), with_one);

      std::mt19937 random(1);
      std::vector<std::vector<std::string>> sent(ends.size());
      for (int turn = 0; turn < 500; ++turn) {
        const std::size_t which = random() % ends.size();
        const std::size_t bytes = turn % 100 == 0 ? kMaxMessageBytes : random() % 300;
        ends[which].first.send(sent[which].emplace_back(bytes, static_cast<char>(turn)));
      }
      for (std::size_t which = 0; which < ends.size(); ++which) {
        auto& [client, server] = ends[which];
        client = {};
        for (const std::string& message : sent[which]) EXPECT_EQ(server.receive().bytes, message);
        EXPECT_THROW(static_cast<void>(server.receive()), HungUp);
      }
    }
    EXPECT_EQ(count_of("/proc/self/fd"), at_first);
  });
}

TEST_P(Connections, NeedTheirOwnSecretEvenOnASocketThatIsOpen) {
  in_child({}, [] {
    Service service(id_of(1), kSecret);
    const Target right = target_of(service, 1);
    Target wrong_secret = right;
    ++wrong_secret.secret[0];
    Target wrong_service = right;
    ++wrong_service.service.number;
    // The right one waits behind two whose turns to make the socket come first.
    std::vector<Connection> refused;
    for (const Target& wrong : {wrong_secret, wrong_service}) refused.emplace_back(wrong);
    const BlockingConnection client = blocking(Connection(right));
    for (const Target& wrong : {wrong_secret, wrong_service}) refused.emplace_back(wrong);
    for (Connection& connection : refused) {
      EXPECT_THAT([&] { blocking(std::move(connection)); },
                  ThrowsMessage<tcp::ConnectError>(HasSubstr("is another job or rank")));
    }
    const BlockingConnection server = accept(service);
    EXPECT_FALSE(service.accept());
    client.send("still open");
    EXPECT_EQ(server.receive().bytes, "still open");
  });
}

INSTANTIATE_TEST_SUITE_P(All, Connections, testing::Bool(),
                         [](const auto& each) { return each.param ? "unix" : "tcp"; });

/// Either end refuses on its own: here the client, and through send_once the listener.
TEST(ControlPlane, AdmitsAnotherUserOnlyByASecret) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  const auto name = shared_with_children<std::atomic<std::uint64_t>>();
  const tcp::Secret no_secret = tcp::public_secret(5);
  EXPECT_TRUE(children_pass(2, {}, [&](int index) {
    if (index == 0) {
      Service open(id_of(1), no_secret);
      Service guarded(id_of(2), kSecret);
      *name = guarded.listener();
      EXPECT_TRUE(eventually([&] { return static_cast<bool>(guarded.accept()); }));
      EXPECT_FALSE(open.accept());
      return;
    }
    ASSERT_EQ(seteuid(65534), 0);
    ASSERT_TRUE(eventually([&] { return *name != 0; }));
    const Target open{*name, {}, id_of(1), no_secret};
    EXPECT_TRUE(send_once(open, "first", [] {}));
    EXPECT_THAT([&] { blocking(Connection(open)); },
                ThrowsMessage<Error>(HasSubstr("another user")));
    EXPECT_TRUE(send_once({*name, {}, id_of(2), kSecret}, "last", [] {}));
  }));
}

/// An id from NCCL_COMM_ID has no secret, so it must not be served at the process's other ports.
TEST(Services, AreClosedToOtherNodesButAtTheirOwnPort) {
  in_child({}, [] {
    Service open(id_of(1), kSecret);
    Service local(id_of(2), kSecret);
    open.open_at(Listening::at_own_port());
    const auto addresses = tcp::resolve(formatted("127.0.0.1:{}", open.port()), "the test");
    const auto connect = [&](std::uint64_t number) {
      return blocking(Connection({open.listener(), addresses, id_of(number), kSecret}));
    };
    EXPECT_THROW(connect(2), tcp::ConnectError);
    const BlockingConnection keeps_the_socket = connect(1);
    EXPECT_THROW(connect(2), tcp::ConnectError);
  });
}

/// The bootstrap's connections cannot be made again, as those of the RAS network can.
TEST(OutageSweep, EndsOnlyTheConnectionsThatDoNotOutlastSilence) {
  RISER_NEED_NETWORK();
  const Network network(2);
  in_child({}, [&] {
    network.enter(1);
    Service service(id_of(1), kSecret);
    service.open_at(Listening::at_own_port());
    const Target target{service.listener(),
                        tcp::resolve(formatted("{}:{}", network.address(1), service.port()), ""),
                        id_of(1), kSecret};
    network.enter(0);
    const BlockingConnection lasting = blocking(Connection(target));
    const BlockingConnection server = accept(service);
    const BlockingConnection other = blocking(Connection(target));
    for (const BlockingConnection* end : {&lasting, &server}) end->connection().outlast_silence();
    network.cut(1);
    // With bytes in flight, neither kernel gives up on its probes.
    for (const BlockingConnection* end : {&lasting, &server}) end->send("late");
    ASSERT_TRUE(eventually([&] { return other.connection().stage() == Stage::silent; }));
    network.mend(1);
    for (const BlockingConnection* end : {&lasting, &server})
      EXPECT_EQ(end->receive().bytes, "late");
    blocking(Connection(target));
  });
}

TEST(Services, FreeTheirNamesAtOnce) {
  in_child({}, [] {
    const std::shared_ptr<ControlPlane> plane = ControlPlane::get();
    const std::uint64_t name = random_number();
    for (int turn = 0; turn < 200; ++turn) {
      PrivateDescriptor listener = listen_unix(name);
      ASSERT_TRUE(listener) << turn;
      const Listening listening(std::move(listener));
      std::this_thread::sleep_for(std::chrono::microseconds(turn));
    }
  });
}

TEST(Clients, DistrustAListenerWithoutTheSecret) {
  in_child({}, [] {
    const std::uint64_t name = random_number();
    const PrivateDescriptor listener = listen_unix(name);
    Connection client({name, {}, id_of(1), kSecret});
    std::optional<PrivateDescriptor> socket;
    ASSERT_TRUE(eventually([&] { return (socket = accept_unix(listener)).has_value(); }));
    Multiplexer impostor(std::move(*socket), true, [](const auto&) { return tcp::Secret{7, 8}; });
    ASSERT_TRUE(eventually([&] {
      static_cast<void>(impostor.receive());
      impostor.send();
      return client.stage() != Stage::connecting;
    }));
    EXPECT_THAT([&] { return client.has_opened(); },
                ThrowsMessage<tcp::ConnectError>(HasSubstr("lacks the job's secret")));
  });
}

TEST(Descriptors, ArriveWithTheirOwnMessagesBehindACongestedSocket) {
  in_child({}, [] {
    Service service(id_of(1), kSecret);
    const BlockingConnection client =
        blocking(Connection({service.listener(), {}, id_of(1), kSecret}));
    const BlockingConnection server = accept(service);
    for (int size = 0; size < 20; ++size) {
      Descriptor file(memfd_create("test", 0), "create a file");
      ASSERT_EQ(ftruncate(file.get(), size), 0);
      client.connection().post(std::string(size * 20'000, 'x'),
                               size % 3 != 0 ? std::move(file) : Descriptor());
    }
    for (int size = 0; size < 20; ++size) {
      const Message message = server.receive();
      EXPECT_EQ(message.bytes.size(), size * 20'000);
      EXPECT_EQ(lseek(message.descriptor.get(), 0, SEEK_END), size % 3 != 0 ? size : -1);
    }
  });
}

TEST(ControlMessage, ReadsWhatItWroteAndRefusesEveryOtherLength) {
  const PeerInfo peer{.process = std::string("a\0\xff", 3),
                      .kernel = "",
                      .pci_address = "0000:03:00.0",
                      .place = {{{"bridge", PartKind::host_bridge, 31.5}}, 1, -1, "nic"},
                      .cpus = {0, 5},
                      .agreed_settings = {{"A", "1"}, {"B", ""}},
                      .mixes_graphs = true};
  const std::string bytes = encode(peer);
  const auto read = decode<PeerInfo>(bytes);
  EXPECT_EQ(encode(read), bytes);
  EXPECT_EQ(read.process, peer.process);
  EXPECT_EQ(read.place.path.at(0).gbs, 31.5);
  EXPECT_EQ(read.agreed_settings, peer.agreed_settings);
  for (std::size_t length = 0; length < bytes.size(); ++length)
    EXPECT_THROW(decode<PeerInfo>(bytes.substr(0, length)), Error) << length;
  EXPECT_THROW(decode<PeerInfo>(bytes + "x"), Error);
  EXPECT_THROW(decode<std::vector<int>>(encode(UINT32_MAX)), Error);
}

}  // namespace
}  // namespace riser::test
