#include "comm/split.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "ras/watchdog.hpp"

namespace riser {
namespace {

/// Watches the parent's status table for a rank whose own call was refused.
class Refusals {
 public:
  /// A rank that was refused itself expects the others to try again, as it does.
  explicit Refusals(Watchdog& parent) : table_(parent.table()) {
    // The failure of an earlier child stays, since its other ranks may not have seen it yet.
    std::uint64_t declined = RankStatus::kDeclined;
    expects_retry_ = parent.status().child.compare_exchange_strong(declined, 0);
    if (expects_retry_) parent.announce_child();
  }

  [[nodiscard]] std::optional<Error> of(int member) const {
    const RankStatus& status = table_.status(member);
    if (expects_retry_ || status.child != RankStatus::kDeclined) return std::nullopt;
    const double waited = seconds_since(since_);
    const double age = seconds_since(status.child_failure.time());
    if (std::min(waited, age) < timeouts::kSecondTry || age > waited + timeouts::kRecentRefusal)
      return std::nullopt;
    return status.child_failure.read();
  }

 private:
  const StatusTable& table_;
  bool expects_retry_;
  std::uint64_t since_ = node_time();
};

void post_child_failure(Watchdog& parent, const Error& error, std::uint64_t child) {
  parent.status().child = 0;
  parent.status().child_failure.post(error);
  parent.status().child = child;
  parent.announce_child();
}

Error of_parent_rank(const Comm& parent, ErrorCode code, const Error& error) {
  return {code, formatted("rank {} of the parent communicator: {}", parent.rank(), error.what())};
}

/// A split, a shrink or a grow. It is equal on the ranks that have asked for its purpose equally
/// often.
class Attempt {
 public:
  Attempt(Comm& parent, const std::string& purpose)
      : family_(parent.bootstrap().id().child(purpose)),
        number_(parent.next_child_number(purpose)) {}

  [[nodiscard]] JobId id() const { return family_.child(std::to_string(number_)); }
  /// For RankStatus::child, where the smallest values mean other things.
  [[nodiscard]] std::uint64_t mark() const { return (family_.name[0] | 1) << 32 | number_; }
  /// A rank that has failed a later attempt has given this one up too.
  [[nodiscard]] bool is_failed_by(std::uint64_t failed_mark) const {
    return failed_mark >> 32 == mark() >> 32 && failed_mark >= mark();
  }

 private:
  JobId family_;
  std::uint32_t number_;
};

/// Whether a child needs its parent to be sound. The ranks of a split may not all have heard its
/// colours, and those that did not then go on to something else.
enum class Parent : std::uint8_t { must_work, may_be_broken };

/// Until a rank has entered the child's status table, only the parent's shows its state. That also
/// has the numbers by which callers know the ranks.
class Members {
 public:
  Members(const StatusTable& parent, const std::vector<int>& ranks, const Attempt& attempt,
          Parent need)
      : parent_(parent), ranks_(ranks), attempt_(attempt), need_(need) {}

  /// Why the child cannot start. A kill wins over what may be its effects.
  [[nodiscard]] std::optional<Error> obstacle() const {
    std::optional<Error> failure;
    std::optional<Error> departure;
    bool awaits_verdict = false;
    for (const int member : ranks_) {
      const RankStatus& status = parent_.status(member);
      awaits_verdict = awaits_verdict || died_unexplained(status);
      if (const RankState state = status.state; !state.is_active()) {
        Error error(ErrorCode::remote,
                    formatted("rank {} (process {}) of the parent communicator {}", member,
                              status.process.pid, describe_departure(state)));
        if (state.presence == Presence::killed) return error;
        if (!departure) departure = error;
      }
      if (!failure && attempt_.is_failed_by(status.child)) failure = status.child_failure.read();
      if (!failure && need_ == Parent::must_work) failure = status.failure.read();
    }
    if (awaits_verdict && !departure) return std::nullopt;
    return failure ? failure : departure;
  }

