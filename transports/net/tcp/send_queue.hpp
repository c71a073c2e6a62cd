#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "socket/socket.hpp"

namespace riser::tcp {

/// Bytes that wait for a socket, in order. It keeps its memory, so steady use allocates nothing.
class SendQueue {
 public:
  void copy(std::span<const std::byte> bytes);
  /// The bytes must stay as they are until they have been sent.
  void borrow(std::span<const std::byte> bytes);

  /// Gives the socket all that it will take. Returns 0, or the errno of a failure.
  int send(const Socket& socket);

  [[nodiscard]] bool empty() const { return pieces_.empty(); }

 private:
  struct Piece {
    const std::byte* borrowed;  ///< Or null, for the next bytes of copies_.
    std::size_t bytes;
  };

  void discard(std::size_t bytes);

  std::vector<Piece> pieces_;
  std::size_t sent_pieces_ = 0;
  std::vector<std::byte> copies_;
  std::size_t sent_copies_ = 0;
};

}  // namespace riser::tcp
