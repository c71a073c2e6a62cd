#include <gmock/gmock.h>

#include <cstring>
#include <random>
#include <thread>

#include "base/posix.hpp"
#include "transports/ccnuma/doorbell.hpp"
#include "transports/ccnuma/host_queue.hpp"
#include "transports/ccnuma/placement.hpp"

namespace riser::ccnuma {
namespace {

using testing::ElementsAre;

constexpr Geometry kGeometry{.channels = 2, .slots = 4, .slot_bytes = 1024};

struct Queue {
  int writer;
  std::vector<int> readers;
};

std::vector<QueueSpec> specs_of(const std::vector<Queue>& queues) {
  std::vector<QueueSpec> specs;
  for (const Queue& queue : queues) {
    QueueSpec& spec = specs.emplace_back(QueueSpec{queue.writer, queue.readers, {}});
    spec.geometries.values.fill({kGeometry});
  }
  return specs;
}

/// Real memory for every window of a placement.
class PlacedWindows {
 public:
  PlacedWindows(const std::vector<Queue>& queues, int ranks,
                const Placement::TransportOf& transport_of)
      : placement(specs_of(queues), ranks, transport_of), windows(ranks), registers(ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      for (const TransportKind home : {TransportKind::p2p, TransportKind::host}) {
        memory_.push_back(Mapping::anonymous(placement.window_bytes(rank, home) +
                                             SpareBuffers::room_bytes(kGeometry)));
        windows[rank].base[home] = memory_.back().data();
        std::ranges::copy(placement.initial_words(rank, home),
                          reinterpret_cast<std::uint64_t*>(memory_.back().data()));
      }
      windows[rank].hdp_flush = &registers[rank];
    }
  }

  [[nodiscard]] bool lies_in(const void* address, int rank, TransportKind home) const {
    return static_cast<std::size_t>(static_cast<const std::byte*>(address) -
                                    windows[rank].base[home]) < placement.window_bytes(rank, home);
  }

  [[nodiscard]] std::vector<QueueEnd> ends(int rank) const {
    return placement.ends_of(rank, windows);
  }

  [[nodiscard]] SpareBuffers spares(int rank) const {
    return {
        windows,
        windows[rank].base[TransportKind::host] + placement.window_bytes(rank, TransportKind::host),
        kGeometry};
  }

  Placement placement;
  std::vector<Windows> windows;
  std::vector<std::uint32_t> registers;

