#include "socket/socket.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "base/timeouts.hpp"

namespace riser::tcp {
namespace {

constexpr std::int64_t kLookEveryMs = 200;
/// The kernel gives up by itself after 9 s. It counts only the answers to its own probes, and so
/// would be quicker than a KeepAlive to mistake packet loss for a cut.
constexpr int kProbes = 8;
/// TCP_RTO_MAX_MS, from Linux 6.15. A lower limit has its own risk: the kernel drops a peer that
/// has shrunk its window to nothing after twice this time without an answer.
constexpr int kRetryLimitOption = 44;
constexpr int kRetryLimitMs = 2000;
constexpr std::size_t kIpv4At = 12;

void set_option(const Socket& socket, int level, int option, int value) {
  if (setsockopt(socket.get(), level, option, &value, sizeof value) != 0)
    fail_with_errno("set up a TCP socket");
}

/// With bytes in flight both ways nobody sends probes, so after a short outage it is a
/// retransmission that must come before the KeepAlive gives up. Kernels may lack either option.
void keep_retries_frequent(const Socket& socket) {
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS, &on, sizeof on);
  setsockopt(socket.get(), IPPROTO_TCP, kRetryLimitOption, &kRetryLimitMs, sizeof kRetryLimitMs);
}

Address address_by(int (*ask)(int, sockaddr*, socklen_t*), const Socket& socket) {
  SystemAddress answer;
  if (ask(socket.get(), answer.get(), &answer.length) != 0) return {};
  return address_from(answer.get()).value_or(Address{});
}

/// Where the kernel cannot say, waiting would not help.
bool counts_none(const Socket& socket, unsigned long request) {
  int bytes = 0;
  return ioctl(socket.get(), request, &bytes) != 0 || bytes == 0;
}

/// The coarse clock is a word in memory, and so cheap enough for a loop that spins.
std::int64_t coarse_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

Socket open_socket(int family) {
  reserve_standard_descriptors();
  const int result = ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (result < 0 && errno == EAFNOSUPPORT) return {};
  Socket socket({result, "make a TCP socket"});
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, kProbes);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  keep_retries_frequent(socket);
  // Neither a past job nor a client that drew the same number may keep a listener from its port.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return socket;
}

SystemAddress::SystemAddress(const Address& address) {
  const auto keep = [&](const auto& filled) {
    std::memcpy(&storage, &filled, sizeof filled);
    length = sizeof filled;
  };
  if (address.is_ipv4()) {
    sockaddr_in four{};
    four.sin_family = AF_INET;
    four.sin_port = htons(address.port);
    std::memcpy(&four.sin_addr, &address.ip[kIpv4At], sizeof four.sin_addr);
    keep(four);
  } else {
    sockaddr_in6 six{};
    six.sin6_family = AF_INET6;
    six.sin6_port = htons(address.port);
    std::memcpy(&six.sin6_addr, address.ip.data(), sizeof six.sin6_addr);
    keep(six);
  }
}

std::optional<Address> address_from(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  sa_family_t family = AF_UNSPEC;
  std::memcpy(&family, address, sizeof family);
  Address result{};
  if (family == AF_INET) {
    sockaddr_in four{};
    std::memcpy(&four, address, sizeof four);
    result.ip[kIpv4At - 2] = result.ip[kIpv4At - 1] = 0xff;
    std::memcpy(&result.ip[kIpv4At], &four.sin_addr, sizeof four.sin_addr);
    result.port = ntohs(four.sin_port);
  } else if (family == AF_INET6) {
    sockaddr_in6 six{};
    std::memcpy(&six, address, sizeof six);
    std::memcpy(result.ip.data(), &six.sin6_addr, sizeof six.sin6_addr);
    result.port = ntohs(six.sin6_port);
  } else {
    return std::nullopt;
  }
  return result;
}

Address own_address(const Socket& socket) { return address_by(getsockname, socket); }

Address peer_address(const Socket& socket) { return address_by(getpeername, socket); }

bool is_transmitted(const Socket& socket) { return counts_none(socket, SIOCOUTQNSD); }

bool is_delivered(const Socket& socket) { return counts_none(socket, SIOCOUTQ); }

void KeepAlive::require(const Socket& socket) {
  const std::int64_t now = coarse_ms();
  if (now - asked_ms_ < kLookEveryMs) return;
  // A long gap counts for little, since this whole node may have been paused.
  const std::int64_t waited = std::min<std::int64_t>(now - asked_ms_, 1000);
  asked_ms_ = now;
  tcp_info info{};
  socklen_t length = sizeof info;
  // Sandboxes may count nothing, which leaves the matter to their own keep-alive.
  if (getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length) != 0 ||
      info.tcpi_segs_in == 0)
    return;
  const bool received = std::exchange(segments_, info.tcpi_segs_in) != info.tcpi_segs_in;
  silent_ms_ = received ? 0 : silent_ms_ + waited;
  if (static_cast<double>(silent_ms_) >= 1000 * timeouts::kSilence) {
    fail(ErrorCode::remote, "nothing has come from {} for 7 s: that node or the link is down",
         peer_address(socket).host());
  }
}

}  // namespace riser::tcp
