#pragma once

#include <functional>
#include <list>
#include <map>

#include "comm/rank.hpp"
#include "watch/watchdog.hpp"

namespace riser::pytorch {

/// Starts a host rank's calls without waiting, and says when each has finished. It makes all of the
/// rank's calls, so it knows their numbers in the journal.
class OpenCalls {
 public:
  explicit OpenCalls(Rank& rank) : rank_(rank), started_(OpSequence::count(rank.size())) {}

  [[nodiscard]] Rank& rank() const { return rank_; }
  [[nodiscard]] const StatusTable& table() const { return rank_.bootstrap().watchdog().table(); }

  void require_working() const {
    if (const auto error = rank_.failure()) throw Error(*error);
  }

  /// A later poll() calls `then`.
  void start(const Call& call, std::function<void()> then) {
    require_working();
    rank_.dispatcher().host_executor()->enqueue(rank_.dispatcher().prepare(call));
    const std::uint32_t index = call.sequence().index;
    open_[index].push_back({++started_[index], std::move(then)});
  }

  /// Whether a receive from this peer would find a message on its way.
  [[nodiscard]] bool has_message_from(int peer) const {
    const OpSequence sequence = OpSequence::receive_from(peer);
    return is_started(table(),
                      {peer, sequence.counterpart(rank_.rank()), started_[sequence.index] + 1});
  }

  /// Says whether any call has finished.
  bool poll() {
    bool any = false;
    for (auto& [index, calls] : open_) {
      while (!calls.empty() &&
             is_finished(table(), {rank_.rank(), OpSequence{index}, calls.front().number})) {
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

  Rank& rank_;
  std::vector<std::uint64_t> started_;
  std::map<std::uint32_t, std::list<Open>> open_;
};

}  // namespace riser::pytorch
