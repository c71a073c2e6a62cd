#include "socket/message_socket.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "riser/error.hpp"

namespace riser {
namespace {

bool means_hang_up(int error) { return error == EPIPE || error == ECONNRESET; }

}  // namespace

void append_framed(std::string& stream, std::string_view message) {
  const std::uint64_t length = message.size();
  stream.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
}

void MessageSocket::send() {
  while (is_open() && sent_bytes_ < send_queue_.size()) {
    const ssize_t moved = ::send(socket_.get(), send_queue_.data() + sent_bytes_,
                                 send_queue_.size() - sent_bytes_, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (moved >= 0) {
      sent_bytes_ += moved;
    } else if (errno == EAGAIN || errno == EINTR) {
      return;
    } else if (means_hang_up(errno)) {
      break;  // Its last messages may be unread, so the closing is left to receive().
    } else {
      end(State::silent);
    }
  }
  send_queue_ = std::string();
  sent_bytes_ = 0;
}

void MessageSocket::receive() {
  received_.erase(0, std::exchange(taken_bytes_, 0));
  std::array<char, 16 << 10> chunk;
  while (is_open() && received_.size() <= 2 * kMaxMessageBytes) {
    const ssize_t moved = recv(socket_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (moved > 0) {
      received_.append(chunk.data(), moved);
    } else if (moved < 0 && (errno == EAGAIN || errno == EINTR)) {
      break;
    } else {
      end(moved == 0 || means_hang_up(errno) ? State::closed : State::silent);
    }
  }
  try {
    keep_alive_.require(socket_);
  } catch (const Error&) {
    end(State::silent);
  }
}

std::optional<std::string> MessageSocket::take() {
  const std::string_view rest = std::string_view(received_).substr(taken_bytes_);
  std::uint64_t length = 0;
  if (rest.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, rest.data(), sizeof length);
  if (length > kMaxMessageBytes) end(State::closed);
  if (length > kMaxMessageBytes || rest.size() - sizeof length < length) return std::nullopt;
  taken_bytes_ += sizeof length + length;
  return std::string(rest.substr(sizeof length, length));
}

pollfd MessageSocket::watched() const {
  return {is_open() ? socket_.get() : -1, static_cast<short>(POLLIN | (all_sent() ? 0 : POLLOUT)),
          0};
}

void MessageSocket::end(State state) {
  if (is_open()) state_ = state;
}

}  // namespace riser
