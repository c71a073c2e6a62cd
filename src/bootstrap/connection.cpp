#include "bootstrap/connection.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <thread>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "base/timeout.hpp"

namespace riser {
namespace {

constexpr int kSendFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
constexpr double kInFlightSeconds = 20;

/// One byte of data with room for one descriptor.
struct DescriptorMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{nullptr, 0, &data, 1, control, sizeof control, 0};
};

/// For TCP, that includes a node that has stopped answering.
bool means_peer_is_gone(int error) {
  return error == EPIPE || error == ECONNRESET || error == ETIMEDOUT || error == EHOSTUNREACH ||
         error == ENETUNREACH;
}

}  // namespace

Descriptor duplicate(const Descriptor& descriptor) {
  reserve_standard_descriptors();
  return {fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"};
}

tcp::Socket connect_tcp(std::span<const tcp::Address> addresses, const tcp::ServiceId& service,
                        const tcp::Secret& secret, std::uint64_t client,
                        const AbortCheck& abort_check) {
  tcp::AsyncConnect connecting(addresses, service, secret, client);
  connecting.wait_for_unresponsive();
  for (;; abort_check()) {
    if (tcp::Socket socket = connecting.poll()) return socket;
    std::vector<pollfd> watched;
    connecting.watch(watched);
    poll(watched.data(), watched.size(), tcp::AsyncConnect::kPollMilliseconds);
  }
}

template <class Attempt>
std::size_t Connection::transfer(short event, Attempt attempt) const {
  for (;;) {
    const ssize_t moved = attempt();
    if (moved > 0) return static_cast<std::size_t>(moved);
    if (moved == 0 || means_peer_is_gone(errno))
      throw HungUp(ErrorCode::remote, formatted("{} closed its connection", peer_));
    if (errno != EAGAIN && errno != EINTR) fail_with_errno(formatted("talk to {}", peer_));
    pollfd wanted{socket_.get(), event, 0};
    if (poll(&wanted, 1, kPollMilliseconds) <= 0) abort_check_();
  }
}

bool Connection::is_readable() const {
  pollfd wanted{socket_.get(), POLLIN, 0};
  return poll(&wanted, 1, 0) > 0;
}

void Connection::send_raw(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    bytes = bytes.subspan(transfer(
        POLLOUT, [&] { return ::send(socket_.get(), bytes.data(), bytes.size(), kSendFlags); }));
  }
}

void Connection::receive_raw(std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    bytes = bytes.subspan(transfer(
        POLLIN, [&] { return recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT); }));
  }
}

void Connection::send(std::string_view message) const {
  send_all(std::array{std::string(message)});
}

void Connection::send_all(std::span<const std::string> messages) const {
  std::string stream;
  for (const std::string& message : messages) append_framed(stream, message);
  send_raw(std::as_bytes(std::span(stream)));
}

std::string Connection::receive() const {
  std::uint64_t length = 0;
  receive_raw(std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxMessageBytes) {
    fail(ErrorCode::remote, "{} sent a message of {} bytes, above the limit of {}", peer_, length,
         kMaxMessageBytes);
  }
  std::string message(length, '\0');
  receive_raw(std::as_writable_bytes(std::span(message)));
  return message;
}

void Connection::send_descriptor(const Descriptor& descriptor) const {
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  const int fd = descriptor.get();
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  // All of a user's descriptors on their way count against `ulimit -n`, until they are received.
  Timeout timeout(kInFlightSeconds);
  transfer(POLLOUT, [&] {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      const ssize_t sent = sendmsg(socket_.get(), &message.header, kSendFlags);
      if (sent >= 0 || errno != ETOOMANYREFS) return sent;
      abort_check_();
      if (timeout.passed()) {
        fail(ErrorCode::system,
             "cannot pass shared memory to {}: this user has more descriptors waiting in sockets "
             "than `ulimit -n` allows",
             peer_);
      }
    }
  });
}

Descriptor Connection::receive_descriptor() const {
  DescriptorMessage message;
  transfer(POLLIN, [&] {
    reserve_standard_descriptors();
    return recvmsg(socket_.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  });
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
    fail(ErrorCode::system, "cannot receive shared memory from {}: too many open files", peer_);
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  return {fd, "receive a descriptor"};
}

}  // namespace riser
