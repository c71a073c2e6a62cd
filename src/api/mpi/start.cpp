#include "api/mpi/start.hpp"

#include <sys/resource.h>

#include <atomic>
#include <future>
#include <limits>
#include <mutex>
#include <utility>

#include "api/mpi/cards.hpp"
#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"
#include "base/threads.hpp"
#include "base/timeouts.hpp"
#include "comm/comm.hpp"

namespace riser::mpi {
namespace {

/// Each takes descriptors and shared memory, and MPI programs may keep thousands of communicators.
constexpr int kMaxHostComms = 64;
constexpr std::chrono::microseconds kStartPoll(200);

using EncodedId = std::array<std::byte, JobId::kEncodedBytes>;

/// What one Comm may take of the process's resources, for as long as this exists.
class Reservation {
 public:
  Reservation(int ranks, bool is_local, bool on_host)
      : descriptors_(is_local ? 2 : 4 + ranks), host_comms_(on_host ? 1 : 0) {
    auto& total = process_wide<Total>();
    const std::scoped_lock lock(total.mutex);
    total.descriptors += descriptors_;
    total.host_comms += host_comms_;
    // All Comms share the control plane's sockets.
    total.shared_descriptors = std::max<rlim_t>(total.shared_descriptors, 16 + 2 * ranks);
    if (on_host && total.host_comms > kMaxHostComms) {
      shortage_ = formatted("a rank already has {} on Riser", kMaxHostComms);
    } else if (!make_room_for_descriptors(total)) {
      shortage_ = "it would take too many of a rank's file descriptors (ulimit -n)";
    }
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    auto& total = process_wide<Total>();
    const std::scoped_lock lock(total.mutex);
    total.descriptors -= descriptors_;
    total.host_comms -= host_comms_;
  }

  /// Why the Comm must not start, or empty.
  [[nodiscard]] const std::string& shortage() const { return shortage_; }

 private:
  struct Total {
    std::mutex mutex;
    int host_comms = 0;
    rlim_t descriptors = 0;
    rlim_t shared_descriptors = 0;
    rlim_t added_to_limit = 0;
  };

  /// Raises the soft limit by what Riser may take, which leaves the program all of its own. Where
  /// the hard limit forbids that, Riser may have a quarter.
  static bool make_room_for_descriptors(Total& total) {
    const rlim_t wanted = total.descriptors + total.shared_descriptors;
    rlimit limit{};
    if (wanted <= total.added_to_limit || getrlimit(RLIMIT_NOFILE, &limit) != 0) return true;
    const rlim_t rise = std::min(wanted - total.added_to_limit, limit.rlim_max - limit.rlim_cur);
    limit.rlim_cur += rise;
    if (setrlimit(RLIMIT_NOFILE, &limit) == 0) total.added_to_limit += rise;
    return wanted - total.added_to_limit <= limit.rlim_cur / 4;
  }

  rlim_t descriptors_;
  int host_comms_;
  std::string shortage_;
};

struct ReservedComm {
  std::unique_ptr<Reservation> reservation;
  std::shared_ptr<Comm> comm;
};

/// Collective. Says whether `step` succeeded on all ranks. If not, one of them logs the cause.
bool all_succeed(Peers& peers, std::string_view consequence, const std::function<void()>& step) {
  constexpr int kSuccess = std::numeric_limits<int>::max();
  int vote = kSuccess;
  std::string cause;
  try {
    step();
  } catch (const std::exception&) {
    const Error error = current_error();
    // A remote error is the result of another.
    vote = peers.rank() + (error.code() == ErrorCode::remote ? peers.size() : 0);
    cause = error.what();
  }
  const int first = peers.least(vote);
  if (first != kSuccess && first == vote) log(LogLevel::warn, "{}: {}", consequence, cause);
  return first == kSuccess;
}

/// Joins on a thread, while this one keeps asking how the others fare. So MPI makes progress, and
/// a rank that cannot reach the rest does not leave them waiting.
class PendingInit {
 public:
  PendingInit(const EncodedId& id, std::optional<int> card, const Settings& settings,
              Peers& peers) {
    const Origin origin{.name = peers.name(), .aborted = cancellation_.get_token()};
    const auto join = [=, this, rank = peers.rank(), size = peers.size()] {
      try {
        outcome_.set_value(
            std::make_shared<Comm>(JobId::decode(id), rank, size, card, settings, origin));
        state_ = kJoined;
      } catch (const std::exception&) {
        give_up();
      }
    };
    try {
      thread_ = start_thread("riser-start", join);
    } catch (const std::exception&) {
      give_up();
    }
  }
  PendingInit(const PendingInit&) = delete;
  PendingInit& operator=(const PendingInit&) = delete;
  ~PendingInit() {
    if (!all_joined_) cancellation_.request_stop();
    if (thread_.joinable()) thread_.join();
  }

