// An executor runs one rank's jobs over its queues: by kernels on a card, or on the CPU.
#pragma once

#include <functional>
#include <span>

#include "exec/job.hpp"
#include "hip/abi.hpp"
#include "status/backlog.hpp"
#include "status/finding.hpp"

namespace riser {

class Executor;

/// Names a job that has been submitted.
struct Ticket {
  OpSequence sequence;
  std::uint64_t number;
};

/// One job of a group.
struct Submission {
  Executor* executor;
  Job job;
  hip::Stream stream;
  /// It starts when its executor's jobs of earlier stages have ended.
  std::uint32_t stage = 0;
  bool needs_one_workgroup = false;  ///< For all the jobs of its op sequence, on a card.
};

/// Called whenever no job can move, for a caller with progress of its own to make. The wait ends
/// early if it returns false.
using WaitHook = std::function<bool()>;

/// The jobs of one op sequence run in order, and sequences run side by side. One thread uses it at
/// a time, except where a member says otherwise.
class Executor {
 public:
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Starts a job, and waits for no peer. Only a card has a stream.
  virtual Ticket submit(const Job& job, hip::Stream stream) = 0;
  /// The same for the jobs of any executors of this one's kind, in the order of their stages.
  virtual void submit_group(std::span<const Submission> group) = 0;

  /// Whether the job has completed. A graph's replays take numbers too, so this cannot tell once
  /// a job has been captured.
  [[nodiscard]] bool test(const Ticket& ticket) const {
    return ccnuma::reached(last_finished(*journal_.log(ticket.sequence)), ticket.number);
  }

  /// Waits for all jobs of these executors of this one's kind.
  /// False if it knows that one has failed.
  virtual bool wait(std::span<Executor* const> executors, const WaitHook& hook) = 0;
  bool wait(const WaitHook& hook = {}) {
    Executor* self = this;
    return wait({&self, 1}, hook);
  }

  /// Whether jobs move only while a thread is in wait().
  [[nodiscard]] bool runs_on_caller() const { return runs_on_caller_; }

  /// Whether it would run this job by copy engines, and not over the queues.
  [[nodiscard]] virtual bool has_copies_for(const Job& /*job*/) const { return false; }
  /// How much less its finished jobs have written to queues than they would without a codec.
  [[nodiscard]] virtual std::int64_t saved_bytes() const = 0;
  [[nodiscard]] virtual std::size_t vram_bytes() const { return 0; }

  // Any thread may call the rest.

  [[nodiscard]] virtual Backlog backlog() const = 0;
  /// After the journal has been stopped. A replay then gives no result, even if it never waits.
  virtual void stop_replays() noexcept {}

 protected:
  Executor(Journal& journal, bool runs_on_caller)
      : journal_(journal), runs_on_caller_(runs_on_caller) {}

 private:
  Journal& journal_;
  bool runs_on_caller_;
};

}  // namespace riser
