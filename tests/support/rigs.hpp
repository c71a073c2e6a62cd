#pragma once

#include <string>
#include <vector>

#include "tests/support/ranks.hpp"

namespace riser::test {

/// Four cards on every rig that has a working path, and of the generations that follow other rules.
inline std::vector<Cluster> every_rig() {
  std::vector<Cluster> clusters;
  for (const Spread spread : {Spread::threads, Spread::processes}) {
    for (const char* rig :
         {"p2p", "no-p2p", "stale-p2p", "dead-p2p", "corrupt-p2p", "one-way-p2p", "write-only-p2p",
          "no-ipc", "no-hdp", "hidden-peers", "mixed", "reordering-p2p", "reordering-no-hdp"}) {
      clusters.push_back({rig, 4, spread});
    }
  }
  for (const char* rig : {"p2p", "no-p2p", "stale-p2p"}) {
    clusters.push_back({rig, 4, Spread::threads, {{"RISER_VGPU_ARCH", "gfx1201"}}});
  }
  clusters.push_back({"p2p", 4, Spread::threads, {{"RISER_VGPU_ARCH", "gfx1030"}}});
  for (const char* rig : {"p2p", "no-p2p", "stale-p2p"})
    clusters.push_back({rig, 4, Spread::threads, {{"RISER_VGPU_ARCH", "gfx90a,gfx1100"}}});
  clusters.push_back({"p2p", 4, Spread::threads, {{"RISER_VGPU_ARCH", "gfx1201,gfx906"}}});
  clusters.push_back(
      {"bridged", 4, Spread::processes, {{"RISER_VGPU_ARCH", "gfx906"}, {"RISER_VGPU_ABI", "6"}}});
  clusters.push_back({"busy-stale-p2p", 4});
  clusters.push_back({"busy-stale-no-hdp", 4});
  return clusters;
}

/// The cluster under two seeds, and quiet about its fallbacks.
inline std::vector<Cluster> under_seeds(const Cluster& cluster) {
  std::vector<Cluster> clusters(2, cluster);
  for (std::size_t i = 0; i < clusters.size(); ++i) {
    clusters[i].extra["RISER_VGPU_SEED"] = std::to_string(seed_of_this_test() + i);
    clusters[i].extra["NCCL_DEBUG"] = "none";
  }
  return clusters;
}

inline std::uint64_t seed_of(const Cluster& cluster) {
  return std::stoull(cluster.extra.at("RISER_VGPU_SEED"));
}

}  // namespace riser::test
