#include "transports/net/tcp/send_queue.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace riser::tcp {
namespace {

constexpr std::size_t kMostPiecesAtOnce = 128;

/// Drops the first `spent` items once they are the greater part, so that each is moved few times.
template <class Item>
void compact(std::vector<Item>& items, std::size_t& spent) {
  if (spent * 2 < items.size()) return;
  items.erase(items.begin(), items.begin() + std::exchange(spent, 0));
}

}  // namespace

void SendQueue::copy(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  copies_.insert(copies_.end(), bytes.begin(), bytes.end());
  if (pieces_.empty() || pieces_.back().borrowed != nullptr) pieces_.push_back({nullptr, 0});
  pieces_.back().bytes += bytes.size();
}

void SendQueue::borrow(std::span<const std::byte> bytes) {
  if (!bytes.empty()) pieces_.push_back({bytes.data(), bytes.size()});
}

int SendQueue::send(const Socket& socket) {
  while (!empty()) {
    std::array<iovec, kMostPiecesAtOnce> parts;
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = std::min(parts.size(), pieces_.size() - sent_pieces_);
    const std::byte* next_copy = copies_.data() + sent_copies_;
    std::size_t offered = 0;
    for (std::size_t i = 0; i < message.msg_iovlen; ++i) {
      const auto [borrowed, bytes] = pieces_[sent_pieces_ + i];
      parts[i] = {const_cast<std::byte*>(borrowed != nullptr ? borrowed : next_copy), bytes};
      if (borrowed == nullptr) next_copy += bytes;
      offered += bytes;
    }
    const ssize_t sent = message.msg_iovlen == 1
                             ? ::send(socket.get(), parts[0].iov_base, offered, MSG_NOSIGNAL)
                             : sendmsg(socket.get(), &message, MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN || errno == EINTR ? 0 : errno;
    discard(sent);
    if (std::cmp_less(sent, offered)) break;
  }
  return 0;
}

void SendQueue::discard(std::size_t bytes) {
  while (bytes > 0) {
    Piece& piece = pieces_[sent_pieces_];
    const std::size_t taken = std::min(bytes, piece.bytes);
    if (piece.borrowed != nullptr) {
      piece.borrowed += taken;
    } else {
      sent_copies_ += taken;
    }
    piece.bytes -= taken;
    bytes -= taken;
    if (piece.bytes == 0) ++sent_pieces_;
  }
  compact(pieces_, sent_pieces_);
  compact(copies_, sent_copies_);
}

}  // namespace riser::tcp
