// Which jobs have a small kernel, and what that is given.
#pragma once

#include <map>
#include <optional>

#include "exec/device/small_call.hpp"
#include "exec/program.hpp"
#include "hip/kernel_module.hpp"

namespace riser {

/// It goes by the steps of each plan, so a small kernel runs only what the verifier has proved.
class SmallPlans {
 public:
  struct Launch {
    hip::Function kernel;
    SmallCall call;

    [[nodiscard]] std::uint32_t threads(std::uint32_t wave_threads) const {
      return first_control_thread(call.arguments.chunk_units, wave_threads) + kNarrowWaveThreads;
    }
  };

  /// `common` is what all of the rank's jobs share.
  SmallPlans(const Program& program, const KernelModule& kernels, const Work& common);

  /// Nothing if the job needs the general kernel.
  [[nodiscard]] std::optional<Launch> launch_for(const Job& job) const;

 private:
  struct Entry {
    SmallShape shape;
    SmallCall call;
  };

  std::map<std::uint32_t, Entry> by_first_step_;
  std::map<std::pair<SmallShape, DataType>, hip::Function> kernels_;
};

}  // namespace riser
