#include "ras/ras_network.hpp"

#include <sys/eventfd.h>

#include <cmath>
#include <thread>

#include "base/log.hpp"
#include "status/liveness.hpp"
#include "status/ops.hpp"

namespace riser {
namespace {

constexpr double kRelaySeconds = 0.045;
constexpr double kSendAllSeconds = 0.24;
/// Up to so many nodes, the ring alone carries updates quickly enough.
constexpr int kShortRing = 12;
constexpr double kUnwantedSeconds = 3;
/// A final status that took another path has this long to arrive.
constexpr double kFinalStatusSeconds = 0.25;
/// No update from a node by any path for so long shows that it is not just one path that is cut.
constexpr double kSilentNodeSeconds = 3;
/// What a link that has gone silent has waited.
constexpr double kSilentLinkSeconds = 7;
constexpr double kGoodbyeSeconds = 2;

/// Shorter than any StatusSync message.
constexpr std::string_view kGoodbye = "F";
constexpr std::string_view kAck = "R";

}  // namespace

RasNetwork::RasNetwork(const StatusTable& table, int rank)
    : table_(table),
      rank_(rank),
      wake_fd_({eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an event descriptor"}) {}

void RasNetwork::start(RankDirectory directory, const tcp::Secret& job, const tcp::Secret& secret) {
  directory_ = std::move(directory);
  node_ = directory_.node_of(rank_);
  job_ = job;
  secret_ = secret;
  for (int rank = 0; rank < directory_.size(); ++rank) {
    if (directory_.node_of(rank) == node_) continue;
    const auto& addresses = directory_.addresses_of(directory_.node_of(rank));
    add_remote_rank(table_.status(rank), directory_.process_of(rank),
                    addresses.empty() ? "" : addresses.front().host());
  }
}

tcp::ServiceId RasNetwork::service_id_of(int rank) const {
  return {job_, (std::uint64_t{1} << 62) + static_cast<std::uint64_t>(rank)};
}

void RasNetwork::serve(double seconds) {
  const std::uint64_t start = node_time();
  while (!do_round()) {
    const double left = seconds - seconds_since(start);
    // The caller's next turn begins with a round.
    if (left <= 0 || sleep(left) || seconds_since(start) >= seconds) return;
  }
}

void RasNetwork::wake() { eventfd_write(wake_fd_.get(), 1); }

void RasNetwork::leave() noexcept try {
  leaving_ = !leader();
  if (!leaving_) {
    for (Link& link : links_) write(link, StatusSync::Scope::lifecycle);
    return;
  }
  for (const Deadline deadline(kGoodbyeSeconds); !deadline.passed(); sleep(kRelaySeconds)) {
    do_round();
    if (has_ack_ || has_no_live_peer()) return;
  }
  log(LogLevel::info, "rank {} leaves, and no other node has said that it knows", rank_);
} catch (const std::exception&) {
  return;  // The other nodes then find this one gone.
}

bool RasNetwork::do_round() {
  // A process that was itself frozen has received nothing, through no fault of the others.
  if (seconds_since(std::exchange(last_round_, node_time())) > 1) awake_since_ = last_round_;
  accept_connections();
  bool changed = false;
  for (Link& link : links_) changed = read(link) || changed;
  std::erase_if(links_, [&](const Link& link) {
    if (link.socket.state() == MessageSocket::State::silent) {
      reconnects_.erase(link.peer);
      reconnect_for(link.peer, kSilentLinkSeconds);
    }
    return !link.socket.is_open();
  });
  if (leaving_ || leader() == rank_) {
    changed = walk_ring() || changed;
    reach_across();
  }
  drop_unwanted();
  const StatusSync::Scope scope = due_scope();
  for (Link& link : links_) write(link, scope);
  return changed;
}

bool RasNetwork::sleep(double seconds) {
  std::vector<pollfd> watched{{wake_fd_.get(), POLLIN, 0}};
  listener_.watch(watched);
  for (const Link& link : links_) watched.push_back(link.socket.watched());
  for (const auto& entry : reconnects_) entry.second.reconnect.watch(watched);
  poll(watched.data(), watched.size(), static_cast<int>(std::ceil(seconds * 1000)));
  eventfd_t wakeups = 0;
  return watched[0].revents != 0 && eventfd_read(wake_fd_.get(), &wakeups) == 0;
}

void RasNetwork::accept_connections() try {
  const auto secret_of = [&](const tcp::ServiceId& service) {
    return service == service_id_of(rank_) ? std::optional(secret_) : std::nullopt;
  };
  for (tcp::Listener::Accepted& accepted : listener_.poll(secret_of)) {
    if (std::cmp_greater_equal(accepted.client, directory_.size())) continue;
    const auto peer = static_cast<int>(accepted.client);
    if (directory_.node_of(peer) != node_) add_link(peer, false, std::move(accepted.socket));
  }
} catch (const Error&) {
  // Out of descriptors. The connection stays in the backlog, and would end every sleep at once.
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

RasNetwork::Link& RasNetwork::add_link(int peer, bool outgoing, tcp::Socket socket) {
  const int node = directory_.node_of(peer);
  const tcp::Address seen = tcp::peer_address(socket);
  for (const tcp::Address& offered : directory_.addresses_of(node)) {
    if (offered.ip == seen.ip && (outgoing || !proven_.contains(node))) proven_[node] = seen;
  }
  reconnects_.erase(peer);
  links_.push_back({peer, outgoing, MessageSocket(std::move(socket)),
                    StatusSync(table_, directory_, node_, node)});
  return links_.back();
}

bool RasNetwork::read(Link& link) {
  bool changed = false;
  link.socket.receive();
  while (const std::optional<std::string> message = link.socket.take()) {
    // A node that comes back after being marked as lost has marked others as lost in its turn.
    if (table_.status(link.peer).state.load().presence == Presence::unreachable) continue;
    if (message == kGoodbye) {
      link.owes_ack = true;
    } else if (message == kAck) {
      has_ack_ = has_ack_ || is_active(link.peer);
    } else if (const StatusSync::Update update = link.sync.receive(*message);
               update != StatusSync::Update::routine) {
      if (update == StatusSync::Update::presumed_lost)
        mark_lost(directory_.node_of(link.peer), Presence::unreachable);
      changed = true;
    }
  }
  return changed;
}

void RasNetwork::write(Link& link, StatusSync::Scope scope) {
  link.socket.send();
  // What a slow reader has not been sent waits in the status table, where later updates replace it.
  if (!link.socket.all_sent()) return;
  link.sync.send_updates(scope, [&](const std::string& message) { link.socket.post(message); });
  if (std::exchange(link.owes_ack, false)) link.socket.post(kAck);
  if (link.goodbye == Link::Goodbye::due) {
    link.socket.post(kGoodbye);
    link.goodbye = Link::Goodbye::sent;
  }
  link.socket.send();
}

StatusSync::Scope RasNetwork::due_scope() {
  if (seconds_since(relayed_) < kRelaySeconds) return StatusSync::Scope::lifecycle;
  relayed_ = node_time();
  if (seconds_since(sent_all_) < kSendAllSeconds) return StatusSync::Scope::relayed;
  sent_all_ = relayed_;
  return StatusSync::Scope::all;
}

/// A rank that leaves walks backwards, since the node before it is the one that would miss it.
bool RasNetwork::walk_ring() {
  const int count = directory_.node_count();
  bool marked_lost = false;
  for (int hops = 1; hops < count; ++hops) {
    const int node = (node_ + (leaving_ ? count - hops : hops)) % count;
    if (reach_node(node)) break;
    if (const auto presence = leaving_ ? std::nullopt : presumed_presence(node)) {
      mark_lost(node, *presence);
      marked_lost = true;
    }
  }
  return marked_lost;
}

/// One more link from each node carries updates across a ring of n nodes in about sqrt(n) hops.
void RasNetwork::reach_across() {
  const int count = directory_.node_count();
  if (count <= kShortRing || leaving_) return;
  reach_node((node_ + static_cast<int>(std::sqrt(count))) % count);
}

/// Two ranks get a head start each. The rest are tried together, however many they are.
bool RasNetwork::reach_node(int node) {
  bool is_open = false;
  int tried = 0;
  for (const int peer : directory_.ranks_on(node)) {
    if (!is_active(peer)) continue;
    const LinkHealth health = reach(peer);
    is_open = is_open || health != LinkHealth::failing;
    if (health == LinkHealth::healthy || (++tried <= 2 && is_open)) break;
  }
  return is_open;
}

RasNetwork::LinkHealth RasNetwork::reach(int peer) {
  const auto found = std::ranges::find(links_, peer, &Link::peer);
  Link* link = found != links_.end() ? &*found : nullptr;
  if (link == nullptr) {
    Reconnect& reconnect = reconnect_for(peer);
    const auto proven = proven_.find(directory_.node_of(peer));
    tcp::Socket socket =
        reconnect.poll(proven != proven_.end() ? std::optional(proven->second) : std::nullopt);
    if (!socket) return reconnect.has_head_start() ? LinkHealth::pending : LinkHealth::failing;
    link = &add_link(peer, true, std::move(socket));
  }
  link->wanted = node_time();
  if (leaving_ && link->goodbye == Link::Goodbye::none) {
    link->goodbye = Link::Goodbye::due;
    link->head_start_since = link->wanted;
  }
  if (!leaving_ && !is_frozen(table_.status(peer))) return LinkHealth::healthy;
  return seconds_since(link->head_start_since) < Reconnect::kHeadStartSeconds ? LinkHealth::pending
                                                                              : LinkHealth::failing;
}

Reconnect& RasNetwork::reconnect_for(int peer, double silent_seconds) {
  auto found = reconnects_.find(peer);
  if (found == reconnects_.end()) {
    Reconnect reconnect({with_port(directory_.addresses_of_rank(peer),
                                   directory_.contact_of(peer).ras_network_port),
                         service_id_of(peer), secret_, static_cast<std::uint64_t>(rank_)},
                        silent_seconds);
    found = reconnects_.emplace(peer, Wanted{std::move(reconnect)}).first;
  }
  found->second.in_this_round = true;
  return found->second.reconnect;
}

void RasNetwork::drop_unwanted() {
  std::erase_if(reconnects_, [](const auto& entry) { return !entry.second.in_this_round; });
  for (auto& entry : reconnects_) entry.second.in_this_round = false;
  std::erase_if(links_, [](const Link& link) {
    return link.outgoing && seconds_since(link.wanted) > kUnwantedSeconds;
  });
}

/// For a node none of whose ranks is healthy.
std::optional<Presence> RasNetwork::presumed_presence(int node) const {
  bool any = false;
  bool all_refuse = true;
  bool timed_out = false;
  double silent_seconds = seconds_since(awake_since_);
  for (const int peer : directory_.ranks_on(node)) {
    if (!is_active(peer)) continue;
    const auto found = reconnects_.find(peer);
    if (found == reconnects_.end()) return std::nullopt;  // It has a link, and so is only frozen.
    const Reconnect& reconnect = found->second.reconnect;
    any = true;
    all_refuse = all_refuse && reconnect.refused_seconds().value_or(0) > kFinalStatusSeconds;
    timed_out = timed_out || reconnect.has_timed_out();
    silent_seconds = std::min(silent_seconds, seconds_since(table_.status(peer).heartbeat));
  }
  if (any && all_refuse) return Presence::vanished;
  if (timed_out && silent_seconds > kSilentNodeSeconds) return Presence::unreachable;
  return std::nullopt;
}

void RasNetwork::mark_lost(int node, Presence presence) {
  for (const int peer : directory_.ranks_on(node)) {
    std::atomic<RankState>& state = table_.status(peer).state;
    if (RankState seen = state; seen.is_active())
      state.compare_exchange_strong(seen, {presence, 0});
  }
}

std::optional<int> RasNetwork::leader() const {
  for (const int rank : directory_.ranks_on(node_)) {
    const RankStatus& status = table_.status(rank);
    if (is_active(rank) && (rank == rank_ || !(is_frozen(status) || died_unexplained(status))))
      return rank;
  }
  return std::nullopt;
}

bool RasNetwork::has_no_live_peer() const {
  for (int rank = 0; rank < directory_.size(); ++rank) {
    if (directory_.node_of(rank) == node_ || !is_active(rank)) continue;
    const auto found = reconnects_.find(rank);
    if (found == reconnects_.end() || !found->second.reconnect.refused_seconds()) return false;
  }
  return true;
}

}  // namespace riser
