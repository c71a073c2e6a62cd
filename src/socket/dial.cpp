#include <algorithm>
#include <cerrno>
#include <chrono>

#include "base/error.hpp"
#include "socket/calls.hpp"

namespace riser::tcp {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kHeadStart{0.1};
/// An address that has taken the connection is most likely the right one, and only busy.
constexpr Seconds kHeadStartOnceConnected{0.5};
/// All addresses are under way within this time, however many they are.
constexpr Seconds kAllHeadStarts{3};
/// A crowded listener hangs up on callers that are slow to speak, and lost packets can make a
/// neighbour seem absent.
constexpr int kMostHangUps = 3;
constexpr int kMostAbsences = 2;

}  // namespace

struct Dial::Attempt {
  enum class Stage : std::uint8_t { idle, connecting, connected, refused, unreachable };

  Address address;
  Stage stage = Stage::idle;
  Socket socket{};
  Clock::time_point start{};
  int tries = 0;
  KeepAlive keep_alive{};
  handshake::Hello hello{};
  handshake::Incoming<handshake::Answer> answer{};
  std::string outcome = "was not tried";

  [[nodiscard]] bool ended() const { return stage >= Stage::refused; }

  void reach(Stage next, std::string text) {
    stage = next;
    outcome = std::move(text);
    if (stage == Stage::idle || ended()) socket = {};
  }

  void stumble(int error) {
    if (error == ECONNREFUSED) {
      reach(Stage::refused, "has nobody listening");
    } else if (error == ECONNRESET || error == EPIPE) {
      reach(tries < kMostHangUps ? Stage::idle : Stage::refused, "hung up");
    } else {
      reach(error == EHOSTUNREACH && tries < kMostAbsences ? Stage::idle : Stage::unreachable,
            formatted("is out of reach ({})", cause_of(error)));
    }
  }

  void take_keep_alive() try { keep_alive.require(socket); } catch (const Error&) {
    reach(Stage::unreachable, "took the connection, and then its node fell silent");
  }

  /// Why what has come so far is not from the callee, or nothing.
  [[nodiscard]] std::optional<std::string> objection(const Secret& secret) const {
    if (!answer.has_preamble()) return std::nullopt;
    const handshake::Preamble& preamble = answer.message.preamble;
    if (!preamble.is_ours()) return "is another program";
    if (preamble.version != handshake::kVersion) {
      return formatted("speaks version {} of Riser's protocol, and this process version {}",
                       preamble.version, handshake::kVersion);
    }
    if (preamble.kind != handshake::Kind::answer) return "is another job or rank";
    if (answer.whole() && !handshake::is_genuine(secret, hello, answer.message))
      return "lacks the job's secret";
    return std::nullopt;
  }
};

Dial::Dial(std::span<const Address> addresses, const ServiceId& callee, const Secret& secret,
           std::uint64_t caller, double timeout_seconds)
    : callee_(callee), secret_(secret), caller_(caller), timeout_(timeout_seconds) {
  for (const Address& address : dialling_order(addresses)) attempts_.push_back({address});
}

Dial::Dial(Dial&&) noexcept = default;
Dial& Dial::operator=(Dial&&) noexcept = default;
Dial::~Dial() = default;

bool Dial::next_is_due() const {
  if (started_ == 0 || attempts_[started_ - 1].ended()) return true;
  const Attempt& latest = attempts_[started_ - 1];
  const Seconds lead =
      latest.stage == Attempt::Stage::connected ? kHeadStartOnceConnected : kHeadStart;
  return Clock::now() - latest.start >= std::min(lead, kAllHeadStarts / attempts_.size());
}

void Dial::connect(Attempt& attempt) const {
  SystemAddress peer(attempt.address);
  attempt.socket = open_socket(peer.family());
  if (attempt.tries++ == 0) attempt.start = Clock::now();
  if (!attempt.socket) return attempt.stumble(EAFNOSUPPORT);
  if (::connect(attempt.socket.get(), peer.get(), peer.length) != 0 && errno != EINPROGRESS)
    return attempt.stumble(errno);
  attempt.hello = handshake::make_hello(secret_, callee_, caller_);
  attempt.answer = {};
  attempt.keep_alive = {};
  attempt.reach(Attempt::Stage::connecting, "is silent");
}

bool Dial::advance(Attempt& attempt) const {
  using enum Attempt::Stage;
  int error = 0;
  if (attempt.stage == connecting) {
    error = handshake::say(attempt.socket, attempt.hello);
    if (error == EAGAIN) return false;
    if (error == 0) attempt.reach(connected, "took the connection but said nothing");
  } else if (attempt.stage == connected) {
    error = attempt.answer.hear(attempt.socket);
    if (auto objection = attempt.objection(secret_)) {
      attempt.reach(refused, std::move(*objection));
      return false;
    }
    if (attempt.answer.whole()) {
      error = handshake::say(attempt.socket,
                             handshake::make_proof(secret_, attempt.hello, attempt.answer.message));
      if (error == 0) return true;
    }
    if (error == 0) attempt.take_keep_alive();
  }
  if (error != 0) attempt.stumble(error);
  return false;
}

Socket Dial::poll() {
  // Taken first, so that an answer that came in time is not missed by a slow thread.
  bool late = timeout_.passed();
  for (std::size_t index = 0; index < attempts_.size(); ++index) {
    if (index == started_ && !next_is_due()) break;
    started_ = std::max(started_, index + 1);
    Attempt& attempt = attempts_[index];
    do {
      if (attempt.stage == Attempt::Stage::idle) connect(attempt);
      const bool was_connected = attempt.stage == Attempt::Stage::connected;
      if (advance(attempt)) {
        Socket socket = std::move(attempt.socket);
        attempts_.clear();
        return socket;
      }
      if (waits_for_the_unheard_ && was_connected && attempt.stage == Attempt::Stage::idle) {
        // It has woken and hung up, and the new try needs time of its own.
        timeout_ = Deadline(timeout_.seconds());
        late = false;
      }
    } while (attempt.stage == Attempt::Stage::idle);
  }
  if (waits_for_the_unheard_ && has_unheard()) return {};
  if (late || std::ranges::all_of(attempts_, &Attempt::ended)) give_up();
  return {};
}

bool Dial::has_unheard() const {
  return std::ranges::count(attempts_, Attempt::Stage::connected, &Attempt::stage) > 0;
}

void Dial::give_up() {
  std::vector<std::string> outcomes;
  bool refused = !attempts_.empty();
  const bool unheard = has_unheard();
  for (const Attempt& attempt : attempts_) {
    outcomes.push_back(formatted("{} {}", attempt.address.text(), attempt.outcome));
    refused = refused && attempt.stage == Attempt::Stage::refused;
  }
  attempts_.clear();
  throw Unanswered(outcomes.empty() ? "it has no address" : join(outcomes, "; "), refused, unheard);
}

void Dial::watch(std::vector<pollfd>& watched) const {
  for (const Attempt& attempt : attempts_) {
    const short event = attempt.stage == Attempt::Stage::connecting ? POLLOUT : POLLIN;
    if (attempt.socket) watched.push_back({attempt.socket.get(), event, 0});
  }
}

}  // namespace riser::tcp
