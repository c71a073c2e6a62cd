#include "transports/net/tcp/tcp_wire.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.hpp"

namespace riser::tcp {
namespace {

using net::Area;
using net::Notice;

constexpr std::size_t kLongestControlMessage = 64 << 10;
/// Up to here a copy beside the header costs less than another piece for the kernel to gather.
constexpr std::size_t kLongestCopy = 1024;
/// So that a peer that never pauses cannot keep progress() from returning.
constexpr int kMostReadsAtOnce = 32;

template <class Plain>
std::span<const std::byte> bytes_of(const Plain& value) {
  return std::as_bytes(std::span(&value, 1));
}

std::uint64_t address_of(std::span<std::byte> memory) {
  return reinterpret_cast<std::uintptr_t>(memory.data());
}

bool fits(std::uint64_t offset, std::uint64_t bytes, std::uint64_t room) {
  return offset <= room && bytes <= room - offset;
}

[[noreturn]] void report(int error, const std::string& path) {
  if (error == ECONNRESET || error == EPIPE) {
    throw net::Closed(ErrorCode::remote,
                      formatted("the other end closed the TCP connection from {}", path));
  }
  fail(ErrorCode::remote, "the TCP connection from {} failed: {}", path, cause_of(error));
}

}  // namespace

TcpWire::TcpWire(Socket socket)
    : socket_(std::move(socket)),
      path_(formatted("{} to {}", own_address(socket_).host(), peer_address(socket_).host())) {}

Area TcpWire::send_from(std::span<std::byte> memory) {
  return {address_of(memory), memory.size(), 0};
}

Area TcpWire::receive_into(std::span<std::byte> memory) {
  areas_.push_back(memory);
  return {address_of(memory), memory.size(), kFirstArea + areas_.size() - 1};
}

void TcpWire::write(const Area& from, const Area& to, std::size_t offset, std::size_t bytes,
                    Notice notice) {
  if (!fits(offset, bytes, from.bytes)) {
    fail(ErrorCode::internal, "cannot send {} bytes at offset {} of an area of {} bytes", bytes,
         offset, from.bytes);
  }
  // A key that receive_into() never gave must not pass for another kind of frame.
  const auto key = static_cast<std::uint32_t>(
      to.key < kFirstArea ? UINT32_MAX : std::min<std::uint64_t>(to.key, UINT32_MAX));
  send_queue_.copy(bytes_of(Header{to.address + offset, bytes, notice, key}));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an area is a plain value.
  const std::span payload(reinterpret_cast<const std::byte*>(from.address + offset), bytes);
  if (bytes <= kLongestCopy) {
    send_queue_.copy(payload);
  } else {
    send_queue_.borrow(payload);
  }
}

void TcpWire::notify(Notice notice) {
  send_queue_.copy(bytes_of(Header{0, 0, notice, kNoticeAlone}));
}

void TcpWire::post(std::string_view control_message) {
  if (control_message.size() > kLongestControlMessage) {
    fail(ErrorCode::internal, "a control message of {} bytes is over the limit of {}",
         control_message.size(), kLongestControlMessage);
  }
  send_queue_.copy(bytes_of(Header{0, control_message.size(), 0, kControlMessage}));
  send_queue_.copy(std::as_bytes(std::span(control_message)));
}

void TcpWire::send() {
  if (send_error_ == 0) send_error_ = send_queue_.send(socket_);
}

void TcpWire::progress(std::vector<Notice>& arrived) {
  send();
  // After a failure, this is the last chance for what the peer had sent.
  for (int reads = 1; read_once(arrived); ++reads) {
    if (reads >= kMostReadsAtOnce && send_error_ == 0) break;
  }
  if (send_error_ != 0) report(send_error_, path_);
  keep_alive_.require(socket_);
}

bool TcpWire::read_once(std::vector<Notice>& arrived) {
  std::array<iovec, 2> parts{
      {{awaited_.data(), awaited_.size()}, {staging_.data() + staged_, staging_.size() - staged_}}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  const ssize_t count = awaited_.empty()
                            ? recv(socket_.get(), parts[1].iov_base, parts[1].iov_len, 0)
                            : recvmsg(socket_.get(), &message, 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  // The kernel gives a cause once, perhaps to a send, and then shows only the end of the stream.
  if (count <= 0) report(count < 0 ? errno : (send_error_ != 0 ? send_error_ : EPIPE), path_);

  const std::size_t landed = std::min<std::size_t>(count, awaited_.size());
  awaited_ = awaited_.subspan(landed);
  if (landed > 0 && awaited_.empty()) close_frame(arrived);
  staged_ += count - landed;
  unpack(arrived);
  return std::cmp_equal(count, parts[0].iov_len + parts[1].iov_len);
}

void TcpWire::unpack(std::vector<Notice>& arrived) {
  std::span<std::byte> rest(staging_.data(), staged_);
  while (rest.size() >= sizeof frame_) {
    std::memcpy(&frame_, rest.data(), sizeof frame_);
    rest = rest.subspan(sizeof frame_);
    const std::span<std::byte> home = open_frame(frame_);
    const std::size_t present = std::min(rest.size(), home.size());
    std::copy_n(rest.data(), present, home.data());
    rest = rest.subspan(present);
    awaited_ = home.subspan(present);
    if (awaited_.empty()) close_frame(arrived);
  }
  std::memmove(staging_.data(), rest.data(), rest.size());
  staged_ = rest.size();
}

std::span<std::byte> TcpWire::open_frame(const Header& header) {
  if (header.key == kNoticeAlone && header.bytes == 0) return {};
  if (header.key == kControlMessage && header.bytes <= kLongestControlMessage) {
    control_message_.resize(header.bytes);
    return std::as_writable_bytes(std::span(control_message_));
  }
  if (header.key < kFirstArea)
    fail(ErrorCode::remote, "the TCP connection from {} brought a malformed frame", path_);
  if (header.key - kFirstArea < areas_.size()) {
    const std::span<std::byte> area = areas_[header.key - kFirstArea];
    const std::uint64_t offset = header.address - address_of(area);
    if (fits(offset, header.bytes, area.size())) return area.subspan(offset, header.bytes);
  }
  fail(ErrorCode::remote,
       "the TCP connection from {} brought a write of {} bytes outside the memory meant for it",
       path_, header.bytes);
}

void TcpWire::close_frame(std::vector<Notice>& arrived) {
  if (frame_.key == kControlMessage) {
    control_messages_.push_back(std::exchange(control_message_, {}));
  } else {
    arrived.push_back(frame_.notice);
  }
}

std::optional<std::string> TcpWire::take_control_message() {
  if (control_messages_.empty()) return std::nullopt;
  std::string control_message = std::move(control_messages_.front());
  control_messages_.pop_front();
  return control_message;
}

bool TcpWire::flushed() const { return send_queue_.empty(); }

bool TcpWire::transmitted() const { return flushed() && is_transmitted(socket_); }

bool TcpWire::delivered() const { return flushed() && is_delivered(socket_); }

pollfd TcpWire::prepare_sleep() {
  return {socket_.get(), static_cast<short>(flushed() ? POLLIN : POLLIN | POLLOUT), 0};
}

std::string TcpWire::path() const { return path_; }

}  // namespace riser::tcp
