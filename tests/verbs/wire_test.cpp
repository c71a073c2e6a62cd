// What both wires must do, and how the verbs wire bears faults. One thread holds both ends.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include "base/deadline.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"
#include "tests/verbs/soft_roce.hpp"
#include "transports/net/tcp/tcp_wire.hpp"
#include "transports/net/verbs/request_queue.hpp"
#include "transports/net/verbs/verbs_wire.hpp"

namespace riser::test {
namespace {

using namespace std::chrono_literals;
using net::Notice;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::size_t kLargest = 256 << 10;
constexpr std::size_t kAreaBytes = 4 * kLargest;
/// Several times what any queue of a verbs wire holds, however its device rounds up.
constexpr Notice kBacklog = 5 * verbs::RequestQueue::kCredits;

struct End {
  Mapping source = Mapping::anonymous(kAreaBytes);
  Mapping target = Mapping::anonymous(kAreaBytes);
  std::unique_ptr<net::Wire> wire;
  net::Area from{};
  net::Area to{};  ///< The peer's target.
  std::vector<Notice> arrived;

  void write(std::size_t offset, std::size_t bytes, Notice notice) const {
    wire->write(from, to, offset, bytes, notice);
  }
  void progress() { wire->progress(arrived); }

  /// As the proxy does.
  void doze(int milliseconds = 400) {
    pollfd watched = wire->prepare_sleep();
    progress();
    poll(&watched, 1, milliseconds);
    progress();
  }

  /// What ends the wire within a minute.
  std::string eventual_error() {
    try {
      for (const Deadline deadline(60); !deadline.passed();) doze();
    } catch (const Error& error) {
      return error.what();
    }
    return {};
  }
};

std::unique_ptr<verbs::VerbsWire> wire_on(const std::string& device) {
  set_variable("NCCL_IB_HCA", "=" + device);
  return verbs::VerbsWire::create(verbs::open_adapter({}, 0));
}

std::vector<Notice> counting(Notice count) {
  std::vector<Notice> notices(count);
  std::iota(notices.begin(), notices.end(), 0);
  return notices;
}

class Ends {
 protected:
  void join(std::unique_ptr<net::Wire> first, std::unique_ptr<net::Wire> second) {
    a.wire = std::move(first);
    b.wire = std::move(second);
    std::mt19937_64 random(1);
    for (auto [own, peer] : {std::pair(&a, &b), std::pair(&b, &a)}) {
      std::generate_n(reinterpret_cast<std::uint64_t*>(own->source.data()), kAreaBytes / 8,
                      std::ref(random));
      own->from = own->wire->send_from({own->source.data(), kAreaBytes});
      own->to = peer->wire->receive_into({peer->target.data(), kAreaBytes});
      own->arrived.clear();
    }
  }

  void join_by_tcp() {
    const tcp::Secret secret{1, 2};
    tcp::Listener listener;
    const auto addresses = tcp::resolve(formatted("127.0.0.1:{}", listener.port()), "the test");
    tcp::AsyncConnect connecting(addresses, {}, secret, 0, 60);
    tcp::Socket client;
    tcp::Socket server;
    ASSERT_TRUE(eventually([&] {
      if (!client) client = connecting.poll();
      for (auto& accepted : listener.poll([&](const auto&) { return secret; }))
        server = std::move(accepted.socket);
      return client && server;
    }));
    join(std::make_unique<tcp::TcpWire>(std::move(client)),
         std::make_unique<tcp::TcpWire>(std::move(server)));
  }

  /// Returns the first end's path.
  std::string join_by(const Cable& cable) {
    auto first = wire_on(cable.device(0));
    auto second = wire_on(cable.device(1));
    first->accept(second->connect_request());
    second->accept(first->connect_request());
    const std::string path = first->path();
    join(std::move(first), std::move(second));
    return path;
  }

