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
constexpr double kTellAllSeconds = 0.24;
/// Up to so many nodes, news is quick enough round the ring alone.
constexpr int kShortRing = 12;
constexpr double kUnwantedSeconds = 3;
/// Last words that went another way have this long to arrive.
constexpr double kLastWordsSeconds = 0.25;
/// No news of a node by any way for so long shows that it is not just one path that is cut.
constexpr double kUnheardSeconds = 3;
/// What a link that has gone silent has waited.
constexpr double kSilentLinkSeconds = 7;
constexpr double kFarewellSeconds = 2;

/// Shorter than any message of a status sync's.
constexpr std::string_view kFarewell = "F";
constexpr std::string_view kReceipt = "R";

}  // namespace

RasNetwork::RasNetwork(const StatusTable& table, int rank)
    : table_(table),
      rank_(rank),
      bell_({eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an event descriptor"}) {}

void RasNetwork::set_out(RankDirectory directory, const tcp::Secret& job,
                         const tcp::Secret& secret) {
  directory_ = std::move(directory);
  node_ = directory_.node_of(rank_);
  job_ = job;
  secret_ = secret;
  for (int rank = 0; rank < directory_.size(); ++rank) {
    if (directory_.node_of(rank) == node_) continue;
    const auto& addresses = directory_.addresses_of(directory_.node_of(rank));
    introduce(table_.status(rank), directory_.process_of(rank),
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

void RasNetwork::wake() { eventfd_write(bell_.get(), 1); }

void RasNetwork::take_leave() noexcept try {
  leaving_ = !speaker();
  if (!leaving_) {
    for (Link& link : links_) write(link, StatusSync::Scope::fates);
    return;
  }
  for (const Deadline deadline(kFarewellSeconds); !deadline.passed(); sleep(kRelaySeconds)) {
    do_round();
    if (has_receipt_ || has_nobody_to_tell()) return;
  }
  log(LogLevel::info, "rank {} leaves, and no other node has said that it knows", rank_);
} catch (const std::exception&) {
  return;  // The other nodes then find this one gone.
}

bool RasNetwork::do_round() {
  // A process that was itself frozen has heard nothing, through no fault of the others.
  if (seconds_since(std::exchange(last_round_, node_time())) > 1) awake_since_ = last_round_;
  take_calls();
  bool news = false;
  for (Link& link : links_) news = read(link) || news;
  std::erase_if(links_, [&](const Link& link) {
    if (link.socket.state() == MessageSocket::State::silent) {
      reconnects_.erase(link.peer);
      reconnect_for(link.peer, kSilentLinkSeconds);
    }
    return !link.socket.is_open();
  });
  if (leaving_ || speaker() == rank_) {
    news = walk_ring() || news;
    reach_across();
  }
  drop_unwanted();
  const StatusSync::Scope scope = due_scope();
  for (Link& link : links_) write(link, scope);
  return news;
}

bool RasNetwork::sleep(double seconds) {
  std::vector<pollfd> watched{{bell_.get(), POLLIN, 0}};
  listener_.watch(watched);
  for (const Link& link : links_) watched.push_back(link.socket.watched());
  for (const auto& entry : reconnects_) entry.second.reconnect.watch(watched);
  poll(watched.data(), watched.size(), static_cast<int>(std::ceil(seconds * 1000)));
  eventfd_t rings = 0;
  return watched[0].revents != 0 && eventfd_read(bell_.get(), &rings) == 0;
}

void RasNetwork::take_calls() try {
  const auto secret_of = [&](const tcp::ServiceId& callee) {
    return callee == service_id_of(rank_) ? std::optional(secret_) : std::nullopt;
  };
  for (tcp::Listener::Call& call : listener_.poll(secret_of)) {
    if (std::cmp_greater_equal(call.caller, directory_.size())) continue;
    const auto peer = static_cast<int>(call.caller);
    if (directory_.node_of(peer) != node_) add_link(peer, false, std::move(call.socket));
  }
} catch (const Error&) {
  // Out of descriptors. The caller stays in the queue, and would end every sleep at once.
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

RasNetwork::Link& RasNetwork::add_link(int peer, bool dialled, tcp::Socket socket) {
  const int node = directory_.node_of(peer);
  const tcp::Address seen = tcp::peer_address(socket);
  for (const tcp::Address& offered : directory_.addresses_of(node)) {
    if (offered.ip == seen.ip && (dialled || !proven_.contains(node))) proven_[node] = seen;
  }
  reconnects_.erase(peer);
  links_.push_back({peer, dialled, MessageSocket(std::move(socket)),
                    StatusSync(table_, directory_, node_, node)});
  return links_.back();
}

bool RasNetwork::read(Link& link) {
  bool news = false;
  link.socket.receive();
  while (const std::optional<std::string> message = link.socket.take()) {
    // A node that comes back after being given up has given up on others in its turn.
    if (table_.status(link.peer).state.load().presence == Presence::unreachable) continue;
    if (message == kFarewell) {
      link.owes_receipt = true;
    } else if (message == kReceipt) {
      has_receipt_ = has_receipt_ || attends(link.peer);
    } else if (const StatusSync::News heard = link.sync.hear(*message);
               heard != StatusSync::News::routine) {
      if (heard == StatusSync::News::disowned)
        give_up_on(directory_.node_of(link.peer), Presence::unreachable);
      news = true;
    }
  }
  return news;
}

void RasNetwork::write(Link& link, StatusSync::Scope scope) {
  link.socket.send();
  // What a slow reader has not been told waits on the status table, where later news replaces it.
  if (!link.socket.all_sent()) return;
  link.sync.tell(scope, [&](const std::string& message) { link.socket.post(message); });
  if (std::exchange(link.owes_receipt, false)) link.socket.post(kReceipt);
  if (link.farewell == Link::Farewell::due) {
    link.socket.post(kFarewell);
    link.farewell = Link::Farewell::sent;
  }
  link.socket.send();
}

StatusSync::Scope RasNetwork::due_scope() {
  if (seconds_since(relayed_) < kRelaySeconds) return StatusSync::Scope::fates;
  relayed_ = node_time();
  if (seconds_since(told_all_) < kTellAllSeconds) return StatusSync::Scope::relayed;
  told_all_ = relayed_;
  return StatusSync::Scope::all;
}

/// A rank that leaves walks backwards, since the node before it is the one that would miss it.
bool RasNetwork::walk_ring() {
  const int count = directory_.node_count();
  bool gave_up = false;
  for (int hops = 1; hops < count; ++hops) {
    const int node = (node_ + (leaving_ ? count - hops : hops)) % count;
    if (reach_node(node)) break;
    if (const auto verdict = leaving_ ? std::nullopt : verdict_on(node)) {
      give_up_on(node, *verdict);
      gave_up = true;
    }
  }
  return gave_up;
}

/// One more link from each node brings news across a long ring in about its root of hops.
void RasNetwork::reach_across() {
  const int count = directory_.node_count();
  if (count <= kShortRing || leaving_) return;
  reach_node((node_ + static_cast<int>(std::sqrt(count))) % count);
}

/// Two ranks get a head start each. The rest are called together, however many they are.
bool RasNetwork::reach_node(int node) {
  bool is_open = false;
  int tried = 0;
  for (const int peer : directory_.ranks_on(node)) {
    if (!attends(peer)) continue;
    const Prospect prospect = reach(peer);
    is_open = is_open || prospect != Prospect::poor;
    if (prospect == Prospect::sound || (++tried <= 2 && is_open)) break;
  }
  return is_open;
}

RasNetwork::Prospect RasNetwork::reach(int peer) {
  const auto found = std::ranges::find(links_, peer, &Link::peer);
  Link* link = found != links_.end() ? &*found : nullptr;
  if (link == nullptr) {
    Reconnect& reconnect = reconnect_for(peer);
    const auto proven = proven_.find(directory_.node_of(peer));
    tcp::Socket socket =
        reconnect.poll(proven != proven_.end() ? std::optional(proven->second) : std::nullopt);
    if (!socket) return reconnect.is_promising() ? Prospect::open : Prospect::poor;
    link = &add_link(peer, true, std::move(socket));
  }
  link->wanted = node_time();
  if (leaving_ && link->farewell == Link::Farewell::none) {
    link->farewell = Link::Farewell::due;
    link->on_trial_since = link->wanted;
  }
  if (!leaving_ && !is_frozen(table_.status(peer))) return Prospect::sound;
  return seconds_since(link->on_trial_since) < Reconnect::kHeadStartSeconds ? Prospect::open
                                                                            : Prospect::poor;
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
    return link.dialled && seconds_since(link.wanted) > kUnwantedSeconds;
  });
}

/// For a node none of whose ranks is sound.
std::optional<Presence> RasNetwork::verdict_on(int node) const {
  bool any = false;
  bool all_refuse = true;
  bool hopeless = false;
  double unheard_seconds = seconds_since(awake_since_);
  for (const int peer : directory_.ranks_on(node)) {
    if (!attends(peer)) continue;
    const auto found = reconnects_.find(peer);
    if (found == reconnects_.end()) return std::nullopt;  // It has a link, and so is only frozen.
    const Reconnect& reconnect = found->second.reconnect;
    any = true;
    all_refuse = all_refuse && reconnect.refused_seconds().value_or(0) > kLastWordsSeconds;
    hopeless = hopeless || reconnect.is_hopeless();
    unheard_seconds = std::min(unheard_seconds, seconds_since(table_.status(peer).heartbeat));
  }
  if (any && all_refuse) return Presence::vanished;
  if (hopeless && unheard_seconds > kUnheardSeconds) return Presence::unreachable;
  return std::nullopt;
}

void RasNetwork::give_up_on(int node, Presence verdict) {
  for (const int peer : directory_.ranks_on(node)) {
    std::atomic<RankState>& state = table_.status(peer).state;
    if (RankState seen = state; seen.attends()) state.compare_exchange_strong(seen, {verdict, 0});
  }
}

std::optional<int> RasNetwork::speaker() const {
  for (const int rank : directory_.ranks_on(node_)) {
    const RankStatus& status = table_.status(rank);
    if (attends(rank) && (rank == rank_ || !(is_frozen(status) || died_unexplained(status))))
      return rank;
  }
  return std::nullopt;
}

bool RasNetwork::has_nobody_to_tell() const {
  for (int rank = 0; rank < directory_.size(); ++rank) {
    if (directory_.node_of(rank) == node_ || !attends(rank)) continue;
    const auto found = reconnects_.find(rank);
    if (found == reconnects_.end() || !found->second.reconnect.refused_seconds()) return false;
  }
  return true;
}

}  // namespace riser
