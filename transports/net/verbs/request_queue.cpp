#include "transports/net/verbs/request_queue.hpp"

#include <algorithm>
#include <utility>

namespace riser::verbs {
namespace {

// Completions free the send queue before it runs dry.
constexpr std::uint32_t kSignalEveryRequests = RequestQueue::kSendDepth / 4;
// They are also the only sign of life. Each lost packet may cost a whole timeout, so on a lossy
// path they must come after few packets.
constexpr std::uint32_t kPieceBytes = 64 << 10;

constexpr double kHeartbeatSeconds = 0.9;
// A longer gap between two looks may mean that this whole node stood still.
constexpr double kLongestGapSeconds = 1;

}  // namespace

void RequestQueue::queue(Request message) {
  // The slack keeps a slot's header from making a piece of its own.
  for (; message.bytes > kPieceBytes + kPieceBytes / 8; message.bytes -= kPieceBytes) {
    Request& piece = waiting_.emplace_back(message);
    piece.kind = Request::Kind::piece;
    piece.bytes = kPieceBytes;
    message.from += kPieceBytes;
    message.to += kPieceBytes;
  }
  waiting_.push_back(message);
}

void RequestQueue::post(Request request, std::vector<Request>& batch) {
  request.number = ++posted_;
  unsignalled_bytes_ += request.bytes;
  request.signalled =
      ++unsignalled_requests_ == kSignalEveryRequests || unsignalled_bytes_ >= kPieceBytes;
  if (request.signalled) unsignalled_bytes_ = unsignalled_requests_ = 0;
  batch.push_back(request);
}

void RequestQueue::take(std::vector<Request>& batch, bool heartbeat) {
  batch.clear();
  // Grants overtake messages, or two ends without credits would wait for each other.
  if (owed_credits_ >= kLeastGrant && has_room())
    post({.kind = Request::Kind::grant, .immediate = std::exchange(owed_credits_, 0)}, batch);
  for (; !waiting_.empty() && credits_ > 0 && has_room(); waiting_.pop_front()) {
    if (waiting_.front().kind == Request::Kind::message) --credits_;
    post(waiting_.front(), batch);
    last_message_ = posted_;
  }
  if (heartbeat && !awaits_completion()) post({.kind = Request::Kind::heartbeat}, batch);
  if (batch.empty()) return;
  // Nothing may follow, and only a completion can tell that the batch has landed.
  batch.back().signalled = true;
  unsignalled_bytes_ = unsignalled_requests_ = 0;
}

KeepAlive::Health KeepAlive::take(Clock::time_point now, bool acknowledged, bool awaiting) {
  const std::chrono::duration<double> gap = now - last_taken_.value_or(now);
  last_taken_ = now;
  const bool changed = std::exchange(awaiting_, awaiting) != awaiting;
  quiet_seconds_ =
      acknowledged || changed ? 0 : quiet_seconds_ + std::min(gap.count(), kLongestGapSeconds);
  if (awaiting) return quiet_seconds_ >= timeout_seconds_ ? Health::lost : Health::healthy;
  if (quiet_seconds_ < kHeartbeatSeconds) return Health::healthy;
  awaiting_ = true;
  quiet_seconds_ = 0;
  return Health::needs_heartbeat;
}

}  // namespace riser::verbs