 private:
  std::vector<Mapping> memory_;
};

TransportKind through_host(int /*writer*/, int /*reader*/) { return TransportKind::host; }

TEST(Placement, GivesP2pReadersACopyEachAndTheRestOneBetweenThem) {
  const PlacedWindows placed({{0, {1, 2, 3}}}, 4, [](int writer, int reader) {
    return writer + reader == 1 ? TransportKind::p2p : TransportKind::host;
  });
  const auto written = placed.ends(0);
  ASSERT_EQ(written.size(), 2);
  EXPECT_THAT(written[0].peers, ElementsAre(1));
  EXPECT_TRUE(placed.lies_in(written[0].channels[1].slots, 1, TransportKind::p2p));
  EXPECT_TRUE(placed.lies_in(written[0].channels[1].credits, 0, TransportKind::p2p));
  EXPECT_EQ(written[0].channels[1].hdp_flush, &placed.registers[1]);
  EXPECT_THAT(written[1].peers, ElementsAre(2, 3));
  EXPECT_EQ(written[1].channels[1].hdp_flush, nullptr);
  EXPECT_EQ(placed.ends(2)[0].channels[1].slots, placed.ends(3)[0].channels[1].slots);
  EXPECT_EQ(placed.ends(3)[0].channels[1].credits, credit_word(written[1].channels[1].credits, 1));
}

TEST(Placement, SendsCreditsThroughHostMemoryWhereP2pIsOneWay) {
  const PlacedWindows placed({{0, {1}}}, 2, [](int writer, int) {
    return writer == 0 ? TransportKind::p2p : TransportKind::host;
  });
  EXPECT_TRUE(placed.lies_in(placed.ends(1)[0].channels[0].slots, 1, TransportKind::p2p));
  EXPECT_TRUE(placed.lies_in(placed.ends(1)[0].channels[0].credits, 0, TransportKind::host));
  EXPECT_EQ(placed.placement.window_bytes(0, TransportKind::p2p), 0);
}

TEST(Placement, KeepsTwoQueuesOfOnePairApart) {
  const PlacedWindows placed({{0, {1}}, {0, {1}}}, 2, through_host);
  HostQueue first(placed.ends(0)[0].channels[0], kGeometry);
  first.push({}, 0);
  EXPECT_TRUE(HostQueue(placed.ends(1)[0].channels[0], kGeometry).has_message());
  EXPECT_FALSE(HostQueue(placed.ends(1)[0].channels[1], kGeometry).has_message());
  EXPECT_FALSE(HostQueue(placed.ends(1)[1].channels[0], kGeometry).has_message());
}

TEST(HostQueue, ReusesASlotOnlyWhenEveryReaderIsDone) {
  const PlacedWindows placed({{0, {1, 2}}}, 3, through_host);
  HostQueue writer(placed.ends(0)[0].channels[0], kGeometry);
  HostQueue quick(placed.ends(1)[0].channels[0], kGeometry);
  HostQueue slow(placed.ends(2)[0].channels[0], kGeometry);
  for (std::uint64_t message = 0; message < kGeometry.slots; ++message) {
    ASSERT_TRUE(writer.has_room(0));
    EXPECT_FALSE(quick.has_message());
    writer.push({message, 7}, 0);
    ASSERT_TRUE(quick.has_message());
    EXPECT_EQ(quick.tag(), (Tag{message, 7}));
    quick.pop();
  }
  EXPECT_FALSE(quick.has_message());
  EXPECT_FALSE(writer.has_room(0));
  EXPECT_EQ(writer.slowest().reader, 1);
  slow.pop();
  EXPECT_TRUE(writer.has_room(0));
}

TEST(HostQueue, HoldsMoreInlineMessagesWithMoreHeaders) {
  const PlacedWindows placed({{0, {1}}}, 2, through_host);
  constexpr Geometry kDeep{.channels = 1, .slots = 8, .slot_bytes = 256};
  HostQueue writer(placed.ends(0)[0].channels[0], kDeep, nullptr, HostQueue::kMostHeaders);
  HostQueue reader(placed.ends(1)[0].channels[0], kDeep, nullptr, HostQueue::kMostHeaders);
  // These cross the counters' wrap on headers that nothing has written yet.
  for (std::uint64_t message = 0; message < 32; ++message) {
    ASSERT_FALSE(reader.has_message()) << message;
    writer.push({}, 0);
    reader.pop();
  }
  for (std::uint64_t message = 0; message < 32; ++message) {
    EXPECT_EQ(writer.has_room(kInlineBytes + 1), message < 8);
    ASSERT_TRUE(writer.has_room(kInlineBytes));
    writer.push({message, 0}, 0);
  }
  EXPECT_FALSE(writer.has_room(0));
  for (std::uint64_t message = 0; message < 32; ++message, reader.pop())
    ASSERT_TRUE(reader.has_message() && reader.tag().first == message);
}

TEST(HostQueue, CarriesEveryMessageBetweenThreadsAcrossTheCountersWrap) {
  const PlacedWindows placed({{0, {1}}}, 2, through_host);
  const Endpoint writing = placed.ends(0)[0].channels[0];
  const Endpoint reading = placed.ends(1)[0].channels[0];
  ASSERT_GT(writing.position, -std::uint64_t{100});

  constexpr std::uint32_t kMessages = 5000;
  const std::jthread producer([&] {
    HostQueue writer(writing, kGeometry);
    for (std::uint32_t i = 0; i < kMessages; ++i) {
      while (!writer.has_room(1 + i % 100)) std::this_thread::yield();
      std::memset(writer.reserve(1 + i % 100), static_cast<int>(i), 1 + i % 100);
      writer.push({i, 0}, 0);
    }
  });
  HostQueue reader(reading, kGeometry);
  for (std::uint32_t i = 0; i < kMessages; ++i) {
    while (!reader.has_message()) std::this_thread::yield();
    EXPECT_EQ(reader.tag().first, i);
    EXPECT_EQ(reader.payload(1 + i % 100)[i % 100], static_cast<std::byte>(i));
    reader.pop();
  }
}

TEST(SpareBuffers, LetARankWriteWhereItLastRead) {
  const PlacedWindows placed({{0, {1}}, {1, {0}}}, 2, through_host);
  std::array spares{placed.spares(0), placed.spares(1)};
  HostQueue there(placed.ends(0)[0].channels[0], kGeometry, spares.data());
  HostQueue inbox(placed.ends(1)[0].channels[0], kGeometry, &spares[1]);
  HostQueue back(placed.ends(1)[1].channels[0], kGeometry, &spares[1]);
  const std::byte* written = there.reserve(100);
  there.push({}, 100);
  EXPECT_EQ(inbox.payload(100), written);
  inbox.pop();
  EXPECT_EQ(back.reserve(100), written);
}

TEST(SpareBuffers, NeverLetTwoMessagesShareABuffer) {
  const std::vector<Queue> specs{{0, {1}}, {1, {0}}, {1, {2}}, {2, {0}}, {2, {0, 1}}};
  const PlacedWindows placed(specs, 3, through_host);
  std::array spares{placed.spares(0), placed.spares(1), placed.spares(2)};
  struct End {
    HostQueue queue;
    std::size_t spec;
    bool writes;
    std::uint64_t done = 0;
  };
  std::vector<End> ends;
  for (int rank = 0; rank < 3; ++rank) {
    for (const QueueEnd& end : placed.ends(rank))
      ends.push_back({{end.channels[0], kGeometry, &spares[rank], HostQueue::kMostHeaders},
                      end.queue,
                      end.writes});
  }
  std::mt19937 random(1);
  for (int step = 0; step < 50'000; ++step) {
    End& end = ends[random() % ends.size()];
    const std::uint64_t serial = end.done * specs.size() + end.spec;
    // Long runs of inline messages come between the others.
    const std::vector<std::uint64_t> words(1 + serial % (end.done / 40 % 2 == 0 ? 13 : 4), serial);
    const auto bytes = static_cast<std::uint32_t>(std::span(words).size_bytes());
    if (!(end.writes ? end.queue.has_room(bytes) : end.queue.has_message())) continue;
    ++end.done;
    if (end.writes) {
      std::memcpy(end.queue.reserve(bytes), words.data(), bytes);
      end.queue.push({}, bytes);
    } else {
      ASSERT_EQ(std::memcmp(end.queue.payload(bytes), words.data(), bytes), 0) << serial;
      end.queue.pop();
    }
  }
  for (const End& end : ends) EXPECT_GT(end.done, 1000);
}

TEST(Doorbell, WakesASleeperThatWouldOtherwiseSleepForAnHour) {
  const Mapping window = Mapping::anonymous(kWindowHeaderBytes);
  const Doorbell doorbell(window.data());
  std::atomic<bool> rung{false};
  doorbell.arm();
  const std::jthread peer([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    rung = true;
    doorbell.ring();
  });
  doorbell.sleep(std::chrono::hours(1));
  EXPECT_TRUE(rung);
}

}  // namespace
}  // namespace riser::ccnuma
