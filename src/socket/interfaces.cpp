// What this node's interfaces are good for. All is asked through sockets, since /sys may show
// another network namespace.
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/nccl_variables.hpp"
#include "base/standard_descriptors.hpp"
#include "socket/address.hpp"
#include "socket/socket.hpp"

namespace riser::tcp {
namespace {

constexpr const char* kNamesVariable = "NCCL_SOCKET_IFNAME";
constexpr const char* kFamilyVariable = "NCCL_SOCKET_FAMILY";
constexpr auto kFamilies = std::to_array<std::string_view>({"AF_INET", "AF_INET6"});
/// What container and virtual-machine managers call their own bridges and tunnels.
constexpr auto kGuestPrefixes = std::to_array<std::string_view>(
    {"docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr", "incusbr", "vmnet", "vboxnet",
     "flannel", "cali", "cilium", "kube-", "veth"});
/// Drivers that stand for an adapter below them.
constexpr auto kStackedDrivers =
    std::to_array<std::string_view>({"bonding", "team", "bridge", "802.1Q VLAN Support"});

/// One address of an interface that is up.
struct InterfaceAddress {
  std::string interface;
  unsigned flags;
  Address address;
  Address mask;

  [[nodiscard]] bool shares_subnet(const Address& other) const {
    for (std::size_t i = 0; i < other.ip.size(); ++i) {
      if (((address.ip[i] ^ other.ip[i]) & mask.ip[i]) != 0) return false;
    }
    return address.is_ipv4() == other.is_ipv4();
  }
};

std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* entry = nullptr;
  reserve_standard_descriptors();
  if (getifaddrs(&entry) != 0) fail_with_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(entry, freeifaddrs);
  std::vector<InterfaceAddress> found;
  for (; entry != nullptr; entry = entry->ifa_next) {
    const auto address = address_from(entry->ifa_addr);
    const auto mask = address_from(entry->ifa_netmask);
    if (address && mask && (entry->ifa_flags & IFF_UP) != 0 && !address->is_link_local_ipv6())
      found.push_back({entry->ifa_name, entry->ifa_flags, *address, *mask});
  }
  return found;
}

/// NCCL's form: a list of prefixes, after ^ to exclude them and then = for whole names. What
/// follows a colon is no part of a name.
bool list_allows(std::string_view list, std::string_view interface) {
  const bool excludes = list.starts_with('^');
  list.remove_prefix(excludes ? 1 : 0);
  const bool exact = list.starts_with('=');
  list.remove_prefix(exact ? 1 : 0);
  const std::vector<std::string> entries = split_list(list, ',');
  const bool named = entries.empty() || std::ranges::any_of(entries, [&](std::string_view entry) {
                       entry = entry.substr(0, entry.find(':'));
                       return exact ? interface == entry : interface.starts_with(entry);
                     });
  return named != excludes;
}

std::vector<InterfaceAddress> allowed_addresses() {
  const std::string list = read_nccl_text(kNamesVariable).value_or("");
  std::vector<InterfaceAddress> allowed = interface_addresses();
  std::erase_if(allowed,
                [&](const InterfaceAddress& one) { return !list_allows(list, one.interface); });
  return allowed;
}

/// An IPv6 address is listed before it is known to be unique, but cannot be bound until then.
bool is_tentative(const Address& address) {
  if (address.is_ipv4()) return false;
  SystemAddress own(address);
  const Socket socket = open_socket(AF_INET6);
  return !socket || (bind(socket.get(), own.get(), own.length) != 0 && errno == EADDRNOTAVAIL);
}

/// The best first.
enum class Tier : std::uint8_t { nearest, physical, other, guests, unplugged, loopback };

struct Score {
  Tier tier;
  std::int64_t megabits = 0;
};

/// Zeros where the driver does not say.
template <class Answer>
Answer ask_driver(const Socket& socket, const std::string& interface, std::uint32_t question) {
  Answer answer{};
  answer.cmd = question;
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&answer);
  return ioctl(socket.get(), SIOCETHTOOL, &request) == 0 ? answer : Answer{};
}

