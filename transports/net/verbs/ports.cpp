#include "transports/net/verbs/ports.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "base/error.hpp"

namespace riser::verbs {
namespace {

bool on_one_subnet(const Gid& first, const Gid& second) {
  const int bits = std::min<int>(std::max(first.prefix_bits, second.prefix_bits), 128);
  for (int bit = 0; bit < bits; ++bit) {
    if (((first.bytes[bit / 8] ^ second.bytes[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

/// More is better. Every link has link-local addresses, so they say nothing about who shares one.
auto score_of_pair(const Gid& first, const Gid& second) {
  return std::tuple(first.kind, !first.is_link_local(), on_one_subnet(first, second),
                    first.is_ipv4());
}

bool can_pair(const Gid& first, const Gid& second) {
  return first.kind == second.kind &&
         (first.kind == GidKind::infiniband ||
          (first.is_ipv4() == second.is_ipv4() && first.is_link_local() == second.is_link_local()));
}

std::string list_of(std::span<const Gid> gids) {
  std::vector<std::string> texts;
  for (const Gid& gid : gids) texts.push_back(gid.text());
  return join(texts, ", ");
}

bool is_infiniband(const Port& port) {
  return !port.gids.empty() && port.gids.front().kind == GidKind::infiniband;
}

/// Leaves the port the GIDs that it may use, or says why it cannot be used.
std::optional<Obstacle> obstacle_to(Port& port, const Options& options) {
  if (!options.filter.allows(port.device, port.number))
    return Obstacle{formatted("is left out by NCCL_IB_HCA={}", options.filter.text())};
  if (!port.active) return Obstacle{"is not active"};
  if (port.gids.empty()) return Obstacle{"has no GID", true};
  const auto asked = std::ranges::find(port.gids, options.gid_index.value_or(-1), &Gid::index);
  if (asked != port.gids.end()) {
    port.gids = std::vector{*asked};
  } else if (is_infiniband(port)) {
    // Its LID is its address, and job scripts set the index for every fabric alike.
    port.gids.resize(1);
  } else if (options.gid_index) {
    return Obstacle{formatted("has no GID at NCCL_IB_GID_INDEX={}", *options.gid_index), true};
  }
  return std::nullopt;
}

/// More is better.
auto score_of(const Port& port, std::string_view nearest_adapter) {
  const bool configured =
      is_infiniband(port) || !std::ranges::all_of(port.gids, &Gid::is_link_local);
  const bool hardware = !port.pci_address.empty();
  // The ports of one adapter are often functions of one PCI device.
  const auto slot_of = [](std::string_view address) {
    return address.substr(0, address.rfind('.'));
  };
  const bool nearest = hardware && slot_of(port.pci_address) == slot_of(nearest_adapter);
  return std::tuple(configured, hardware, nearest, port.gigabits, is_infiniband(port));
}

}  // namespace

std::string_view name_of(GidKind kind) {
  if (kind == GidKind::infiniband) return "InfiniBand";
  return kind == GidKind::roce_v1 ? "RoCE v1" : "RoCE v2";
}

bool Gid::is_ipv4() const {
  constexpr std::array<std::uint8_t, 12> kMapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kMapped.begin(), kMapped.end(), bytes.begin());
}

bool Gid::is_link_local() const {
  if (is_ipv4()) return bytes[12] == 169 && bytes[13] == 254;
  return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

std::string Gid::text() const {
  std::array<char, INET6_ADDRSTRLEN> address{};
  inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &bytes[is_ipv4() ? 12 : 0], address.data(),
            address.size());
  return formatted("{} ({})", address.data(), name_of(kind));
}

std::string Port::name() const { return formatted("{} port {}", device, number); }

Port choose_port(std::vector<Port> ports, const Options& options, std::string_view nearest_adapter,
                 std::vector<Obstacle> obstacles) {
  // Among equals, like nodes should pick like ports, in whatever order their drivers started.
  std::ranges::sort(ports, {}, [](const Port& port) { return std::tie(port.device, port.number); });
  const Port* best = nullptr;
  for (Port& port : ports) {
    if (const auto obstacle = obstacle_to(port, options)) {
      obstacles.push_back(
          {formatted("{} {}", port.name(), obstacle->text), obstacle->misconfigured});
    } else if (best == nullptr ||
               score_of(port, nearest_adapter) > score_of(*best, nearest_adapter)) {
      best = &port;
    }
  }
  if (best != nullptr) return *best;
  if (obstacles.empty()) fail(ErrorCode::invalid_usage, "there is no RDMA adapter");
  std::vector<std::string> texts(obstacles.size());
  std::ranges::transform(obstacles, texts.begin(), &Obstacle::text);
  fail(std::ranges::any_of(obstacles, &Obstacle::misconfigured) ? ErrorCode::system
                                                                : ErrorCode::invalid_usage,
       "no RDMA port can be used: {}", join(texts, "; "));
}

GidPair pair_gids(std::span<const Gid> own, std::span<const Gid> peer) {
  // Both ends search in one order, and so break ties alike.
  const bool swapped = std::ranges::lexicographical_compare(peer, own);
  std::optional<std::pair<Gid, Gid>> best;
  for (const Gid& first : swapped ? peer : own) {
    for (const Gid& second : swapped ? own : peer) {
      if (can_pair(first, second) &&
          (!best || score_of_pair(first, second) > score_of_pair(best->first, best->second))) {
        best = {first, second};
      }
    }
  }
  if (!best) {
    fail(ErrorCode::system,
         "the two RDMA ports have no addresses of one kind: this one has {}, and the peer's has {}",
         list_of(own), list_of(peer));
  }
  return swapped ? GidPair{best->second, best->first} : GidPair{best->first, best->second};
}

}  // namespace riser::verbs
