#include "socket/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <climits>
#include <functional>
#include <memory>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "socket/socket.hpp"

namespace riser::tcp {
namespace {

struct HostAndPort {
  std::string host;
  std::uint16_t port = 0;
};

std::optional<HostAndPort> split(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  HostAndPort parts{std::string(text.substr(0, colon))};
  const char* end = text.data() + text.size();
  const auto [stop, status] = std::from_chars(text.data() + colon + 1, end, parts.port);
  if (status != std::errc{} || stop != end || parts.port == 0) return std::nullopt;
  const bool bracketed = parts.host.starts_with('[') && parts.host.ends_with(']');
  if (bracketed) parts.host = parts.host.substr(1, parts.host.size() - 2);
  if (parts.host.empty() || parts.host.find_first_of(bracketed ? "[]" : "[]:") != std::string::npos)
    return std::nullopt;
  return parts;
}

}  // namespace

bool Address::is_ipv4() const {
  constexpr std::array<std::uint8_t, 12> kMapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kMapped.begin(), kMapped.end(), ip.begin());
}

bool Address::is_loopback() const {
  return is_ipv4() ? ip[12] == 127 : std::ranges::equal(ip, in6addr_loopback.s6_addr);
}

bool Address::is_unspecified() const {
  return std::all_of(ip.begin() + (is_ipv4() ? 12 : 0), ip.end(), std::logical_not());
}

bool Address::is_link_local_ipv6() const { return ip[0] == 0xfe && (ip[1] & 0xc0) == 0x80; }

std::string Address::host() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &ip[is_ipv4() ? 12 : 0], buffer.data(),
                   buffer.size());
}

std::string Address::text() const {
  return is_ipv4() ? formatted("{}:{}", host(), port) : formatted("[{}]:{}", host(), port);
}

std::vector<Address> resolve(std::string_view text, std::string_view variable) {
  const auto parts = split(text);
  if (!parts) {
    fail(ErrorCode::invalid_usage,
         "{} is \"{}\", but it must be a host and a port from 1 to 65535, as in node0:29501, "
         "192.0.2.1:29501 or [2001:db8::1]:29501",
         variable, text);
  }
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  reserve_standard_descriptors();
  if (const int status = getaddrinfo(parts->host.c_str(), nullptr, &wanted, &found); status != 0) {
    const std::string cause = status == EAI_SYSTEM ? cause_of(errno) : gai_strerror(status);
    fail(ErrorCode::invalid_usage, "{} is \"{}\", but \"{}\" has no address: {}", variable, text,
         parts->host, cause);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (; found != nullptr; found = found->ai_next) {
    auto address = address_from(found->ai_addr);
    if (!address || address->is_link_local_ipv6()) continue;
    address->port = parts->port;
    if (std::ranges::count(addresses, *address) == 0) addresses.push_back(*address);
  }
  if (addresses.empty()) {
    fail(ErrorCode::invalid_usage,
         "{} is \"{}\", which is a link-local IPv6 address; Riser needs a global or unique local "
         "one",
         variable, text);
  }
  return addresses;
}

bool names_this_node(std::string_view text) {
  const auto first_label = [](const std::string& name) { return name.substr(0, name.find('.')); };
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  const std::string own = first_label(name.data());
  const auto parts = split(text);
  // A node that was never given a name calls itself localhost.
  return parts && own != "localhost" &&
         strcasecmp(first_label(parts->host).c_str(), own.c_str()) == 0;
}

}  // namespace riser::tcp
