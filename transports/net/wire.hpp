// What `tcp` and `verbs` have in common: ordered writes into a peer's memory, each with a notice.
#pragma once

#include <poll.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "riser/error.hpp"

namespace riser::net {

/// What the receiver is told once the bytes before it have landed. Wires give it no meaning.
using Notice = std::uint32_t;

/// Memory that a wire may read or write. It is a plain value, which a peer can be sent.
struct Area {
  std::uint64_t address;
  std::uint64_t bytes;
  std::uint64_t key;
};

/// The peer has closed the connection, or its process has ended.
class Closed : public Error {
 public:
  using Error::Error;
};

/// One end of a reliable connection between two ranks. One thread uses it at a time, and nothing
/// blocks. Once it has thrown an Error from progress(), it is of no further use.
class Wire {
 public:
  Wire() = default;
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  virtual ~Wire() = default;

  /// Both throw if the memory cannot be used, and leave the wire usable. It outlives the wire.
  virtual Area send_from(std::span<std::byte> memory) = 0;
  virtual Area receive_into(std::span<std::byte> memory) = 0;

  /// Queues a copy from this end's area to the same offset in the peer's, and then the notice. The
  /// bytes must stay as they are until flushed(), or until the peer shows that they have landed.
  virtual void write(const Area& from, const Area& to, std::size_t offset, std::size_t bytes,
                     Notice notice) = 0;
  /// Queues a notice alone. Any number of both may be queued, and all arrive in order.
  virtual void notify(Notice notice) = 0;

  /// Starts on what is queued, as far as it can. A failure shows at the next progress().
  virtual void send() = 0;
  /// Sends, and appends the notices that have arrived, even if it then throws. It throws Closed, or
  /// another Error within 8 s of the path's failing, provided that it is called twice a second. A
  /// peer that is frozen or does not call it is no failure.
  virtual void progress(std::vector<Notice>& arrived) = 0;
  /// Whether everything queued has left this process.
  [[nodiscard]] virtual bool flushed() const = 0;

  /// What to sleep on. Call progress() once more between this and sleeping.
  [[nodiscard]] virtual pollfd prepare_sleep() = 0;
};

}  // namespace riser::net
