#include "bootstrap/job_id.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "base/conf_files.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/posix.hpp"
#include "bootstrap/rank_directory.hpp"
#include "bootstrap/root.hpp"
#include "socket/siphash.hpp"

namespace riser {
namespace {

constexpr std::uint32_t kMagic = 0x3469'7372;  // "rsi4"
constexpr std::size_t kIpv6Bytes = 16;
constexpr std::size_t kIpv4Bytes = 4;
constexpr const char* kAddressVariable = "NCCL_COMM_ID";

struct Encoded {
  std::uint32_t magic;
  std::uint32_t checksum;  ///< Of all, with zero in its own place.
  std::uint64_t node;
  JobId::Token name;
  JobId::Token secret;
  std::uint64_t root;
  std::uint32_t creator;  ///< Or the serial, where the node is 0.
  std::uint16_t port;
  /// From the lowest bit, one for each address, which is set for IPv6. A set bit ends the list.
  std::uint16_t families;
  std::array<std::uint8_t, 64> addresses;
};

static_assert(sizeof(Encoded) == JobId::kEncodedBytes && WithoutPadding<Encoded>);

/// A serial is a process's mark, and below it a count.
struct Serials {
  static constexpr std::uint32_t kCountMask = 0xff;

  std::uint32_t mark = (static_cast<std::uint32_t>(random_number()) | 1U << 31) & ~kCountMask;
  std::atomic<std::uint32_t> count{0};
};

/// Equal on every node, whatever library a build has.
std::uint64_t hash_of(std::string_view text) {
  return tcp::siphash({}, std::as_bytes(std::span(text)));
}

std::uint32_t checksum_of(Encoded encoded) {
  encoded.checksum = 0;
  return static_cast<std::uint32_t>(
      hash_of({reinterpret_cast<const char*>(&encoded), sizeof encoded}));
}

/// None, with the reason in the log, where only ranks of this node can join.
std::vector<tcp::Address> offered_addresses() try {
  return addresses_to_offer();
} catch (const Error& error) {
  log(LogLevel::info, "only ranks on this node can use the unique id: {}", error.what());
  return {};
}

/// For an id that says where rank 0 listens. Its clients on this node must find its socket however
/// they spell the host, and those of a job with that port on another node must not.
std::uint64_t root_at(const JobId& id) {
  std::vector<tcp::Address> own;
  try {
    own = tcp::local_addresses();
  } catch (const Error&) {
    own.clear();
  }
  std::string hosts;
  for (const tcp::Address& address : id.addresses) hosts += " " + address.host();
  if (std::ranges::any_of(id.addresses, &tcp::Address::is_loopback) ||
      std::ranges::find_first_of(id.addresses, own) != id.addresses.end()) {
    hosts.clear();
  }
  return hash_of(formatted("{} {}{}", geteuid(), id.port, hosts));
}

}  // namespace

std::uint64_t this_node() {
  std::string boot = boot_id();
  struct stat network{};
  if (boot.empty() || stat("/proc/thread-self/ns/net", &network) != 0) {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    boot = host.data();
  }
  return hash_of(formatted("{} {}", boot, network.st_ino)) | 1;
}

JobId::Token random_token() {
  JobId::Token token{};
  fill_random(std::as_writable_bytes(std::span(token)));
  return token;
}

std::string spell(const JobId::Token& token) {
  return formatted("{:016x}{:016x}", token[0], token[1]);
}

JobId JobId::issue() {
  ConfFiles::get().require_valid();  // A lost line may say where not to listen.
  if (const auto address = read_variable(kAddressVariable)) {
    try {
      return at(*address, kAddressVariable);
    } catch (const Error& error) {
      log(LogLevel::warn, "{}; so it is ignored", error.what());
    }
  }
  return create_open();
}

JobId JobId::create_open() {
  JobId id = without_creator();
  id.addresses = offered_addresses();
  return BootstrapRoot::adopt(std::move(id));
}

JobId JobId::create() { return BootstrapRoot::adopt(without_creator()); }

JobId JobId::without_creator() {
  const Token name = random_token();
  return {this_node(), name, name[0], random_token()};
}

JobId JobId::derive(std::string_view key) {
  const Token token{hash_of(formatted("{} {}", geteuid(), key)), geteuid()};
  return {this_node(), token, token[0], tcp::public_secret(token[0])};
}

JobId JobId::at(std::string_view address, std::string_view variable) {
  const std::vector<tcp::Address> resolved = tcp::resolve(address, variable);
  const std::uint16_t port = resolved.at(0).port;
  const Token token{hash_of(kAddressVariable), port};
  JobId id{0, token, 0, tcp::public_secret(token[0] + port), 0, port, with_port(resolved, 0)};
  const bool local = std::ranges::all_of(resolved, &tcp::Address::is_loopback);
  // Many nodes give their own name a loopback address, while their peers know it by another.
  if (resolved[0].is_unspecified() || (local && tcp::names_this_node(address))) {
    id.addresses = offered_addresses();
  } else if (!local) {
    std::erase_if(id.addresses, [](const tcp::Address& one) { return one.is_loopback(); });
  }
  id.root = root_at(id);
  auto& serials = process_wide<Serials>();
  id.serial = serials.mark | (serials.count++ & Serials::kCountMask);
  return id;
}

bool JobId::is_foreign() const {
  return serial != 0 && (serial & ~Serials::kCountMask) != process_wide<Serials>().mark;
}

JobId JobId::child(std::string_view key) const {
  // Keyed, so that no other user can take its Unix name first.
  const std::string text = formatted("{} {}", spell(name), key);
  const Token token{tcp::siphash(secret, std::as_bytes(std::span(text))), name[1]};
  return {this_node(), token, token[0], secret};
}

JobId JobId::decode(std::span<const std::byte, kEncodedBytes> bytes) {
  Encoded encoded{};
  std::memcpy(&encoded, bytes.data(), sizeof encoded);
  bool valid = encoded.magic == kMagic && encoded.checksum == checksum_of(encoded);
  JobId id{encoded.node, encoded.name, encoded.root, encoded.secret, encoded.creator, encoded.port};
  std::span<const std::uint8_t> rest = encoded.addresses;
  for (unsigned families = encoded.families; valid && families > 1; families >>= 1) {
    const std::size_t length = families % 2 == 1 ? kIpv6Bytes : kIpv4Bytes;
    valid = length <= rest.size();
    if (!valid) break;
    tcp::Address address{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 0};
    std::ranges::copy(rest.first(length), address.ip.end() - length);
    id.addresses.push_back(address);
    rest = rest.subspan(length);
  }
  if (!valid) {
    fail(ErrorCode::invalid_argument,
         "the unique id (commId) is damaged, or was not made by this version of Riser");
  }
  if (id.node == 0) {
    id.serial = std::exchange(id.creator, 0);
    id.root = root_at(id);
  }
  return id;
}

void JobId::encode(std::span<std::byte, kEncodedBytes> bytes) const {
  Encoded encoded{kMagic, 0, node, name, secret, root, node == 0 ? serial : creator, port, 0, {}};
  std::span<std::uint8_t> rest = encoded.addresses;
  std::size_t count = 0;
  for (const tcp::Address& address : addresses) {
    const std::size_t length = address.is_ipv4() ? kIpv4Bytes : kIpv6Bytes;
    if (length > rest.size() || count == Contact::kMaxAddresses) continue;
    std::ranges::copy(std::span(address.ip).last(length), rest.begin());
    rest = rest.subspan(length);
    encoded.families |= (address.is_ipv4() ? 0 : 1) << count++;
  }
  encoded.families |= 1 << count;
  encoded.checksum = checksum_of(encoded);
  std::memcpy(bytes.data(), &encoded, sizeof encoded);
}

}  // namespace riser
