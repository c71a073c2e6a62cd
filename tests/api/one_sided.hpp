// What the tests of one-sided calls share with the mutation tests.
#pragma once

#include <random>

#include "tests/support/ranks.hpp"

namespace riser::test {

/// A buffer that is registered as a window.
struct PutTarget : Buffer {
  PutTarget(const TestRank& self, std::size_t bytes) : Buffer(self, Bytes(bytes)) {
    EXPECT_NCCL(ncclCommWindowRegister(self.comm, data(), bytes, &window, NCCL_WIN_COLL_SYMMETRIC));
  }

  ncclWindow_t window = nullptr;
};

inline Bytes put_message(std::size_t bytes, int seed) {
  std::minstd_rand random(seed + 1);
  Bytes message(bytes);
  for (std::byte& byte : message) byte = static_cast<std::byte>(random());
  return message;
}

inline ncclResult_t put_bytes(const TestRank& self, const Buffer& source, std::size_t bytes,
                              int peer, const PutTarget& target, std::size_t offset = 0) {
  return ncclPutSignal(source.data(), bytes, ncclUint8, peer, target.window, offset, 0, 0, 0,
                       self.comm, self.stream);
}

inline ncclResult_t await_signals(const TestRank& self, int peer, int count = 1) {
  ncclWaitSignalDesc_t wait{count, peer, 0, 0};
  return ncclWaitSignal(1, &wait, self.comm, self.stream);
}

/// In one group, each rank puts a message to the next in many pieces.
inline void check_puts_in_a_ring(const TestRank& self, std::size_t piece_bytes, int pieces) {
  const std::size_t bytes = piece_bytes * pieces;
  const int next = (self.rank + 1) % self.size;
  const int previous = (self.rank + self.size - 1) % self.size;
  const PutTarget target(self, bytes);
  const Buffer source(self, put_message(bytes, self.rank), 1);
  EXPECT_NCCL(ncclGroupStart());
  for (std::size_t at = 0; at < bytes; at += piece_bytes) {
    EXPECT_NCCL(ncclPutSignal(source.data() + at, piece_bytes, ncclUint8, next, target.window, at,
                              0, 0, 0, self.comm, self.stream));
  }
  EXPECT_NCCL(await_signals(self, previous, pieces));
  EXPECT_NCCL(ncclGroupEnd());
  EXPECT_NCCL(self.finish());
  EXPECT_TRUE(same_bytes(target.read(), put_message(bytes, previous)));
}

}  // namespace riser::test
