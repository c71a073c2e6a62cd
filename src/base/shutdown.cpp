#include "base/shutdown.hpp"

#include <array>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/fork.hpp"
#include "base/timeouts.hpp"

namespace riser {
namespace {

constexpr std::array kStageSeconds{timeouts::kExitCleanUp, timeouts::kExitDrain, timeouts::kLeaving,
                                   timeouts::kExitGoodbye};

struct Steps {
  std::mutex mutex;
  std::set<const AtExit*> all;
};

std::atomic<int> exit_status{0};

Steps& steps_of(ExitStage stage) {
  return process_wide<std::array<Steps, kStageSeconds.size()>>()[static_cast<std::size_t>(stage)];
}

void run_stage(ExitStage stage) noexcept try {
  Steps& steps = steps_of(stage);
  const std::scoped_lock lock(steps.mutex);
  Timeout timeout(kStageSeconds[static_cast<std::size_t>(stage)]);
  for (const AtExit* step : steps.all) step->run(timeout);
} catch (const std::exception&) {
  return;  // The ranks that lack anything will say so.
}

template <ExitStage Stage>
void add_exit_handler() {
  const auto handler = [](int status, void*) {
    exit_status = status;
    run_stage(Stage);
  };
  [[maybe_unused]] static const int registered = on_exit(handler, nullptr);
}

[[gnu::destructor]] void run_last_stages() {
  run_stage(ExitStage::depart);
  run_stage(ExitStage::goodbye);
}

}  // namespace

AtExit::AtExit(ExitStage stage, std::function<void(Timeout&)> step)
    : stage_(stage), step_(std::move(step)) {
  if (stage == ExitStage::clean_up) {
    add_exit_handler<ExitStage::clean_up>();
  } else {
    add_exit_handler<ExitStage::drain>();
  }
  Steps& steps = steps_of(stage);
  const std::scoped_lock lock(steps.mutex);
  steps.all.insert(this);
}

AtExit::~AtExit() {
  Steps& steps = steps_of(stage_);
  const std::scoped_lock lock(steps.mutex);
  steps.all.erase(this);
}

int AtExit::status() { return exit_status; }

}  // namespace riser
