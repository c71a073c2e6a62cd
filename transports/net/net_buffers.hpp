// The proxy's side of a network buffer. Credits travel from end to end, so a message always has a
// slot to land in, and none can hold up another queue's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "transports/ccnuma/net_buffer_format.hpp"

namespace riser::net {

/// Readies zeroed memory for either end.
void format_net_buffer(std::span<std::byte> memory, const ccnuma::Geometry& geometry);

/// A part of a network buffer, which is copied to the same place in the other.
struct BufferChunk {
  std::size_t offset;
  std::size_t bytes;
};

/// The network buffer that this rank writes.
///
/// Sending straight from the caller's input would save a copy, but measured no faster on Zen 5: the
/// kernel's own copy slows by as much as is saved.
class SendBuffer {
 public:
  SendBuffer(std::span<std::byte> memory, const ccnuma::Geometry& geometry);

  [[nodiscard]] bool has_message() const;
  /// The channel's next message, if it has been written.
  std::optional<BufferChunk> take(std::uint32_t channel);
  /// Frees slots that the reader has finished with. Fails if fewer have been sent.
  void credit(std::uint32_t channel, std::uint32_t messages);
  /// Tells the writer that every message taken so far has left the process.
  void mark_flushed();
  /// Frees every slot, so that a writer whose reader is gone shows itself and does not wait.
  void credit_all();

 private:
  struct Channel {
    ccnuma::NetBufferChannel at;
    std::uint64_t taken = ccnuma::kFirstMessage;
    std::uint64_t credited = ccnuma::kFirstMessage;
  };

  [[nodiscard]] std::byte* written_slot(const Channel& channel) const;

  std::byte* memory_;
  ccnuma::Geometry geometry_;
  std::vector<Channel> channels_;
};

/// The network buffer that this rank reads.
class ReceiveBuffer {
 public:
  ReceiveBuffer(std::span<std::byte> memory, const ccnuma::Geometry& geometry);

  /// Shows the reader the channel's next message, which has landed. Fails if it had no credit.
  void deliver(std::uint32_t channel);
  /// How many messages the reader has finished with since the last time, or 0 if under `least`.
  std::uint32_t take_credits(std::uint32_t channel, std::uint32_t least);
  /// Ends each channel with kHungUp as soon as it has room, and says whether it has just ended any.
  bool hang_up();

 private:
  struct Channel {
    ccnuma::NetBufferChannel at;
    std::uint64_t delivered = ccnuma::kFirstMessage;
    std::uint64_t credited = ccnuma::kFirstMessage;
    bool ended = false;
  };

  void raise_flag(Channel& channel) const;

  ccnuma::Geometry geometry_;
  std::vector<Channel> channels_;
};

}  // namespace riser::net
