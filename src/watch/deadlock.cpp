#include "watch/deadlock.hpp"

#include <map>
#include <mutex>

#include "base/format.hpp"

namespace riser {
namespace {

constexpr Blockage kNone{};
constexpr Blockage kOnlyOpenCalls{Blockage::kEndless, {}};

/// With more streams than a blockage holds, nothing is proved.
Blockage nearer(Blockage one, const Blockage& other) {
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
  void post(const DeadlockProver* rank, Backlog::Stream stream, const Blockage& survey) {
    const std::scoped_lock lock(mutex_);
    open_[rank] = {stream, survey};
  }

  void forget(const DeadlockProver* rank) {
    const std::scoped_lock lock(mutex_);
    open_.erase(rank);
  }

  Blockage behind(Backlog::Stream stream) {
    const std::scoped_lock lock(mutex_);
    std::optional<Blockage> ahead;
    for (const auto& [rank, calls] : open_) {
      if (calls.stream == stream) ahead = nearer(ahead.value_or(kOnlyOpenCalls), calls.survey);
    }
    if (!ahead) return kNone;
    ahead->distance += ahead->distance != Blockage::kEndless ? 1 : 0;
    return nearer(*ahead, {Blockage::kEndless, {name_of(stream)}});
  }

 private:
  struct OpenCalls {
    Backlog::Stream stream;
    Blockage survey;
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
Blockage survey_blockages(const Board& board, int rank) {
  Blockage survey = kOnlyOpenCalls;
  std::vector<bool> is_reached(board.size());
  is_reached[rank] = true;
  for (std::vector<int> reached{rank}; !reached.empty();) {
    const int waiter = reached.back();
    reached.pop_back();
    const Seat& seat = board.seat(waiter);
    const Blockage blockage = seat.blockage.load();
    survey = nearer(survey, blockage);
    if (survey.distance == 0 || is_frozen(seat) || is_out(seat)) return kNone;

    const std::vector<Engagement> open = open_engagements(board, waiter);
    if (open.empty() && blockage.streams.front() == 0) return kNone;
    for (const Engagement& call : open) {
      // A rank may come to a meeting while its calls run.
      const auto late = call.sequence ? awaited(board, call) : std::vector<Engagement>();
      if (late.empty()) return kNone;
      for (const Engagement& wanted : late) {
        if (!is_reached[wanted.rank]) reached.push_back(wanted.rank);
        is_reached[wanted.rank] = true;
      }
    }
  }
  return survey;
}

bool proves_deadlock(const Blockage& survey) {
  return survey.distance > survey.streams.size() - std::ranges::count(survey.streams, 0);
}

bool DeadlockProver::update(const Backlog& backlog, bool is_stalled) {
  const bool has_open_calls = !open_engagements(board_, rank_).empty();
  Blockage own = kNone;
  if (backlog.is_in_order && is_stalled == has_open_calls) {
    if (backlog.has_unstarted && backlog.stream) {
      own = process_wide<Streams>().behind(*backlog.stream);
    } else if (is_stalled) {
      own = kOnlyOpenCalls;
    }
  }
  board_.seat(rank_).blockage.store(own);

  const Blockage survey = is_stalled ? survey_blockages(board_, rank_) : kNone;
  if (has_open_calls && backlog.stream) {
    is_listed_ = true;
    process_wide<Streams>().post(this, *backlog.stream, survey);
  } else {
    withdraw();
  }
  return proves_deadlock(survey);
}

void DeadlockProver::withdraw() noexcept {
  if (std::exchange(is_listed_, false)) process_wide<Streams>().forget(this);
}

}  // namespace riser