  /// Collective. If any rank fails, it throws its error, and the others get null.
  std::shared_ptr<Comm> finish(Peers& peers) {
    const Deadline deadline(timeouts::kMpiStart);
    int own = kPending;
    int least = kPending;
    while (least == kPending) {
      joined_.wait_for(kStartPoll);
      own = state_;
      least = peers.least(own == kPending && deadline.passed() ? kFailed : own);
    }
    all_joined_ = least == kJoined;
    if (all_joined_ || own == kFailed) return joined_.get();
    if (deadline.passed())
      fail(ErrorCode::system, "the ranks did not meet within {} s", timeouts::kMpiStart);
    return nullptr;
  }

 private:
  /// In the order in which they outvote each other.
  static constexpr int kFailed = 0;
  static constexpr int kPending = 1;
  static constexpr int kJoined = 2;

  void give_up() {
    outcome_.set_exception(std::current_exception());
    state_ = kFailed;
  }

  std::stop_source cancellation_;
  std::promise<std::shared_ptr<Comm>> outcome_;
  std::future<std::shared_ptr<Comm>> joined_ = outcome_.get_future();
  std::atomic<int> state_{kPending};
  bool all_joined_ = false;
  std::thread thread_;
};

/// Collective.
bool share_one_node(Peers& peers) {
  std::uint64_t first = this_node();
  peers.broadcast(std::as_writable_bytes(std::span(&first, 1)));
  return peers.least(first == this_node() ? 1 : 0) == 1;
}

}  // namespace

std::shared_ptr<Comm> start_comm(std::optional<int> card, std::string_view consequence,
                                 Peers& peers) {
  const DefaultFloatMode mode;
  const std::string heading =
      formatted("an MPI communicator of {} ranks {}", peers.size(), consequence);
  // Then no port needs to be opened.
  const bool is_local = share_one_node(peers);
  const auto reserved = std::make_shared<ReservedComm>();
  reserved->reservation = std::make_unique<Reservation>(peers.size(), is_local, !card);
  const std::string& shortage = reserved->reservation->shortage();
  if (!shortage.empty()) log(LogLevel::info, "{}: {}", heading, shortage);
  if (peers.least(shortage.empty() ? 1 : 0) == 0) return nullptr;

  Settings settings;
  EncodedId id{};
  const auto prepare = [&] {
    settings = Settings::from_environment();
    require_usable_runtime();
    if (peers.rank() == 0) (is_local ? JobId::create() : JobId::create_open()).encode(id);
  };
  if (!all_succeed(peers, heading, prepare)) return nullptr;
  peers.broadcast(id);

  const auto join = [&] { reserved->comm = PendingInit(id, card, settings, peers).finish(peers); };
  all_succeed(peers, heading, join);
  return reserved->comm ? std::shared_ptr<Comm>(reserved, reserved->comm.get()) : nullptr;
}

}  // namespace riser::mpi
