#include "exec/device/copy_staging.hpp"

#include <algorithm>
#include <numeric>

#include "base/log.hpp"
#include "collectives/algorithm.hpp"
#include "exec/device/copy_prover.hpp"
#include "hip/card.hpp"
#include "ras/watchdog.hpp"
#include "transports/host/sharing.hpp"
#include "transports/p2p/path_prover.hpp"

namespace riser {
namespace {

std::vector<int> all_ranks(int ranks) {
  std::vector<int> all(ranks);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// As on a flat topology, since the pipeline runs steps side by side, and so cannot sum in groups.
Plan plan_for(int rank, int ranks) {
  const auto entry = std::ranges::find_if(direct_algorithms(), [&](const AlgorithmEntry& each) {
    return each.collective == Collective::all_reduce &&
           each.algorithm == copy_engine_algorithm(ranks);
  });
  return entry->build({Ring(all_ranks(ranks))}, rank, 0);
}

}  // namespace

std::optional<std::uint64_t> copy_engine_threshold(const TopoGraph& topo, const Settings& settings,
                                                   std::optional<std::uint64_t> tuned) {
  const int cards = topo.ranks();
  if (cards < 2 || cards > kMaxDirectRanks || settings.copy_engine_from == Settings::kNever)
    return std::nullopt;
  if (settings.copy_engine_from) return settings.copy_engine_from;
  const bool allowed =
      !topo.sum_order.is_nested() && settings.transport != TransportKind::p2p &&
      settings.algorithms_for(Collective::all_reduce).has(copy_engine_algorithm(cards)) &&
      settings.protocols_for(Collective::all_reduce).has(Protocol::simple);
  return allowed ? tuned : std::nullopt;
}

/// These cost host memory the least traffic. For two cards they tie, and one shot has fewer copies.
Algorithm copy_engine_algorithm(int cards) {
  return cards == 2 ? Algorithm::oneshot : Algorithm::twoshot;
}

std::shared_ptr<CopyStaging> CopyStaging::start(const Setup& setup, std::uint64_t from_bytes,
                                                const Program& program, hip::OwnedStream stream) {
  Bootstrap& bootstrap = setup.bootstrap;
  // Freeing may wait for another communicator's kernel, or for a copy that has stalled.
  struct Parts {
    std::shared_ptr<Watchdog> table_owner;  ///< The staging pins journals on the status table.
    std::shared_ptr<CopyStaging> staging = std::make_shared<CopyStaging>();
    std::optional<CopyProver> prover;
  };
  auto parts = std::make_shared<Parts>();
  std::shared_ptr<CopyStaging> proved;
  const bool speaks = bootstrap.rank() == 0 && setup.settings.usage != Usage::trial;
  try {
    CopyStaging& staging = *parts->staging;
    staging.allocate(setup, from_bytes, program);
    Journal* journal =
        CopySchedule::test_journal_in(staging.windows_.at(bootstrap.rank()).host_address());
    parts->prover.emplace(*staging.schedule_, *journal, std::move(stream))
        .prove(setup, PathProver::limit_seconds(setup.settings.timeout_seconds));
    proved = std::move(parts->staging);
    if (speaks) {
      log(LogLevel::info, "allreduce goes by copy engines ({}) from {} B, where every rank can",
          name_of(copy_engine_algorithm(bootstrap.size())), from_bytes);
    }
  } catch (const Error& error) {
    parts->table_owner = setup.watchdog;
    if (speaks && !setup.watchdog->failure())
      log(LogLevel::warn, "allreduce falls back from copy engines to kernels: {}", error.what());
  }
  hip::release_without_blocking(std::move(parts), hip::current_card());
  if (const auto failure = setup.watchdog->failure(); failure && !proved) throw Error(*failure);
  return proved;
}

void CopyStaging::allocate(const Setup& setup, std::uint64_t from_bytes, const Program& program) {
  Bootstrap& bootstrap = setup.bootstrap;
  CopySchedule::Options options{
      bootstrap.rank(), from_bytes, plan_for(bootstrap.rank(), bootstrap.size()), {}};
  const std::vector<int> ranks = all_ranks(bootstrap.size());
  const std::size_t bytes = CopySchedule::staging_bytes(options.plan);
  bootstrap.all_succeed([&] { require_host_memory(bytes * ranks.size()); });
  windows_ = share_host_windows(
      bootstrap, {ranks.begin(), ranks.end()}, [&](int) { return bytes; }, true, Backing::at_once,
      setup.numa_node());
  const auto pin_journal = [&](int rank) {
    auto* first = reinterpret_cast<std::byte*>(&setup.watchdog->table().journal(rank));
    peer_journals_.push_back(hip::register_host_memory({first, Journal::bytes(bootstrap.size())}));
    return reinterpret_cast<Journal*>(hip::device_address(first));
  };
  bootstrap.all_succeed([&] {
    for (const auto& [rank, window] : windows_) {
      options.staging.push_back({window.host_address(), window.address(),
                                 rank == options.rank ? setup.card_journal : pin_journal(rank)});
    }
    schedule_ = std::make_unique<CopySchedule>(options, program, *setup.kernels, setup.stream);
  });
}

}  // namespace riser
