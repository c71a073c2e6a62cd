#include "vgpu/hardware.hpp"

#include "base/log.hpp"

namespace riser::vgpu {

Hardware::Hardware(const Rig& its_rig, const AddressSpace& memory)
    : rig(its_rig), addresses(memory), random(its_rig.seed), bus(its_rig, random) {
  for (int card = 0; card < static_cast<int>(rig.architectures.size()); ++card) {
    cards.emplace_back(card, rig.l2_rules(card), bus);
  }
}

void Hardware::fault(const std::string& cause) {
  if (faulted.exchange(true)) return;
  write_log(LogLevel::warn, formatted("virtual cards: {} (RISER_VGPU_SEED={})", cause, rig.seed));
}

}  // namespace riser::vgpu