  /// Until each end has had this many notices in all, and has nothing left to send.
  void deliver(std::size_t to_a, std::size_t to_b) {
    ASSERT_TRUE(eventually([&] {
      a.progress();
      b.progress();
      return a.arrived.size() >= to_a && b.arrived.size() >= to_b && a.wire->flushed() &&
             b.wire->flushed();
    }));
  }

  static bool has_landed(const End& from, const End& to, std::size_t offset, std::size_t bytes) {
    return std::memcmp(from.source.data() + offset, to.target.data() + offset, bytes) == 0;
  }

  void exchange_large_writes(Notice count) {
    for (Notice i = 0; i < count; ++i) {
      for (const End* end : {&a, &b}) end->write(i * kLargest, kLargest, i);
    }
    deliver(count, count);
    EXPECT_EQ(a.arrived, counting(count));
    EXPECT_EQ(b.arrived, counting(count));
    EXPECT_TRUE(has_landed(a, b, 0, count * kLargest));
    EXPECT_TRUE(has_landed(b, a, 0, count * kLargest));
  }

  End a;
  End b;
};

class Wires : public Ends, public testing::TestWithParam<std::string> {
  void SetUp() override {
    if (GetParam() == "tcp") return join_by_tcp();
    EXPECT_EQ(join_by(Cable()), "rxe0 port 1, RoCE v2, GID 1");
  }
};

TEST_P(Wires, LandEverySizeBeforeItsNoticeAndTouchNothingElse) {
  std::vector<std::pair<std::size_t, std::size_t>> writes;
  std::size_t end = 0;
  for (const std::size_t bytes :
       {0, 1, 8, 31, 255, 256, 257, 513, 4095, 4096, 4097, 65'536, 100'003, int{kLargest}}) {
    a.write(end, bytes, ~static_cast<Notice>(writes.size()));
    writes.emplace_back(end, bytes);
    end += bytes + 1;
  }
  std::size_t checked = 0;
  ASSERT_TRUE(eventually([&] {
    a.progress();
    b.progress();
    for (; checked < b.arrived.size(); ++checked) {
      const auto [offset, bytes] = writes.at(checked);
      EXPECT_EQ(b.arrived[checked], ~static_cast<Notice>(checked));
      EXPECT_TRUE(has_landed(a, b, offset, bytes)) << bytes;
    }
    return checked == writes.size();
  }));
  for (const auto& [offset, bytes] : writes)
    EXPECT_EQ(b.target.data()[offset + bytes], std::byte{0}) << bytes;
}

TEST_P(Wires, CarryLargeWritesBothWaysAtOnce) { exchange_large_writes(4); }

TEST_P(Wires, KeepTheOrderOfDeepBacklogsAtBothEnds) {
  for (Notice i = 0; i < kBacklog; ++i) {
    for (End* end : {&a, &b}) {
      if (i % 3 == 0) end->wire->notify(i);
      if (i % 3 != 0) end->write(i * 300, i % 300, i);
      if (i % 100 == 0) end->wire->send();
    }
  }
  deliver(kBacklog, kBacklog);
  EXPECT_EQ(a.arrived, counting(kBacklog));
  EXPECT_EQ(b.arrived, counting(kBacklog));
  for (Notice i = 1; i < kBacklog; i += 3)
    ASSERT_TRUE(has_landed(a, b, i * 300, i % 300) && has_landed(b, a, i * 300, i % 300)) << i;
}

TEST_P(Wires, DeliverWhatWasFlushedBeforeACloseAndThenFail) {
  a.write(0, 1000, 7);
  a.wire->notify(8);
  EXPECT_FALSE(a.wire->flushed());
  ASSERT_TRUE(eventually([&] { return a.progress(), a.wire->flushed(); }));
  a.wire.reset();
  EXPECT_NE(b.eventual_error(), "");
  EXPECT_THAT(b.arrived, ElementsAre(7, 8));
  EXPECT_TRUE(has_landed(a, b, 0, 1000));
}

TEST_P(Wires, SleepUntilANoticeComes) {
  for (Notice i = 0; i < 3; ++i) {
    pollfd watched{};
    ASSERT_TRUE(eventually([&] {
      watched = b.wire->prepare_sleep();
      b.progress();
      return poll(&watched, 1, 20) == 0;
    })) << "an idle wire must let its thread sleep";
    a.wire->notify(i);
    a.wire->send();
    ASSERT_EQ(poll(&watched, 1, 60'000), 1);
    deliver(0, i + 1);
  }
  EXPECT_EQ(b.arrived, counting(3));
}

/// Only the wire's own events may wake the sender, which runs out of credits again and again.
TEST_P(Wires, WakeASenderWhenItCanGoOn) {
  for (Notice i = 0; i < kBacklog; ++i) a.write(i * 400, 400, i);
  std::jthread receiver([&] {
    for (const Deadline deadline(60); b.arrived.size() < kBacklog && !deadline.passed();) b.doze();
  });
  for (;;) {
    pollfd watched = a.wire->prepare_sleep();
    a.progress();
    if (a.wire->flushed()) break;
    ASSERT_EQ(poll(&watched, 1, 60'000), 1);
  }
  receiver.join();
  EXPECT_EQ(b.arrived, counting(kBacklog));
}

INSTANTIATE_TEST_SUITE_P(All, Wires, testing::Values("tcp", "verbs"),
                         [](const auto& wire) { return wire.param; });

class SoftRoceWireFaults : public Ends, public testing::Test {};

TEST_F(SoftRoceWireFaults, APeerThatStaysAwayIsNone) {
  join_by(Cable());
  for (Notice i = 0; i < kBacklog; ++i) a.write(i * 8, 8, i);
  for (const Deadline longer_than_its_timeout(8); !longer_than_its_timeout.passed();) a.doze();
  EXPECT_FALSE(a.wire->flushed());
  deliver(0, kBacklog);
  EXPECT_EQ(b.arrived, counting(kBacklog));
}

TEST_F(SoftRoceWireFaults, ASilentPathFailsAnEndThatOnlyReceivesAndFlushesNothing) {
  const Cable cable = Cable::lay();
  join_by(cable);
  a.wire->notify(0);
  deliver(0, 1);
  cable.lose(100);
  const Deadline promised(8 + 4);  // The guest may be short of processor time.
  a.wire->notify(1);
  a.wire->send();
  EXPECT_THAT(b.eventual_error(),
              HasSubstr("nothing was acknowledged for 5 s over " + cable.device(1)));
  EXPECT_FALSE(promised.passed());
  a.progress();
  EXPECT_FALSE(a.wire->flushed());
}

TEST_F(SoftRoceWireFaults, LostPacketsAreSentAgain) {
  const Cable cable = Cable::lay();
  join_by(cable);
  cable.lose(5);
  exchange_large_writes(2);
  EXPECT_TRUE(cable.has_lost_packets());
}

TEST_F(SoftRoceWireFaults, PortsThatShareNoIpv4UseIpv6) {
  EXPECT_THAT(join_by(Cable::lay(Addressing::ipv6)), HasSubstr("RoCE v2, GID 1"));
  exchange_large_writes(1);
}

TEST_F(SoftRoceWireFaults, RefusedMemoryAndAForkLeaveTheWireSound) {
  join_by(Cable());
  const Mapping nothing = Mapping::reserved(4096);
  EXPECT_THAT([&] { a.wire->receive_into({nothing.data(), nothing.size()}); },
              FailsWith(ErrorCode::system, "cannot lock 4 KiB for rxe0"));
  EXPECT_THAT([&] { a.write(kAreaBytes - 1, 2, 0); },
              FailsWith(ErrorCode::internal, "does not fit"));
  const pid_t child = fork();
  if (child == 0) {
    a.wire.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  // The fork has made these private pages copy-on-write.
  std::reverse(a.source.data(), a.source.data() + kLargest);
  std::fill_n(b.target.data(), kLargest, std::byte{1});
  exchange_large_writes(1);
}

}  // namespace
}  // namespace riser::test
