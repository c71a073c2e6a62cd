#include <algorithm>
#include <cerrno>
#include <chrono>

#include "base/error.hpp"
#include "socket/connect.hpp"

namespace riser::tcp {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// A crowded listener drops clients that are slow to send their hello, and lost packets can make a
/// neighbour seem absent.
constexpr int kMostHangUps = 3;
constexpr int kMostUnreachableTries = 2;

}  // namespace

struct AsyncConnect::Attempt {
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

  void set_stage(Stage next, std::string text) {
    stage = next;
    outcome = std::move(text);
    if (stage == Stage::idle || ended()) socket = {};
  }

  void handle_error(int error) {
    if (error == ECONNREFUSED) {
      set_stage(Stage::refused, "has nobody listening");
    } else if (error == ECONNRESET || error == EPIPE) {
      set_stage(tries < kMostHangUps ? Stage::idle : Stage::refused, "hung up");
    } else {
      set_stage(
          error == EHOSTUNREACH && tries < kMostUnreachableTries ? Stage::idle : Stage::unreachable,
          formatted("is out of reach ({})", cause_of(error)));
    }
  }

  void check_keep_alive() try { keep_alive.require(socket); } catch (const Error&) {
    set_stage(Stage::unreachable, "took the connection, and then its node fell silent");
  }

  /// Why what has come so far is not from the service, or nothing.
  [[nodiscard]] std::optional<std::string> rejection(const Secret& secret) const {
    if (!answer.has_preamble()) return std::nullopt;
    const handshake::Preamble& preamble = answer.message.preamble;
    if (!preamble.is_ours()) return "is another program";
    if (preamble.version != handshake::kVersion) {
      return formatted("speaks version {} of Riser's protocol, and this process version {}",
                       preamble.version, handshake::kVersion);
    }
    if (preamble.kind != handshake::Kind::answer) return "is another job or rank";
    if (answer.whole() && !handshake::is_authentic(secret, hello, answer.message))
      return "lacks the job's secret";
    return std::nullopt;
  }
};

AsyncConnect::AsyncConnect(std::span<const Address> addresses, const ServiceId& service,
                           const Secret& secret, std::uint64_t client, double timeout_seconds)
    : service_(service), secret_(secret), client_(client), timeout_(timeout_seconds) {
  for (const Address& address : connect_order(addresses)) attempts_.push_back({address});
}

AsyncConnect::AsyncConnect(AsyncConnect&&) noexcept = default;
AsyncConnect& AsyncConnect::operator=(AsyncConnect&&) noexcept = default;
AsyncConnect::~AsyncConnect() = default;

bool AsyncConnect::next_is_due() const {
  if (started_ == 0 || attempts_[started_ - 1].ended()) return true;
  const Attempt& latest = attempts_[started_ - 1];
  const double lead = latest.stage == Attempt::Stage::connected ? timeouts::kHeadStartOnceConnected
                                                                : timeouts::kHeadStart;
  return Seconds(Clock::now() - latest.start).count() >=
         std::min(lead, timeouts::kAllHeadStarts / static_cast<double>(attempts_.size()));
}

void AsyncConnect::connect(Attempt& attempt) const {
  SystemAddress peer(attempt.address);
  attempt.socket = open_socket(peer.family());
  if (attempt.tries++ == 0) attempt.start = Clock::now();
  if (!attempt.socket) return attempt.handle_error(EAFNOSUPPORT);
  if (::connect(attempt.socket.get(), peer.get(), peer.length) != 0 && errno != EINPROGRESS)
    return attempt.handle_error(errno);
  attempt.hello = handshake::make_hello(secret_, service_, client_);
  attempt.answer = {};
  attempt.keep_alive = {};
  attempt.set_stage(Attempt::Stage::connecting, "is silent");
}

bool AsyncConnect::advance(Attempt& attempt) const {
  using enum Attempt::Stage;
  int error = 0;
  if (attempt.stage == connecting) {
    error = handshake::send(attempt.socket, attempt.hello);
    if (error == EAGAIN) return false;
    if (error == 0) attempt.set_stage(connected, "took the connection but said nothing");
  } else if (attempt.stage == connected) {
    error = attempt.answer.receive(attempt.socket);
    if (auto rejection = attempt.rejection(secret_)) {
      attempt.set_stage(refused, std::move(*rejection));
      return false;
    }
    if (attempt.answer.whole()) {
      error = handshake::send(
          attempt.socket, handshake::make_proof(secret_, attempt.hello, attempt.answer.message));
      if (error == 0) return true;
    }
    if (error == 0) attempt.check_keep_alive();
  }
  if (error != 0) attempt.handle_error(error);
  return false;
}

Socket AsyncConnect::poll() {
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
      if (waits_for_unresponsive_ && was_connected && attempt.stage == Attempt::Stage::idle) {
        // It has woken and hung up, and the new try needs time of its own.
        timeout_ = Deadline(timeout_.seconds());
        late = false;
      }
    } while (attempt.stage == Attempt::Stage::idle);
  }
  if (waits_for_unresponsive_ && has_unresponsive()) return {};
  if (late || std::ranges::all_of(attempts_, &Attempt::ended)) give_up();
  return {};
}

bool AsyncConnect::has_unresponsive() const {
  return std::ranges::count(attempts_, Attempt::Stage::connected, &Attempt::stage) > 0;
}

void AsyncConnect::give_up() {
  std::vector<std::string> outcomes;
  bool refused = !attempts_.empty();
  const bool unresponsive = has_unresponsive();
  for (const Attempt& attempt : attempts_) {
    outcomes.push_back(formatted("{} {}", attempt.address.text(), attempt.outcome));
    refused = refused && attempt.stage == Attempt::Stage::refused;
  }
  attempts_.clear();
  throw ConnectError(outcomes.empty() ? "it has no address" : join(outcomes, "; "), refused,
                     unresponsive);
}

void AsyncConnect::watch(std::vector<pollfd>& watched) const {
  for (const Attempt& attempt : attempts_) {
    const short event = attempt.stage == Attempt::Stage::connecting ? POLLOUT : POLLIN;
    if (attempt.socket) watched.push_back({attempt.socket.get(), event, 0});
  }
}

}  // namespace riser::tcp