Score score_of(const InterfaceAddress& entry, std::string_view nearest_adapter) {
  const std::string& name = entry.interface;
  if (entry.address.is_loopback()) return {Tier::loopback};
  if ((entry.flags & IFF_RUNNING) == 0) return {Tier::unplugged};
  if (std::ranges::any_of(kGuestPrefixes, [&](auto prefix) { return name.starts_with(prefix); }))
    return {Tier::guests};
  const Socket socket = open_socket(entry.address.is_ipv4() ? AF_INET : AF_INET6);
  const auto driver = ask_driver<ethtool_drvinfo>(socket, name, ETHTOOL_GDRVINFO);
  const std::string_view bus = driver.bus_info;
  const bool is_nearest = !nearest_adapter.empty() && bus == nearest_adapter;
  const bool on_a_bus = bus.find_first_of(":-") != std::string_view::npos;
  if (!is_nearest && !on_a_bus &&
      std::ranges::count(kStackedDrivers, std::string_view(driver.driver)) == 0)
    return {Tier::other};
  const auto link = ask_driver<ethtool_cmd>(socket, name, ETHTOOL_GSET);
  // An unknown speed is -1.
  return {is_nearest ? Tier::nearest : Tier::physical,
          static_cast<std::int32_t>(ethtool_cmd_speed(&link))};
}

[[noreturn]] void refuse_settings() {
  std::vector<std::string> settings;
  for (const char* variable : {kNamesVariable, kFamilyVariable}) {
    if (const auto value = read_variable(variable))
      settings.push_back(formatted("{}={}", variable, *value));
  }
  std::vector<std::string> present;
  for (const InterfaceAddress& one : interface_addresses())
    present.push_back(formatted("{} ({})", one.interface, one.address.host()));
  if (settings.empty()) fail(ErrorCode::system, "no network interface is up and has an address");
  fail(ErrorCode::invalid_usage, "no network interface that is up matches {}; this node has {}",
       join(settings, " and "), present.empty() ? "none" : join(present, ", "));
}

}  // namespace

std::vector<RatedAddress> rated_addresses(std::string_view nearest_adapter) {
  const auto family = read_nccl_choice(kFamilyVariable, kFamilies);
  using SortKey = std::tuple<bool, bool, Tier, std::int64_t, bool>;
  std::multimap<SortKey, RatedAddress> ranked;
  std::set<std::string> adapters;
  std::set<std::pair<std::string, bool>> represented;
  for (const InterfaceAddress& one : allowed_addresses()) {
    const bool ipv4 = one.address.is_ipv4();
    if ((family && ipv4 != (*family == 0)) || is_tentative(one.address)) continue;
    const Score score = score_of(one, nearest_adapter);
    // A short list should cover many interfaces, and not one interface's many addresses.
    const bool spare = !represented.emplace(one.interface, ipv4).second;
    const bool local = score.tier == Tier::loopback;
    const bool is_rated = !spare && score.tier <= Tier::physical;
    if (is_rated) adapters.insert(one.interface);
    const std::int64_t megabits = score.megabits > 0 ? score.megabits : RatedAddress::kUnknown;
    ranked.emplace(
        SortKey(local, spare || score.tier >= Tier::guests, score.tier, -score.megabits, !ipv4),
        RatedAddress{one.address, is_rated ? megabits : 0});
  }
  if (ranked.empty()) refuse_settings();
  std::vector<RatedAddress> addresses;
  for (auto& [key, rated] : ranked) {
    if (adapters.size() < 2) rated.megabits = std::max<std::int64_t>(rated.megabits, 0);
    if (std::ranges::count(addresses, rated.address, &RatedAddress::address) == 0)
      addresses.push_back(rated);
  }
  return addresses;
}

std::vector<Address> local_addresses(std::string_view nearest_adapter) {
  std::vector<Address> addresses;
  for (const RatedAddress& rated : rated_addresses(nearest_adapter))
    addresses.push_back(rated.address);
  return addresses;
}

std::optional<Address> neighbour_of(const Address& other) {
  for (const InterfaceAddress& one : allowed_addresses()) {
    if (one.shares_subnet(other)) return one.address;
  }
  return std::nullopt;
}

bool interfaces_are_limited() {
  return read_variable(kNamesVariable) || read_variable(kFamilyVariable);
}

std::vector<Address> connect_order(std::span<const Address> offered) {
  if (offered.size() < 2) return {offered.begin(), offered.end()};
  const std::vector<InterfaceAddress> own = interface_addresses();
  std::vector<Address> order;
  std::vector<Address> routed;
  std::vector<Address> shared;
  for (const Address& address : offered) {
    const auto is_same = [&](const InterfaceAddress& one) { return one.address.ip == address.ip; };
    const auto is_near = [&](const InterfaceAddress& one) { return one.shares_subnet(address); };
    if (address.is_loopback() || std::ranges::any_of(own, is_same)) {
      shared.push_back(address);
    } else {
      (std::ranges::any_of(own, is_near) ? order : routed).push_back(address);
    }
  }
  order.insert(order.end(), routed.begin(), routed.end());
  order.insert(order.end(), shared.begin(), shared.end());
  return order;
}

}  // namespace riser::tcp
