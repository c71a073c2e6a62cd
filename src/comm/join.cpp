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
  std::unique_ptr<RasNetwork> ras_network;
  const auto start_ras_network = [&] {
    ras_network->start(joiner.directory());
    watchdog->attach_ras_network(std::move(ras_network));
  };
  try {
    joiner.join_node();
    watchdog->watch_processes();
    // It listens before any other node can know where.
    if (joiner.spans_nodes()) {
      ras_network = std::make_unique<RasNetwork>(watchdog->table(), join_request.rank,
                                                 joiner.communicator_id(), watchdog->waker());
    }
    joiner.exchange_contacts();
    if (ras_network) start_ras_network();
    return {watchdog, joiner.join_nodes()};
  } catch (const std::exception&) {
    const Error cause = joiner.give_up();
    // Other nodes would only find this one gone, and might blame the wrong rank.
    if (ras_network && joiner.others_go_on()) start_ras_network();
    throw Error(cause);
  }
}

}  // namespace riser
