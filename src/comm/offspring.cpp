#include "comm/offspring.hpp"

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "watch/watchdog.hpp"

namespace riser {
namespace {

/// Watches the parent's board for a rank whose own call was refused.
class Refusals {
 public:
  /// A rank that was refused itself expects the others to try again, as it does.
  explicit Refusals(Watchdog& parent) : board_(parent.board()) {
    const std::uint64_t last = parent.seat().child.exchange(0);
    patient_ = last == Seat::kDeclined;
    if (last != 0) parent.announce_child();
  }

  void check(int member) const {
    constexpr double kGraceSeconds = 2;
    constexpr double kRecentSeconds = 60;
    const Seat& seat = board_.seat(member);
    if (patient_ || seat.child != Seat::kDeclined) return;
    const double waited = seconds_since(since_);
    const double age = seconds_since(seat.child_failure.time());
    if (std::min(waited, age) < kGraceSeconds || age > waited + kRecentSeconds) return;
    if (const auto cause = seat.child_failure.read()) throw Error(*cause);
  }

 private:
  const Board& board_;
  bool patient_;
  std::uint64_t since_ = board_time();
};

void post_child_failure(Watchdog& parent, const Error& error, std::uint64_t child) {
  parent.seat().child = 0;
  parent.seat().child_failure.post(error);
  parent.seat().child = child;
  parent.announce_child();
}

Error of_parent_rank(const Rank& parent, ErrorCode code, const Error& error) {
  return {code, formatted("rank {} of the parent communicator: {}", parent.rank(), error.what())};
}

/// Until a rank has a seat on the child's board, only the parent's shows what becomes of it.
void require_coming(const Board& parent, int member, const JobId& child) {
  const Seat& seat = parent.seat(member);
  if (const auto cause = seat.child == child.name[0] ? seat.child_failure.read() : std::nullopt)
    throw Error(*cause);
  if (const Standing standing = seat.standing; !standing.attends()) {
    fail(ErrorCode::remote, "rank {} (process {}) of the parent communicator {}", member,
         seat.process.pid, describe_departure(standing));
  }
}

/// The first rank of a child that spans machines admits the others at a port of its own, which they
/// learn from its seat on the parent's board.
void arrange_calls(const Bootstrap& parent, const std::vector<int>& members, JobId& id,
                   Origin& origin) {
  const int home = parent.machine_of(members[0]);
  const auto is_at_home = [&](int member) { return parent.machine_of(member) == home; };
  if (std::ranges::all_of(members, is_at_home)) return;
  constexpr std::uint64_t kPortBits = 0xffff;
  const std::uint64_t mark = id.name[0] & ~kPortBits;
  Watchdog& watchdog = parent.watchdog();
  origin.announce_port = [&watchdog, mark](std::uint16_t port) {
    watchdog.seat().child_port = mark | port;
    watchdog.announce_child();
  };
  if (is_at_home(parent.rank())) return;
  id.machine = 0;
  id.addresses = parent.roster().addresses_of_rank(members[0]);
  origin.find_port = [&seat = watchdog.board().seat(members[0]), mark] {
    const std::uint64_t word = seat.child_port;
    return static_cast<std::uint16_t>((word & ~kPortBits) == mark ? word : 0);
  };
}

/// `members` are the parent's ranks, in their new order.
std::shared_ptr<Rank> make_child(const Rank& parent, JobId id, const std::vector<int>& members,
                                 const Settings& settings, Origin origin) {
  Watchdog& watchdog = parent.control_channel().watchdog();
  arrange_calls(parent.control_channel(), members, id, origin);
  const Refusals refusals(watchdog);
  origin.first_rank = formatted("rank {} (process {}) of the parent communicator", members[0],
                                watchdog.board().seat(members[0]).process.pid);
  origin.check_parent = [&] {
    for (const int member : members) {
      require_coming(watchdog.board(), member, id);
      refusals.check(member);
    }
  };
  const auto rank = static_cast<int>(std::ranges::find(members, parent.rank()) - members.begin());
  try {
    return std::make_shared<Rank>(id, rank, static_cast<int>(members.size()), parent.card(),
                                  settings, origin);
  } catch (const std::exception&) {
    const Error error = current_error();
    const bool aborted = origin.aborted.stop_requested();
    const bool echoes = error.code() == ErrorCode::remote && !aborted;
    post_child_failure(
        watchdog,
        echoes ? error : of_parent_rank(parent, aborted ? ErrorCode::remote : error.code(), error),
        id.name[0]);
    throw;
  }
}

}  // namespace

std::shared_ptr<Rank> split(Rank& parent, std::optional<int> color, int key,
                            const Settings& settings, Origin origin) {
  const JobId family = parent.next_child_id("split");
  const Refusals refusals(parent.control_channel().watchdog());
  const auto vigil = [&] {
    if (origin.aborted.stop_requested())
      fail(ErrorCode::remote, "rank {} aborted a split", parent.rank());
    for (int member = 0; member < parent.size(); ++member) refusals.check(member);
  };
  const std::vector<std::string> wishes =
      parent.control_channel().all_gather(color ? formatted("{} {}", *color, key) : "", vigil);
  if (!color) return nullptr;

  std::multimap<int, int> by_key;
  for (int rank = 0; rank < parent.size(); ++rank) {
    int their_color = 0;
    int their_key = 0;
    if (std::istringstream(wishes[rank]) >> their_color >> their_key && their_color == *color)
      by_key.emplace(their_key, rank);
  }
  std::vector<int> members;
  for (const auto& entry : by_key) members.push_back(entry.second);
  return make_child(parent, family.child(std::to_string(*color)), members, settings,
                    std::move(origin));
}

void decline_child(const Rank& parent, const Error& error) {
  post_child_failure(parent.control_channel().watchdog(),
                     of_parent_rank(parent, ErrorCode::invalid_usage, error), Seat::kDeclined);
}

std::shared_ptr<Rank> shrink(Rank& parent, const std::set<int>& excluded, const Settings& settings,
                             Origin origin) {
  std::vector<int> members;
  std::string purpose = "shrink to";
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (excluded.contains(rank)) continue;
    members.push_back(rank);
    purpose += formatted(" {}", rank);
  }
  return make_child(parent, parent.next_child_id(purpose), members, settings, std::move(origin));
}

}  // namespace riser
