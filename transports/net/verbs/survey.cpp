#include "transports/net/verbs/survey.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/standard_descriptors.hpp"

namespace riser::verbs {
namespace {

namespace fs = std::filesystem;
using Bytes16 = std::array<std::uint8_t, 16>;
using Prefixes = std::map<Bytes16, std::uint8_t>;

/// An address handle has one byte for the index.
constexpr int kMostGids = 256;

/// Empty if it cannot be read, as happens to holes in a table and in some containers.
std::string read_attribute(const fs::path& file) {
  try {
    return read_file(file, 4096);
  } catch (const Error&) {
    return {};
  }
}

/// `filler` goes before the two bytes of ones that lead an IPv4 address.
Bytes16 bytes_of(const sockaddr* address, int family, std::uint8_t filler) {
  Bytes16 bytes{};
  if (family == AF_INET6) {
    std::memcpy(bytes.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, 16);
  } else {
    bytes.fill(filler);
    bytes[10] = bytes[11] = 0xff;
    std::memcpy(&bytes[12], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 4);
  }
  return bytes;
}

Prefixes local_prefixes() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  Prefixes prefixes;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    int bits = 0;
    for (const std::uint8_t byte : bytes_of(entry->ifa_netmask, family, 0xff))
      bits += std::popcount(byte);
    prefixes[bytes_of(entry->ifa_addr, family, 0)] = bits;
  }
  return prefixes;
}

std::vector<Gid> gids_of(ibv_context* context, int port, const ibv_port_attr& attributes,
                         const fs::path& folder) {
  const bool ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  const Prefixes prefixes = ethernet ? local_prefixes() : Prefixes{};
  std::vector<Gid> gids;
  for (int index = 0; index < std::min(attributes.gid_tbl_len, kMostGids); ++index) {
    ibv_gid raw{};
    // Some drivers fill a hole with the link-local prefix alone.
    if (ibv().query_gid(context, port, index, &raw) != 0 || raw.global.interface_id == 0) continue;
    Gid gid{std::bit_cast<Bytes16>(raw), GidKind::infiniband, 64, static_cast<std::uint8_t>(index)};
    if (ethernet) {
      const std::string type = read_attribute(folder / "gid_attrs/types" / std::to_string(index));
      if (type.empty()) continue;
      gid.kind = type.starts_with("RoCE v2") ? GidKind::roce_v2 : GidKind::roce_v1;
      // The interface may be in another network namespace, and then its subnet is a guess.
      if (gid.is_ipv4()) gid.prefix_bits = 96 + 24;
      if (prefixes.contains(gid.bytes)) gid.prefix_bits = prefixes.at(gid.bytes);
    }
    gids.push_back(gid);
  }
  return gids;
}

std::string pci_address_of(const fs::path& device) {
  std::error_code error;
  const fs::path parent = fs::canonical(device / "device", error);
  if (error || fs::canonical(parent / "subsystem", error).filename() != "pci") return {};
  return parent.filename();
}

Port read_port(ibv_context* context, int number) {
  const ibv_port_attr attributes = attributes_of(context, number);
  Port port{context->device->name, number, attributes.state == IBV_PORT_ACTIVE};
  if (!port.active) return port;
  const fs::path device = context->device->ibdev_path;
  const fs::path folder = device / "ports" / std::to_string(number);
  port.pci_address = pci_address_of(device);
  port.gigabits = std::strtod(read_attribute(folder / "rate").c_str(), nullptr);
  port.mtu_bytes = 128U << attributes.active_mtu;
  port.lid = attributes.lid;
  port.needs_global_route = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  port.gids = gids_of(context, number, attributes, folder);
  return port;
}

/// Adds the device's ports, or says why not.
std::optional<Obstacle> add_device(ibv_device* device, const PortFilter& filter, Survey& survey) {
  if (filter.excludes(device->name))
    return Obstacle{formatted("is left out by NCCL_IB_HCA={}", filter.text())};
  if (device->transport_type != IBV_TRANSPORT_IB)
    return Obstacle{"speaks neither InfiniBand nor RoCE"};
  Context context(ibv().open_device(device));
  ibv_device_attr attributes{};
  if (!context || ibv().query_device(context.get(), &attributes) != 0) {
    const std::string cause = cause_of(errno);
    return Obstacle{
        formatted("cannot be opened through /dev/infiniband/{} ({})", device->dev_name, cause),
        true};
  }
  for (int number = 1; number <= attributes.phys_port_cnt; ++number)
    survey.ports.push_back(read_port(context.get(), number));
  survey.devices.emplace(device->name, std::move(context));
  return std::nullopt;
}

}  // namespace

Survey survey_ports(const PortFilter& filter) {
  reserve_standard_descriptors();
  int count = 0;
  // There is no list at all where the kernel has no RDMA.
  const std::unique_ptr<ibv_device*, Release<&Functions::free_device_list>> list(
      ibv().get_device_list(&count));
  Survey survey;
  for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
    if (const auto obstacle = add_device(device, filter, survey))
      survey.obstacles.push_back(
          {formatted("{} {}", device->name, obstacle->text), obstacle->misconfigured});
  }
  std::error_code ignored;
  if (count == 0 &&
      fs::directory_iterator("/sys/class/infiniband", ignored) != fs::directory_iterator()) {
    survey.obstacles.push_back(
        {"the kernel has an adapter that libibverbs does not list, so ibverbs-providers or "
         "/dev/infiniband is missing",
         true});
  }
  return survey;
}

}  // namespace riser::verbs
