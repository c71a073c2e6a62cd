#include "cli/survey.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "comm/comm.hpp"
#include "hip/card.hpp"
#include "topology/discovery.hpp"

namespace riser::cli {

Machine survey_machine() {
  // The runtime comes first, as in a communicator: a sleeping card may not tell its link's limit.
  const std::vector<int> cards = usable_cards();
  Machine machine = Discovery::here().outline();
  if (cards.empty()) return machine;
  std::vector<std::string> addresses(cards.size());
  std::ranges::transform(cards, addresses.begin(), hip::pci_address);
  machine.use_only(addresses, kHiddenByRuntime);
  for (const int card : cards) {
    const hip::CardScope scope(card);
    const std::string address = hip::pci_address(card);
    Part& part = *std::ranges::find(machine.parts, address, &Part::name);
    if (part.architecture.empty()) part.architecture = hip::architecture(card);
    for (const std::string& peer : addresses) {
      if (peer == address) continue;
      if (const auto obstacle = hip::p2p_obstacle(peer))
        machine.seen_obstacles[address][peer] = *obstacle;
    }
  }
  return machine;
}

bool forces_network(const Settings& settings) {
  return settings.transport && is_network(*settings.transport);
}

std::string pci_id(const Part& part) {
  return formatted("{:04x}:{:04x}", part.vendor, part.device);
}

}  // namespace riser::cli
