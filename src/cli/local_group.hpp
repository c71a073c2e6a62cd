// A whole communicator in this process, with a thread for each rank.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cli/perf/trial.hpp"
#include "comm/comm.hpp"
#include "transports/p2p/p2p_transport.hpp"

namespace riser::cli {

class LocalGroup {
 public:
  /// Each rank's card, or nothing for the host.
  using Cards = std::vector<std::optional<int>>;

  /// Every usable card, or without any, so many host ranks.
  static Cards default_cards(const Settings& settings, int host_ranks);

  /// Tests the paths, as every communicator does.
  LocalGroup(const Cards& cards, Settings settings);

  [[nodiscard]] int size() const { return static_cast<int>(comms_.size()); }
  [[nodiscard]] bool on_cards() const { return first().card().has_value(); }
  [[nodiscard]] const Comm& first() const { return *comms_.front(); }
  /// A card's address, or as in "rank 1".
  [[nodiscard]] std::string name_of(int rank) const;
  [[nodiscard]] const P2pTransport& p2p() const { return first().transports().get<P2pTransport>(); }
  [[nodiscard]] Link link(int writer, int reader) const;

  /// Runs `work` on all ranks at once, each with its card current. An error on one ends all.
  void each(const std::function<void(const std::shared_ptr<Comm>&)>& work) const;
  /// The same with a trial, giving rank 0's result.
  perf::Measurement run(const perf::TrialOptions& options,
                        const std::function<perf::Measurement(const perf::Trial&)>& work) const;

 private:
  std::vector<std::shared_ptr<Comm>> comms_;
  std::optional<TransportKind> forced_network_;  ///< That all pairs are forced to.
};

}  // namespace riser::cli
