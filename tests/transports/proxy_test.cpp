#include "transports/net/proxy.hpp"

#include <gmock/gmock.h>

#include <atomic>
#include <cstring>

#include "tests/support/processes.hpp"
#include "transports/ccnuma/host_queue.hpp"

namespace riser::net {
namespace {

using ccnuma::HostQueue;
using test::eventually;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr ccnuma::Geometry kGeometry{.channels = 2, .slots = 4, .slot_bytes = 1024};

HostQueue queue_in(std::byte* net_buffer, std::uint32_t channel) {
  const ccnuma::NetBufferChannel at(net_buffer, kGeometry, channel);
  return {{at.slots, at.credit, nullptr, 1, kGeometry.slot_bytes, ccnuma::kFirstMessage,
           ccnuma::kFirstMessage},
          kGeometry};
}

class NetBuffers : public testing::Test {
 protected:
  NetBuffers() { format_net_buffer(memory(), kGeometry); }
  [[nodiscard]] std::span<std::byte> memory() const { return {pages_.data(), pages_.size()}; }

 private:
  Mapping pages_ = Mapping::anonymous(ccnuma::net_buffer_bytes(kGeometry));
};

TEST_F(NetBuffers, RefuseCreditsAndMessagesThatBreakTheRules) {
  SendBuffer send_buffer(memory(), kGeometry);
  queue_in(memory().data(), 1).push({}, 8);
  EXPECT_THAT([&] { send_buffer.credit(1, 1); }, ThrowsMessage<Error>(HasSubstr("did not owe")));
  EXPECT_THAT([&] { send_buffer.credit(2, 0); }, ThrowsMessage<Error>(HasSubstr("did not owe")));
  EXPECT_TRUE(send_buffer.take(1));
  send_buffer.credit(1, 1);

  ReceiveBuffer receive_buffer(memory(), kGeometry);
  for (std::uint32_t slot = 0; slot < kGeometry.slots; ++slot) receive_buffer.deliver(0);
  EXPECT_THAT([&] { receive_buffer.deliver(0); },
              ThrowsMessage<Error>(HasSubstr("without a credit")));
}

TEST_F(NetBuffers, HangUpOnlyBehindEveryMessage) {
  ReceiveBuffer receive_buffer(memory(), kGeometry);
  HostQueue reader = queue_in(memory().data(), 0);
  for (std::uint32_t slot = 0; slot < kGeometry.slots; ++slot) receive_buffer.deliver(0);
  for (std::uint32_t slot = 0; slot < kGeometry.slots; ++slot) {
    receive_buffer.hang_up();
    ASSERT_TRUE(reader.has_message());
    EXPECT_NE(reader.tag(), ccnuma::kHungUp);
    reader.pop();
  }
  ASSERT_TRUE(reader.has_message());
  EXPECT_EQ(reader.tag(), ccnuma::kHungUp);
}

/// Two proxies on loopback, which serve as a card's would, with one network buffer to spare.
class Proxies : public testing::Test {
 protected:
  Proxies() {
    std::vector<std::vector<tcp::Address>> addresses;
    for (int rank = 0; rank < 2; ++rank) {
      proxies[rank] = std::make_unique<Proxy>(options_of(rank));
      addresses.push_back(tcp::resolve("127.0.0.1:" + std::to_string(proxies[rank]->port()), ""));
    }
    for (const auto& proxy : proxies) proxy->start(addresses, [] {});
  }

  std::optional<int> drain(int rank, double seconds) {
    Timeout timeout(seconds);
    return proxies[rank]->drain(timeout);
  }

  HostQueue open(int rank, Direction direction, std::size_t queue = 0) {
    return queue_in(proxies[rank]->open(1 - rank, direction, queue), 1);
  }

  std::atomic<int> failures = 0;
  std::array<std::unique_ptr<Proxy>, 2> proxies;

 private:
  Proxy::Options options_of(int rank) {
    const auto allocate = [owner = std::this_thread::get_id()](std::size_t bytes) {
      EXPECT_EQ(std::this_thread::get_id(), owner) << "a card's proxy thread pinned memory";
      const auto pages = std::make_shared<Mapping>(Mapping::anonymous(bytes));
      return Block{{{pages->data(), bytes}, pages->data()}, pages};
    };
    return {.identity = {{1, {1, 2}, 0, {3, 4}}, rank},
            .geometry = kGeometry,
            .least_credits = 1,
            .rdma = {nullptr, "it is a test"},
            .needs_verbs = false,
            .doorbell = std::nullopt,
            .cpus = {},
            .crowded = true,
            .allocate = allocate,
            .first_net_buffers = 1,
            .on_failure = [this](int, const Error&) { ++failures; },
            .is_stopped = [] { return false; }};
  }
};

TEST_F(Proxies, KeepOneConnectionWhenBothConnectAtOnce) {
  std::array writers{open(0, Direction::out), open(1, Direction::out)};
  std::array readers{open(1, Direction::in), open(0, Direction::in)};
  for (std::uint64_t message = 0; message < 100; ++message) {
    HostQueue& writer = writers[message % 2];
    HostQueue& reader = readers[message % 2];
    const auto bytes = static_cast<std::uint32_t>(1 + message * message % kGeometry.slot_bytes);
    const std::vector<std::byte> payload(bytes, static_cast<std::byte>(message));
    ASSERT_TRUE(eventually([&] { return writer.has_room(bytes); }));
    std::ranges::copy(payload, writer.reserve(bytes));
    writer.push({message, 9}, bytes);
    ASSERT_TRUE(eventually([&] { return reader.has_message(); }));
    EXPECT_EQ(reader.tag(), (ccnuma::Tag{message, 9}));
    EXPECT_EQ(std::memcmp(reader.payload(bytes), payload.data(), bytes), 0);
    reader.pop();
  }
  EXPECT_EQ(failures, 0);
}

TEST_F(Proxies, HoldAMessageUntilAReaderWithoutASpareNetBufferAsksForIt) {
  open(1, Direction::out);
  open(0, Direction::out, 1).push({5, 6}, 0);
  EXPECT_EQ(drain(0, 0.1), 1);
  const HostQueue reader = open(1, Direction::in, 1);
  EXPECT_EQ(drain(0, 60), std::nullopt);
  ASSERT_TRUE(eventually([&] { return reader.has_message(); }));
  EXPECT_EQ(reader.tag(), (ccnuma::Tag{5, 6}));
}

TEST_F(Proxies, FailOnlyWhatNeedsAPeerThatHasLeft) {
  open(0, Direction::out).push({5, 6}, 0);
  ASSERT_EQ(drain(0, 60), std::nullopt);
  proxies[0].reset();

  HostQueue reader = open(1, Direction::in);
  for (const ccnuma::Tag& expected : {ccnuma::Tag{5, 6}, ccnuma::kHungUp}) {
    ASSERT_TRUE(eventually([&] { return reader.has_message(); }));
    EXPECT_EQ(reader.tag(), expected);
    reader.pop();
  }
  EXPECT_EQ(failures, 0);
  open(1, Direction::out).push({}, 0);
  EXPECT_TRUE(eventually([&] { return failures == 1; }));
}

}  // namespace
}  // namespace riser::net
