#include "comm/join.hpp"

#include "bootstrap/joiner.hpp"
#include "ras/ras_network.hpp"
#include "ras/watchdog.hpp"

namespace riser {
namespace {

AbortHooks hooks_of(Watchdog& watchdog) {
  return {[&watchdog] { watchdog.check_barrier(); },
          [&watchdog](const Error& error) {
            watchdog.fail(error);
            return watchdog.failure().value();
          }};
}

}  // namespace

JoinedRank join_job(const JobId& id, const JoinRequest& join_request) {
  std::shared_ptr<Watchdog> watchdog;
  Joiner joiner(id, join_request, [&](SharedStatusTable table) {
    watchdog = std::make_shared<Watchdog>(
        std::move(table),
        Watchdog::Options{join_request.rank, join_request.timeout_seconds, join_request.origin.name,
                          join_request.device, join_request.origin.aborted});
    return hooks_of(*watchdog);
  });
  try {
    joiner.join_node();
    watchdog->watch_processes();
    // It listens before any other node can know where.
    std::unique_ptr<RasNetwork> ras_network;
    if (joiner.spans_nodes()) {
      ras_network = std::make_unique<RasNetwork>(watchdog->table(), join_request.rank,
                                                 joiner.communicator_id(), watchdog->waker());
    }
    joiner.exchange_contacts();
    if (ras_network) {
      ras_network->start(joiner.directory());
      watchdog->attach_ras_network(std::move(ras_network));
    }
    return {watchdog, joiner.join_nodes()};
  } catch (const std::exception&) {
    joiner.give_up();
  }
}

}  // namespace riser
