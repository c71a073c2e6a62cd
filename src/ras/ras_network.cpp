#include "ras/ras_network.hpp"

#include <cmath>

#include "base/log.hpp"
#include "status/liveness.hpp"
#include "status/ops.hpp"

namespace riser {
namespace {

/// Up to so many nodes, the ring alone carries updates quickly enough.
constexpr int kShortRing = 12;

/// Shorter than any StatusSync message.
constexpr std::string_view kGoodbye = "F";
constexpr std::string_view kAck = "R";

}  // namespace

RasNetwork::RasNetwork(const StatusTable& table, int rank, JobId id, std::function<void()> wake)
    : table_(table),
      rank_(rank),
      id_(std::move(id)),
      wake_(std::move(wake)),
      service_(service_of(id_, ServiceKind::ras, rank), id_.secret, wake_) {
  service_.open_at(Listening::at_own_port());
}

void RasNetwork::start(RankDirectory directory) {
  directory_ = std::move(directory);
  node_ = directory_.node_of(rank_);
  for (int rank = 0; rank < directory_.size(); ++rank) {
    if (directory_.node_of(rank) == node_) continue;
    const auto& addresses = directory_.addresses_of(directory_.node_of(rank));
    add_remote_rank(table_.status(rank), directory_.address_of(rank).process,
                    addresses.empty() ? "" : addresses.front().host());
  }
}

bool RasNetwork::leave() noexcept try {
  if (!leaving_ && leader()) {
    for (Link& link : links_) write(link, StatusSync::Scope::lifecycle);
    return true;
  }
  if (!std::exchange(leaving_, true)) goodbye_ = Deadline(timeouts::kGoodbye);
  serve();
  if (has_ack_ || has_no_live_peer()) return true;
  if (!goodbye_.passed()) return false;
  log(LogLevel::info, "rank {} leaves, and no other node has said that it knows", rank_);
  return true;
} catch (const std::exception&) {
  return true;  // The other nodes then find this one gone.
}

bool RasNetwork::serve() {
  // A process that was itself frozen has received nothing, through no fault of the others.
  if (seconds_since(std::exchange(last_round_, node_time())) > 1) awake_since_ = last_round_;
  accept_connections();
  bool changed = false;
  for (Link& link : links_) changed = read(link) || changed;
  std::erase_if(links_, [&](const Link& link) {
    if (link.stage == Connection::Stage::silent) {
      reconnects_.erase(link.peer);
      reconnect_for(link.peer, timeouts::kSilence);
    }
    return link.stage != Connection::Stage::open;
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

void RasNetwork::accept_connections() {
  while (Connection connection = service_.accept()) {
    if (std::cmp_greater_equal(connection.client(), directory_.size())) continue;
    const auto peer = static_cast<int>(connection.client());
    if (directory_.node_of(peer) != node_) add_link(peer, false, std::move(connection));
  }
}

RasNetwork::Link& RasNetwork::add_link(int peer, bool outgoing, Connection connection) {
  const int node = directory_.node_of(peer);
  const tcp::Address seen = connection.peer().value_or(tcp::Address{});
  for (const tcp::Address& offered : directory_.addresses_of(node)) {
    if (offered.ip == seen.ip && (outgoing || !proven_.contains(node))) proven_[node] = seen;
  }
  reconnects_.erase(peer);
  links_.push_back(
      {peer, outgoing, std::move(connection), StatusSync(table_, directory_, node_, node)});
  return links_.back();
}

bool RasNetwork::read(Link& link) {
  bool changed = false;
  link.stage = link.connection.stage();
  while (const std::optional<Message> message = link.connection.take()) {
    // A node that comes back after being marked as lost has marked others as lost in its turn.
    if (table_.status(link.peer).state.load().presence == Presence::unreachable) continue;
    if (message->bytes == kGoodbye) {
      link.owes_ack = true;
    } else if (message->bytes == kAck) {
      has_ack_ = has_ack_ || is_active(link.peer);
    } else if (const StatusSync::Update update = link.sync.receive(message->bytes);
               update != StatusSync::Update::routine) {
      if (update == StatusSync::Update::presumed_lost)
        mark_lost(directory_.node_of(link.peer), Presence::unreachable);
      changed = true;
    }
  }
  return changed;
}

void RasNetwork::write(Link& link, StatusSync::Scope scope) {
  // What a slow reader has not been sent waits in the status table, where later updates replace it.
  if (link.connection.is_congested()) return;
  link.sync.send_updates(scope, [&](const std::string& message) { link.connection.post(message); });
  if (std::exchange(link.owes_ack, false)) link.connection.post(kAck);
  if (link.goodbye == Link::Goodbye::due) {
    link.connection.post(kGoodbye);
    link.goodbye = Link::Goodbye::sent;
  }
}

StatusSync::Scope RasNetwork::due_scope() {
  if (seconds_since(relayed_) < timeouts::kRelay) return StatusSync::Scope::lifecycle;
  relayed_ = node_time();
  if (seconds_since(sent_all_) < timeouts::kSendAll) return StatusSync::Scope::relayed;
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
    Connection connection =
        reconnect.poll(proven != proven_.end() ? std::optional(proven->second) : std::nullopt);
    if (!connection) return reconnect.has_head_start() ? LinkHealth::pending : LinkHealth::failing;
    link = &add_link(peer, true, std::move(connection));
  }
  link->wanted = node_time();
  if (leaving_ && link->goodbye == Link::Goodbye::none) {
    link->goodbye = Link::Goodbye::due;
    link->head_start_since = link->wanted;
  }
  if (!leaving_ && !is_frozen(table_.status(peer))) return LinkHealth::healthy;
  return seconds_since(link->head_start_since) < timeouts::kRankHeadStart ? LinkHealth::pending
                                                                          : LinkHealth::failing;
}

Reconnect& RasNetwork::reconnect_for(int peer, double silent_seconds) {
  auto found = reconnects_.find(peer);
  if (found == reconnects_.end()) {
    Reconnect reconnect(
        directory_.target(rank_, peer, service_of(id_, ServiceKind::ras, peer), id_.secret), wake_,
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
    return link.outgoing && seconds_since(link.wanted) > timeouts::kUnwanted;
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
    all_refuse = all_refuse && reconnect.refused_seconds().value_or(0) > timeouts::kFinalStatus;
    timed_out = timed_out || reconnect.has_timed_out();
    silent_seconds = std::min(silent_seconds, seconds_since(table_.status(peer).heartbeat));
  }
  if (any && all_refuse) return Presence::vanished;
  if (timed_out && silent_seconds > timeouts::kSilentNode) return Presence::unreachable;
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
