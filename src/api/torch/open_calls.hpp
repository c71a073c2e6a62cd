#pragma once

#include <functional>
#include <list>
#include <map>

#include "comm/comm.hpp"
#include "exec/host/host_executor.hpp"
#include "ras/watchdog.hpp"

namespace riser::pytorch {

/// Submits a host rank's calls without waiting, and says when each has finished.
class OpenCalls {
 public:
  explicit OpenCalls(Comm& comm) : comm_(comm), submitted_(OpSequence::count(comm.size())) {}

  [[nodiscard]] Comm& comm() const { return comm_; }
  [[nodiscard]] HostExecutor& executor() const {
    return static_cast<HostExecutor&>(comm_.executor());
  }
  [[nodiscard]] const StatusTable& table() const { return comm_.watchdog().table(); }

  void require_working() const {
    if (const auto error = comm_.failure()) throw Error(*error);
  }

  /// A later poll() calls `then`.
  void start(const Call& call, std::function<void()> then) {
    require_working();
    const Ticket ticket = executor().submit(comm_.prepare(call), nullptr);
    submitted_[ticket.sequence.index] = ticket.number;
    open_[ticket.sequence.index].push_back({ticket, std::move(then)});
  }

  /// Whether a receive from this peer would find a message on its way.
  [[nodiscard]] bool has_message_from(int peer) const {
    const OpSequence sequence = OpSequence::receive_from(peer);
    return is_started(table(),
                      {peer, sequence.counterpart(comm_.rank()), submitted_[sequence.index] + 1});
  }

  /// Says whether any call has finished.
  bool poll() {
    bool any = false;
    for (auto& [index, calls] : open_) {
      while (!calls.empty() && executor().test(calls.front().ticket)) {
        const std::function<void()> then = std::move(calls.front().then);
        calls.pop_front();
        then();
        any = true;
      }
    }
    return any;
  }

  /// For a rank that has failed, whose calls will never finish.
  void forget() { open_.clear(); }

 private:
  struct Open {
    Ticket ticket;
    std::function<void()> then;
  };

  Comm& comm_;
  std::vector<std::uint64_t> submitted_;  ///< By op sequence.
  std::map<std::uint32_t, std::list<Open>> open_;
};

}  // namespace riser::pytorch
