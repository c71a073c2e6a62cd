#include "ras/deadlock.hpp"

#include <map>
#include <mutex>

#include "base/format.hpp"

namespace riser {
namespace {

constexpr WaitDistance kNone{};
constexpr WaitDistance kOnlyOpenCalls{WaitDistance::kEndless, {}};

/// With more streams than a wait distance holds, nothing is proved.
WaitDistance nearer(WaitDistance one, const WaitDistance& other) {
  one.distance = std::min(one.distance, other.distance);
  for (const std::uint32_t stream : other.streams) {
    if (stream == 0 || std::ranges::count(one.streams, stream) != 0) continue;
    auto* place = std::ranges::find(one.streams, 0);
    if (place == one.streams.end()) return kNone;
    *place = stream;
  }
  return one.distance != 0 ? one : kNone;
}

/// What holds up the streams of this process.
class Streams {
 public:
  void post(const DeadlockProver* rank, Backlog::Stream stream, const WaitDistance& nearest) {
    const std::scoped_lock lock(mutex_);
    open_[rank] = {stream, nearest};
  }

  void forget(const DeadlockProver* rank) {
    const std::scoped_lock lock(mutex_);
    open_.erase(rank);
  }

  WaitDistance behind(Backlog::Stream stream) {
    const std::scoped_lock lock(mutex_);
    std::optional<WaitDistance> ahead;
    for (const auto& [rank, calls] : open_) {
      if (calls.stream == stream) ahead = nearer(ahead.value_or(kOnlyOpenCalls), calls.nearest);
    }
    if (!ahead) return kNone;
    ahead->distance += ahead->distance != WaitDistance::kEndless ? 1 : 0;
    return nearer(*ahead, {WaitDistance::kEndless, {name_of(stream)}});
  }

 private:
  struct OpenCalls {
    Backlog::Stream stream;
    WaitDistance nearest;
  };

  /// Differs between the streams of a job, and is never zero.
  [[nodiscard]] std::uint32_t name_of(Backlog::Stream stream) const {
    const std::string text = formatted("{} {} {}", salt_, stream.card, stream.handle);
    return static_cast<std::uint32_t>(std::hash<std::string>()(text)) | 1;
  }

  std::uint64_t salt_ = random_number();
  std::mutex mutex_;
  std::map<const DeadlockProver*, OpenCalls> open_;
};

}  // namespace

/// A call need not wait for every rank that has yet to start it, so any one of them may end it.
WaitDistance nearest_wait_distance(const StatusTable& table, int rank) {
  WaitDistance nearest = kOnlyOpenCalls;
  std::vector<bool> is_reached(table.size());
  is_reached[rank] = true;
  for (std::vector<int> reached{rank}; !reached.empty();) {
    const int waiter = reached.back();
    reached.pop_back();
    const RankStatus& status = table.status(waiter);
    const WaitDistance wait_distance = status.wait_distance.load();
    nearest = nearer(nearest, wait_distance);
    if (nearest.distance == 0 || is_frozen(status) || is_out(status)) return kNone;

    const std::vector<OpId> open = open_ops(table, waiter);
    if (open.empty() && wait_distance.streams.front() == 0) return kNone;
    for (const OpId& call : open) {
      // A rank may come to a barrier while its calls run.
      const auto late = call.sequence ? awaited(table, call) : std::vector<OpId>();
      if (late.empty()) return kNone;
      for (const OpId& wanted : late) {
        if (!is_reached[wanted.rank]) reached.push_back(wanted.rank);
        is_reached[wanted.rank] = true;
      }
    }
  }
  return nearest;
}

bool proves_deadlock(const WaitDistance& nearest) {
  return nearest.distance > nearest.streams.size() - std::ranges::count(nearest.streams, 0);
}

bool DeadlockProver::update(const Backlog& backlog, bool is_stalled) {
  const bool has_open_calls = !open_ops(table_, rank_).empty();
  WaitDistance own = kNone;
  if (backlog.is_in_order && is_stalled == has_open_calls) {
    if (backlog.has_unstarted && backlog.stream) {
      own = process_wide<Streams>().behind(*backlog.stream);
    } else if (is_stalled) {
      own = kOnlyOpenCalls;
    }
  }
  table_.status(rank_).wait_distance.store(own);

  const WaitDistance nearest = is_stalled ? nearest_wait_distance(table_, rank_) : kNone;
  if (has_open_calls && backlog.stream) {
    is_listed_ = true;
    process_wide<Streams>().post(this, *backlog.stream, nearest);
  } else {
    withdraw();
  }
  return proves_deadlock(nearest);
}

void DeadlockProver::withdraw() noexcept {
  if (std::exchange(is_listed_, false)) process_wide<Streams>().forget(this);
}

}  // namespace riser