  /// For an error that came from another rank of the child, and has the child's numbers.
  [[nodiscard]] Error cause_of(const Error& remote_error) const {
    std::optional<Error> cause;
    if (poll_until(timeouts::kExplanation, [&] { return (cause = obstacle()).has_value(); }))
      return *cause;
    return {remote_error.code(), formatted("in the new communicator: {}", remote_error.what())};
  }

 private:
  const StatusTable& parent_;
  const std::vector<int>& ranks_;
  const Attempt& attempt_;
  Parent need_;
};

/// The first rank of a child that spans nodes admits the others at its process's port. They learn
/// from its entry in the parent's status table when it is ready, and where.
void set_up_root_address(const Comm& parent, const std::vector<int>& members, JobId& id,
                         Origin& origin) {
  const int home = parent.bootstrap().node_of(members[0]);
  const auto is_at_home = [&](int member) { return parent.bootstrap().node_of(member) == home; };
  if (std::ranges::all_of(members, is_at_home)) return;
  constexpr std::uint64_t kPortBits = 0xffff;
  const std::uint64_t mark = id.name[0] & ~kPortBits;
  Watchdog& watchdog = parent.watchdog();
  origin.announce_port = [&watchdog, mark](std::uint16_t port) {
    watchdog.status().child_port = mark | port;
    watchdog.announce_child();
  };
  if (is_at_home(parent.rank())) return;
  id.node = 0;
  id.addresses = parent.bootstrap().directory().addresses_of_rank(members[0]);
  origin.find_port = [&status = watchdog.table().status(members[0]), mark] {
    const std::uint64_t word = status.child_port;
    return static_cast<std::uint16_t>((word & ~kPortBits) == mark ? word : 0);
  };
}

/// `members` are the parent's ranks, in their new order. `newcomers` more follow them.
std::shared_ptr<Comm> make_child(const Comm& parent, const Attempt& attempt, JobId id,
                                 const std::vector<int>& members, Parent need,
                                 const Settings& settings, Origin origin, int newcomers = 0) {
  Watchdog& watchdog = parent.watchdog();
  if (!id.has_creator()) set_up_root_address(parent, members, id, origin);
  const Refusals refusals(watchdog);
  origin.first_rank = formatted("rank {} (process {}) of the parent communicator", members[0],
                                watchdog.table().status(members[0]).process.pid);
  const Members others(watchdog.table(), members, attempt, need);
  std::optional<Error> seen;
  origin.check_parent = [&] {
    seen = others.obstacle();
    for (auto member = members.begin(); !seen && member != members.end(); ++member)
      seen = refusals.of(*member);
    if (seen) throw Error(*seen);
  };
  const auto rank = static_cast<int>(std::ranges::find(members, parent.rank()) - members.begin());
  try {
    return std::make_shared<Comm>(id, rank, static_cast<int>(members.size()) + newcomers,
                                  parent.card(), settings, origin);
  } catch (const std::exception&) {
    const Error error = current_error();
    const bool aborted = origin.aborted.stop_requested();
    if (aborted || (!seen && error.code() != ErrorCode::remote)) {
      post_child_failure(watchdog,
                         of_parent_rank(parent, aborted ? ErrorCode::remote : error.code(), error),
                         attempt.mark());
      throw;
    }
    const Error cause = seen ? *seen : others.cause_of(error);
    post_child_failure(watchdog, cause, attempt.mark());
    throw Error(cause);
  }
}

/// An allgather that a refused or aborted rank ends.
std::vector<std::string> gather_requests(const Comm& parent, const std::string& request,
                                         const Origin& origin, const char* call) {
  const Refusals refusals(parent.watchdog());
  return parent.bootstrap().all_gather(request, [&] {
    if (origin.aborted.stop_requested())
      fail(ErrorCode::remote, "rank {} aborted a {}", parent.rank(), call);
    for (int member = 0; member < parent.size(); ++member) {
      if (const auto cause = refusals.of(member)) throw Error(*cause);
    }
  });
}

std::shared_ptr<Comm> split_working(Comm& parent, std::optional<int> color, int key,
                                    const Settings& settings, Origin origin) {
  const Attempt attempt(parent, "split");
  const std::vector<std::string> requests =
      gather_requests(parent, color ? encode(*color, key) : "", origin, "split");
  if (!color) return nullptr;

  std::multimap<int, int> by_key;
  for (int rank = 0; rank < parent.size(); ++rank) {
    MessageReader request(requests[rank]);
    if (!request.at_end() && request.take<int>() == *color)
      by_key.emplace(request.take<int>(), rank);
  }
  std::vector<int> members;
  for (const auto& entry : by_key) members.push_back(entry.second);
  return make_child(parent, attempt, attempt.id().child(std::to_string(*color)), members,
                    Parent::must_work, settings, std::move(origin));
}

std::string spell_id(const std::optional<JobId>& id) {
  if (!id) return {};
  std::string bytes(JobId::kEncodedBytes, '\0');
  id->encode(std::as_writable_bytes(std::span<char, JobId::kEncodedBytes>(bytes)));
  return bytes;
}

JobId agree_on_id(const std::vector<std::string>& requests) {
  std::set<std::string> given;
  std::set<std::string> made;
  for (const std::string& bytes : requests) {
    MessageReader request(bytes);
    given.insert(request.take<std::string>());
    made.insert(request.take<std::string>());
  }
  const auto is_none = [](const std::string& id) { return id.size() != JobId::kEncodedBytes; };
  std::erase_if(given, is_none);
  std::erase_if(made, is_none);
  const std::set<std::string>& ids = given.empty() ? made : given;
  if (ids.size() != 1) {
    fail(ErrorCode::invalid_usage,
         "a grow needs one id from ncclCommGetUniqueId, but the existing ranks have {}",
         ids.size());
  }
  return JobId::decode(std::as_bytes(std::span<const char, JobId::kEncodedBytes>(*ids.begin())));
}

}  // namespace

std::shared_ptr<Comm> grow(Comm& parent, int size, const std::optional<JobId>& given,
                           const std::optional<JobId>& made, const Settings& settings,
                           Origin origin) {
  const Attempt attempt(parent, "grow");
  std::optional<JobId> id;
  try {
    id = agree_on_id(
        gather_requests(parent, encode(spell_id(given), spell_id(made)), origin, "grow"));
  } catch (const std::exception&) {
    // The new ranks know nothing of the parent.
    for (const auto& known : {given, made}) {
      if (known) cancel_join(*known, parent.rank(), origin.caller, current_error());
    }
    throw;
  }
  std::vector<int> members(parent.size());
  std::iota(members.begin(), members.end(), 0);
  return make_child(parent, attempt, *id, members, Parent::must_work, settings, std::move(origin),
                    size - parent.size());
}

std::shared_ptr<Comm> split(Comm& parent, std::optional<int> color, int key,
                            const Settings& settings, Origin origin) {
  // A revoked rank can no longer tell the others its colour, but a shrink needs no word from them.
  const std::shared_ptr<Comm> copy =
      parent.is_revoked() ? shrink(parent, {}, settings, origin) : nullptr;
  return split_working(copy ? *copy : parent, color, key, settings, std::move(origin));
}

void decline_child(const Comm& parent, const Error& error) {
  post_child_failure(parent.watchdog(), of_parent_rank(parent, ErrorCode::invalid_usage, error),
                     RankStatus::kDeclined);
}

std::shared_ptr<Comm> subset(Comm& parent, const std::vector<int>& members,
                             const Settings& settings, Origin origin) {
  std::string purpose = "subset";
  for (const int member : members) purpose += formatted(" {}", member);
  const Attempt attempt(parent, purpose);
  return make_child(parent, attempt, attempt.id(), members, Parent::may_be_broken, settings,
                    std::move(origin));
}

std::shared_ptr<Comm> shrink(Comm& parent, const std::set<int>& excluded, const Settings& settings,
                             Origin origin) {
  std::vector<int> members;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (!excluded.contains(rank)) members.push_back(rank);
  }
  return subset(parent, members, settings, std::move(origin));
}

}  // namespace riser
