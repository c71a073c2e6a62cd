#pragma once

#include <functional>
#include <list>
#include <map>

#include "comm/comm.hpp"
#include "ras/watchdog.hpp"

namespace riser::pytorch {

/// Starts a host rank's calls without waiting, and says when each has finished. It makes all of the
/// rank's calls, so it knows their numbers in the journal.
class OpenCalls {
 public:
  explicit OpenCalls(Comm& comm) : comm_(comm), started_(OpSequence::count(comm.size())) {}

  [[nodiscard]] Comm& comm() const { return comm_; }
  [[nodiscard]] const StatusTable& table() const { return comm_.bootstrap().watchdog().table(); }

  void require_working() const {
    if (const auto error = comm_.failure()) throw Error(*error);
  }

  /// A later poll() calls `then`.
  void start(const Call& call, std::function<void()> then) {
    require_working();
    comm_.dispatcher().host_executor()->enqueue(comm_.dispatcher().prepare(call));
    const std::uint32_t index = call.sequence().index;
    open_[index].push_back({++started_[index], std::move(then)});
  }

  /// Whether a receive from this peer would find a message on its way.
  [[nodiscard]] bool has_message_from(int peer) const {
    const OpSequence sequence = OpSequence::receive_from(peer);
    return is_started(table(),
                      {peer, sequence.counterpart(comm_.rank()), started_[sequence.index] + 1});
  }

  /// Says whether any call has finished.
  bool poll() {
    bool any = false;
    for (auto& [index, calls] : open_) {
      while (!calls.empty() &&
             is_finished(table(), {comm_.rank(), OpSequence{index}, calls.front().number})) {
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
    std::uint64_t number;
    std::function<void()> then;
  };

  Comm& comm_;
  std::vector<std::uint64_t> started_;
  std::map<std::uint32_t, std::list<Open>> open_;
};

}  // namespace riser::pytorch
