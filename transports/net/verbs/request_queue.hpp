// When a connection may post what, and when its peer counts as gone. It needs no device.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

namespace riser::verbs {

struct Request {
  enum class Kind : std::uint8_t {
    message,    ///< A write with immediate. It uses up a credit and one of the peer's receives.
    piece,      ///< A plain write, which carries a leading part of a large message.
    grant,      ///< A send, whose immediate counts credits. It uses up a spare receive.
    heartbeat,  ///< A write of nothing, which the peer's adapter answers by itself.
  };

  Kind kind = Kind::message;
  bool signalled = false;
  std::uint32_t immediate = 0;
  std::uint32_t bytes = 0;
  std::uint32_t from_key = 0;
  std::uint32_t to_key = 0;
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::uint64_t number = 0;  ///< Counts posted requests, from 1.
};

/// Keeps one end within its own send queue and its peer's receives, so that neither can overflow
/// however long the peer stays away.
class RequestQueue {
 public:
  static constexpr std::uint32_t kSendDepth = 128;
  static constexpr std::uint32_t kCredits = 480;
  static constexpr std::uint32_t kLeastGrant = kCredits / 4;
  /// No more grants can be under way than the credits make up.
  static constexpr std::uint32_t kReceiveDepth = kCredits + kCredits / kLeastGrant;

  void queue(Request message);
  /// Replaces `batch` with what is to be posted now, in order.
  void take(std::vector<Request>& batch, bool heartbeat = false);

  /// This request has completed, and so have all before it.
  void completed(std::uint64_t number) { completed_ = number; }
  /// The receives that these used up must be posted again before the next take().
  void received_message() { ++owed_credits_; }
  void received_grant(std::uint32_t credits) { credits_ += credits; }

  [[nodiscard]] bool flushed() const { return waiting_.empty() && completed_ >= last_message_; }
  [[nodiscard]] bool awaits_completion() const { return completed_ != posted_; }

 private:
  [[nodiscard]] bool has_room() const { return posted_ - completed_ < kSendDepth; }
  void post(Request request, std::vector<Request>& batch);

  std::deque<Request> waiting_;
  std::uint32_t credits_ = kCredits;
  std::uint32_t owed_credits_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t last_message_ = 0;
  std::uint32_t unsignalled_requests_ = 0;
  std::uint64_t unsignalled_bytes_ = 0;
};

/// Judges a path by its acknowledgements.
class KeepAlive {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Health : std::uint8_t { healthy, needs_heartbeat, lost };

  explicit KeepAlive(double timeout_seconds) : timeout_seconds_(timeout_seconds) {}

  /// `acknowledged` says whether a request has completed since the last time, and `awaiting`
  /// whether one is still under way.
  [[nodiscard]] Health take(Clock::time_point now, bool acknowledged, bool awaiting);

 private:
  double timeout_seconds_;
  std::optional<Clock::time_point> last_taken_;
  bool awaiting_ = false;
  double quiet_seconds_ = 0;
};

}  // namespace riser::verbs
