#pragma once

#include <memory>
#include <optional>

#include "comm/calibration/crossovers.hpp"
#include "comm/comm.hpp"

namespace riser {

/// The time that a calibration has spent on timing, as its slowest rank counts it. Starting its
/// communicators is left out, or a slow start would leave nothing timed.
struct Budget {
  double seconds;
  bool is_modelled;  ///< Only the times of the calls count, and not the CPU's.
  double used = 0;

  /// Whether so many more seconds stay within this share of it. All ranks get one answer.
  [[nodiscard]] bool allows(double more, double share = 1) const {
    return used + more <= share * seconds;
  }
};

/// Times calls on a communicator of its own, which has all the ranks of `parent`. All is
/// collective, and all ranks get the same answers.
class CallTimer {
 public:
  struct Options {
    std::uint64_t max_bytes;  ///< Of a buffer.
    int rounds;
    double round_seconds;  ///< A round has as many calls as fit, and at least one.
    bool warms_up;
  };

  CallTimer(Comm& parent, Settings settings, const Origin& origin, const Options& options,
            Budget& budget);
  CallTimer(const CallTimer&) = delete;
  CallTimer& operator=(const CallTimer&) = delete;
  ~CallTimer();

  [[nodiscard]] const Comm& comm() const { return *trial_->comm; }
  /// Of a call by this way, or without one, by the model's.
  [[nodiscard]] Route route_of(Collective collective, std::uint64_t block_bytes,
                               std::optional<Preference> way) const;

  /// Nothing if calls of `expected_seconds` would take it past this share of the budget.
  std::optional<CallTime> time(Collective collective, std::uint64_t block_bytes,
                               std::optional<Preference> way, double expected_seconds,
                               double share = 1);

 private:
  /// Freeing any of it may wait for other communicators' kernels.
  struct Trial {
    std::vector<std::byte> host_buffers;
    hip::DeviceMemory card_buffers;
    hip::OwnedStream stream;
    std::shared_ptr<Comm> comm;
  };

  void release() noexcept;
  [[nodiscard]] Call call_of(Collective collective, std::uint64_t block_bytes) const;
  void prefer(Collective collective, std::optional<Preference> way) const;
  void repeat(const Call& call, int calls) const;
  [[nodiscard]] std::vector<double> run_rounds(const Call& call, int calls) const;

  Options options_;
  Budget& budget_;
  std::optional<int> card_;
  std::shared_ptr<Trial> trial_ = std::make_shared<Trial>();
};

}  // namespace riser
