#include "cli/local_group.hpp"

#include <mutex>
#include <thread>

#include "base/error.hpp"
#include "cli/survey.hpp"
#include "comm/group.hpp"

namespace riser::cli {

LocalGroup::Cards LocalGroup::default_cards(const Settings& settings, int host_ranks) {
  const std::vector<int> cards = settings.host_forced ? std::vector<int>() : usable_cards();
  return cards.empty() ? Cards(host_ranks) : Cards(cards.begin(), cards.end());
}

LocalGroup::LocalGroup(const Cards& cards, Settings settings) {
  // No rank has other work that could keep the rest waiting.
  constexpr double kTimeoutSeconds = 60;
  if (settings.timeout_seconds == 0 || settings.timeout_seconds > kTimeoutSeconds)
    settings.timeout_seconds = kTimeoutSeconds;
  settings.topology_dump_file.reset();
  settings.usage = Usage::tool;
  settings.codec = Codec::none;  // The tools time links, and check for exact results.
  if (forces_network(settings)) forced_network_ = settings.transport;
  comms_ = create_all_comms(cards, settings);
}

std::string LocalGroup::name_of(int rank) const {
  return on_cards() ? first().peer_table()[rank].pci_address : formatted("rank {}", rank);
}

Link LocalGroup::link(int writer, int reader) const {
  if (forced_network_) return {*forced_network_, "RISER_TRANSPORT asks for it"};
  return p2p().link(writer, reader);
}

void LocalGroup::each(const std::function<void(const std::shared_ptr<Comm>&)>& work) const {
  std::optional<Error> failure;
  std::once_flag failing;
  const auto run_rank = [&](int rank) {
    try {
      const hip::MemberScope scope(comms_[rank]->card());
      work(comms_[rank]);
    } catch (const std::exception&) {
      std::call_once(failing, [&, error = current_error()] {
        failure = error;
        for (const auto& comm : comms_) comm->abort();
      });
    }
  };
  {
    std::vector<std::jthread> threads(comms_.size());
    for (int rank = 0; rank < size(); ++rank) threads[rank] = std::jthread(run_rank, rank);
  }
  if (failure) throw Error(*failure);
}

perf::Measurement LocalGroup::run(
    const perf::TrialOptions& options,
    const std::function<perf::Measurement(const perf::Trial&)>& work) const {
  std::vector<perf::Measurement> results(comms_.size());
  each([&](const std::shared_ptr<Comm>& comm) {
    results[comm->rank()] = work(perf::Trial(comm, options));
  });
  return results.front();
}

}  // namespace riser::cli
