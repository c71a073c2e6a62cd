#include "comm/routing.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"
#include "hip/card.hpp"
#include "topology/discovery.hpp"
#include "topology/report.hpp"
#include "topology/route.hpp"

namespace riser {
namespace {

/// These ranks alone, numbered from 0.
Topology part_of(const Topology& topology, const std::vector<int>& ranks) {
  Topology part{{}, {}, topology.p2p_level};
  for (const int writer : ranks) {
    part.places.push_back(topology.places[writer]);
    auto& obstacles = part.p2p_obstacles.emplace_back();
    for (const int reader : ranks) obstacles.push_back(topology.p2p_obstacles[writer][reader]);
  }
  return part;
}

}  // namespace

Ring ring_of(const Topology& topology) {
  const bool sockets_known = std::ranges::count(topology.places, kUnknown, &Place::socket) == 0;
  std::vector<Site> sites;
  for (std::vector<int>& branch : branches_of(topology))
    sites.push_back({sockets_known ? topology.places[sites.size()].socket : 0, std::move(branch)});
  return Ring(ring_order(topology), std::move(sites));
}

Ring ring_of(const Topology& topology, const std::vector<std::vector<int>>& nodes) {
  std::vector<int> order;
  std::vector<Site> sites(topology.places.size());
  for (int node = 0; node < std::ssize(nodes); ++node) {
    const std::vector<int>& ranks = nodes[node];
    const Ring within = ring_of(part_of(topology, ranks));
    for (int index = 0; index < within.size(); ++index) {
      order.push_back(ranks[within.at(index)]);
      sites[ranks[index]] = within.site_of(index);
      sites[ranks[index]].node = node;
    }
  }
  return Ring(std::move(order), std::move(sites));
}

std::vector<int> p2p_readers(const Topology& topology, int writer,
                             std::optional<TransportKind> forced) {
  std::vector<int> readers;
  for (int reader = 0; reader < std::ssize(topology.places); ++reader) {
    if (reader != writer &&
        choose_link(topology, writer, reader, forced).transport == TransportKind::p2p)
      readers.push_back(reader);
  }
  return readers;
}

bool cards_are_virtual() {
  const auto runtime = SharedLibrary::find_loaded("libamdhip64");
  return runtime && runtime->has("riser_vgpu_register");
}

Hardware gather_hardware(Bootstrap& bootstrap, const PeerTable& peer_table,
                         const Topology& topology, const Settings& settings) {
  const auto describe_self = [&] {
    if (!peer_table.on_cards()) return describe_host_rank(Discovery::here());
    std::vector<std::string> readers;
    for (const int reader : p2p_readers(topology, bootstrap.rank(), settings.transport))
      readers.push_back(peer_table[reader].pci_address);
    return describe_card(Discovery::here(), peer_table[bootstrap.rank()].pci_address,
                         hip::architecture(hip::current_card()), cards_are_virtual(), readers);
  };
  return bootstrap.gather(describe_self);
}

Profile agree_on_profile(Bootstrap& bootstrap, const Hardware& hardware, int p2p_pairs) {
  const auto texts = bootstrap.gather_results([&] {
    const auto profile = bootstrap.rank() == 0 ? find_profile(hardware) : std::nullopt;
    if (!profile) return std::string();
    const auto by_p2p = [](const auto& path) {
      return path.transport == name_of(TransportKind::p2p);
    };
    if (std::ranges::count_if(profile->paths, by_p2p) > p2p_pairs) {
      log(LogLevel::warn,
          "the tuning profile is ignored: it was measured on p2p paths that have failed here");
      return std::string();
    }
    log(LogLevel::info, "using the tuning profile {}", profile_file(hardware)->string());
    return profile_text({{}, {}, profile->preferences, profile->copy_engine_from_bytes});
  });
  return texts.front().empty() ? Profile() : parse_profile(texts.front(), "rank 0's profile");
}

void dump_topology(const std::string& file, const PeerTable& peer_table,
                   const Topology& topology) try {
  Machine machine = Discovery::here().outline();
  const std::vector<int> cards = peer_table.on_cards() ? peer_table.node_of(0) : std::vector<int>();
  std::vector<std::string> addresses;
  for (const int writer : cards) {
    addresses.push_back(peer_table[writer].pci_address);
    for (const int reader : cards) {
      if (reader != writer)
        machine.seen_obstacles[addresses.back()][peer_table[reader].pci_address] =
            topology.p2p_obstacles[writer][reader];
    }
  }
  machine.use_only(addresses, "it is not in this communicator");
  write_output(file, report_of(machine));
} catch (const std::exception& error) {
  log(LogLevel::warn, "NCCL_TOPO_DUMP_FILE: {}", error.what());
}

}  // namespace riser
