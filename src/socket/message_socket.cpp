#include "socket/message_socket.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/standard_descriptors.hpp"
#include "base/timeouts.hpp"
#include "socket/message.hpp"

namespace riser {
namespace {

/// A message of the largest size, and what the layer above puts before it.
constexpr std::size_t kMaxFrameBytes = kMaxMessageBytes + 256;

bool means_hang_up(int error) { return error == EPIPE || error == ECONNRESET; }

/// Bytes with room for one descriptor, as sendmsg and recvmsg want them.
struct Transfer {
  iovec data;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{nullptr, 0, &data, 1, control, sizeof control, 0};

  void attach(int descriptor) {
    *CMSG_FIRSTHDR(&header) = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&header)), &descriptor, sizeof descriptor);
  }

  /// Empty if the kernel had to drop it.
  std::optional<Descriptor> attached() {
    const cmsghdr* rights = CMSG_FIRSTHDR(&header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS)
      return (header.msg_flags & MSG_CTRUNC) != 0 ? std::optional(Descriptor()) : std::nullopt;
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    return Descriptor(descriptor, "receive a descriptor");
  }
};

}  // namespace

std::uint64_t MessageSocket::post(std::string_view message, Descriptor descriptor) {
  const bool attaches = static_cast<bool>(descriptor);
  const std::string header =
      encode(Header{static_cast<std::uint32_t>(message.size()),
                    attaches ? Message::Attachment::descriptor : Message::Attachment::none});
  // Running out of memory must not leave half a message.
  send_queue_.reserve(send_queue_.size() + header.size() + message.size());
  if (attaches) outgoing_.push_back({queue_start_ + send_queue_.size(), std::move(descriptor)});
  send_queue_.append(header).append(message);
  return queue_start_ + send_queue_.size();
}

void MessageSocket::send() {
  const std::uint64_t posted = queue_start_ + send_queue_.size();
  while (is_open() && sent_ < posted && send_some()) continue;
  is_congested_ = sent_ < posted;
  if (is_congested_) return;
  send_queue_ = std::string();
  queue_start_ = posted;
}

bool MessageSocket::send_some() {
  const bool attaches = !outgoing_.empty() && outgoing_.front().position == sent_;
  const std::size_t next = attaches ? 1 : 0;
  const std::uint64_t stop =
      next < outgoing_.size() ? outgoing_[next].position : queue_start_ + send_queue_.size();
  Transfer transfer{{&send_queue_[sent_ - queue_start_], stop - sent_}};
  if (attaches) {
    transfer.attach(outgoing_.front().descriptor.get());
  } else {
    transfer.header.msg_controllen = 0;
  }
  const ssize_t moved = sendmsg(socket_.get(), &transfer.header, MSG_DONTWAIT | MSG_NOSIGNAL);
  const int error = moved < 0 ? errno : 0;
  // All of a user's descriptors on their way count against `ulimit -n`, until they are received.
  if (error == ETOOMANYREFS || error == ENOBUFS || error == ENOMEM) {
    if (!held_back_) held_back_.emplace(timeouts::kDescriptorInFlight);
    if (attaches && held_back_->passed()) give_up_descriptor();
    return !held_back_;
  }
  held_back_.reset();
  if (error == 0) {
    sent_ += moved;
    if (attaches) outgoing_.pop_front();
  } else if (error != EAGAIN && error != EINTR && !means_hang_up(error)) {
    // After a hang-up its last messages may be unread, so the closing is left to receive().
    end(State::silent);
  }
  return error == 0;
}

void MessageSocket::give_up_descriptor() {
  send_queue_.replace(sent_ - queue_start_ + offsetof(Header, attachment),
                      sizeof(Message::Attachment), encode(Message::Attachment::not_sent));
  outgoing_.pop_front();
  held_back_.reset();
}

void MessageSocket::receive() {
  received_.erase(0, std::exchange(taken_bytes_, 0));
  std::array<char, 16 << 10> chunk;
  reserve_standard_descriptors();
  while (is_open() && received_.size() <= 2 * kMaxFrameBytes) {
    Transfer transfer{{chunk.data(), chunk.size()}};
    const ssize_t moved = recvmsg(socket_.get(), &transfer.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (moved > 0) {
      if (auto descriptor = transfer.attached()) incoming_.push_back(std::move(*descriptor));
      received_.append(chunk.data(), moved);
    } else if (moved < 0 && (errno == EAGAIN || errno == EINTR)) {
      break;
    } else {
      end(moved == 0 || means_hang_up(errno) ? State::closed : State::silent);
    }
  }
}

std::optional<Message> MessageSocket::take() {
  const std::string_view rest = std::string_view(received_).substr(taken_bytes_);
  if (rest.size() < sizeof(Header)) return std::nullopt;
  const auto header = MessageReader(rest).take<Header>();
  if (header.bytes > kMaxFrameBytes) end(State::closed);
  if (header.bytes > kMaxFrameBytes || rest.size() - sizeof header < header.bytes)
    return std::nullopt;
  Message message{std::string(rest.substr(sizeof header, header.bytes)), header.attachment};
  taken_bytes_ += sizeof header + header.bytes;
  if (header.attachment != Message::Attachment::descriptor) return message;
  if (!incoming_.empty()) {
    message.descriptor = std::move(incoming_.front());
    incoming_.pop_front();
  }
  if (!message.descriptor) message.attachment = Message::Attachment::not_received;
  return message;
}

pollfd MessageSocket::watched() const {
  const bool awaits_room = !all_sent() && !is_held_back();
  return {is_open() ? socket_.get() : -1, static_cast<short>(POLLIN | (awaits_room ? POLLOUT : 0)),
          0};
}

void MessageSocket::end(State state) {
  if (is_open()) state_ = state;
}

}  // namespace riser
