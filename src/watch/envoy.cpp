#include "watch/envoy.hpp"

#include <sys/eventfd.h>

#include <cmath>
#include <thread>

#include "base/log.hpp"
#include "watch/lifeline.hpp"
#include "watch/progress.hpp"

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

/// Shorter than any letter of a mirror's.
constexpr std::string_view kFarewell = "F";
constexpr std::string_view kReceipt = "R";

}  // namespace

Envoy::Envoy(const Board& board, int rank)
    : board_(board),
      rank_(rank),
      bell_({eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an event descriptor"}) {}

void Envoy::set_out(Roster roster, const tcp::Secret& job, const tcp::Secret& secret) {
  roster_ = std::move(roster);
  node_ = roster_.node_of(rank_);
  job_ = job;
  secret_ = secret;
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (roster_.node_of(rank) == node_) continue;
    const auto& addresses = roster_.addresses_of(roster_.node_of(rank));
    introduce(board_.seat(rank), roster_.process_of(rank),
              addresses.empty() ? "" : addresses.front().host());
  }
}

tcp::Extension Envoy::extension_of(int rank) const {
  return {job_, (std::uint64_t{1} << 62) + static_cast<std::uint64_t>(rank)};
}

void Envoy::serve(double seconds) {
  const std::uint64_t start = board_time();
  while (!do_round()) {
    const double left = seconds - seconds_since(start);
    // The caller's next turn begins with a round.
    if (left <= 0 || sleep(left) || seconds_since(start) >= seconds) return;
  }
}

void Envoy::wake() { eventfd_write(bell_.get(), 1); }

void Envoy::take_leave() noexcept try {
  leaving_ = !speaker();
  if (!leaving_) {
    for (Link& link : links_) write(link, Mirror::Scope::fates);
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

bool Envoy::do_round() {
  // A process that was itself frozen has heard nothing, through no fault of the others.
  if (seconds_since(std::exchange(last_round_, board_time())) > 1) awake_since_ = last_round_;
  take_calls();
  bool news = false;
  for (Link& link : links_) news = read(link) || news;
  std::erase_if(links_, [&](const Link& link) {
    if (link.mailbox.state() == Mailbox::State::silent) {
      searches_.erase(link.peer);
      search_for(link.peer, kSilentLinkSeconds);
    }
    return !link.mailbox.is_open();
  });
  if (leaving_ || speaker() == rank_) {
    news = walk_ring() || news;
    reach_across();
  }
  drop_unwanted();
  const Mirror::Scope scope = due_scope();
  for (Link& link : links_) write(link, scope);
  return news;
}

bool Envoy::sleep(double seconds) {
  std::vector<pollfd> watched{{bell_.get(), POLLIN, 0}};
  listener_.watch(watched);
  for (const Link& link : links_) watched.push_back(link.mailbox.watched());
  for (const auto& entry : searches_) entry.second.search.watch(watched);
  poll(watched.data(), watched.size(), static_cast<int>(std::ceil(seconds * 1000)));
  eventfd_t rings = 0;
  return watched[0].revents != 0 && eventfd_read(bell_.get(), &rings) == 0;
}

void Envoy::take_calls() try {
  const auto directory = [&](const tcp::Extension& callee) {
    return callee == extension_of(rank_) ? std::optional(secret_) : std::nullopt;
  };
  for (tcp::Listener::Call& call : listener_.poll(directory)) {
    if (std::cmp_greater_equal(call.caller, roster_.size())) continue;
    const auto peer = static_cast<int>(call.caller);
    if (roster_.node_of(peer) != node_) add_link(peer, false, std::move(call.socket));
  }
} catch (const Error&) {
  // Out of descriptors. The caller stays in the queue, and would end every sleep at once.
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

Envoy::Link& Envoy::add_link(int peer, bool dialled, tcp::Socket socket) {
  const int node = roster_.node_of(peer);
  const tcp::Address seen = tcp::peer_address(socket);
  for (const tcp::Address& offered : roster_.addresses_of(node)) {
    if (offered.ip == seen.ip && (dialled || !proven_.contains(node))) proven_[node] = seen;
  }
  searches_.erase(peer);
  links_.push_back(
      {peer, dialled, Mailbox(std::move(socket)), Mirror(board_, roster_, node_, node)});
  return links_.back();
}

bool Envoy::read(Link& link) {
  bool news = false;
  link.mailbox.receive();
  while (const std::optional<std::string> letter = link.mailbox.take()) {
    // A node that comes back after being given up has given up on others in its turn.
    if (board_.seat(link.peer).standing.load().presence == Presence::unreachable) continue;
    if (letter == kFarewell) {
      link.owes_receipt = true;
    } else if (letter == kReceipt) {
      has_receipt_ = has_receipt_ || attends(link.peer);
    } else if (const Mirror::News heard = link.mirror.hear(*letter);
               heard != Mirror::News::routine) {
      if (heard == Mirror::News::disowned)
        give_up_on(roster_.node_of(link.peer), Presence::unreachable);
      news = true;
    }
  }
  return news;
}

void Envoy::write(Link& link, Mirror::Scope scope) {
  link.mailbox.send();
  // What a slow reader has not been told waits on the board, where later news replaces it.
  if (!link.mailbox.all_sent()) return;
  link.mirror.tell(scope, [&](const std::string& letter) { link.mailbox.post(letter); });
  if (std::exchange(link.owes_receipt, false)) link.mailbox.post(kReceipt);
  if (link.farewell == Link::Farewell::due) {
    link.mailbox.post(kFarewell);
    link.farewell = Link::Farewell::sent;
  }
  link.mailbox.send();
}

Mirror::Scope Envoy::due_scope() {
  if (seconds_since(relayed_) < kRelaySeconds) return Mirror::Scope::fates;
  relayed_ = board_time();
  if (seconds_since(told_all_) < kTellAllSeconds) return Mirror::Scope::relayed;
  told_all_ = relayed_;
  return Mirror::Scope::all;
}

/// A rank that leaves walks backwards, since the node before it is the one that would miss it.
bool Envoy::walk_ring() {
  const int count = roster_.node_count();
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
void Envoy::reach_across() {
  const int count = roster_.node_count();
  if (count <= kShortRing || leaving_) return;
  reach_node((node_ + static_cast<int>(std::sqrt(count))) % count);
}

/// Two ranks get a head start each. The rest are called together, however many they are.
bool Envoy::reach_node(int node) {
  bool is_open = false;
  int tried = 0;
  for (const int peer : roster_.ranks_on(node)) {
    if (!attends(peer)) continue;
    const Prospect prospect = reach(peer);
    is_open = is_open || prospect != Prospect::poor;
    if (prospect == Prospect::sound || (++tried <= 2 && is_open)) break;
  }
  return is_open;
}

Envoy::Prospect Envoy::reach(int peer) {
  const auto found = std::ranges::find(links_, peer, &Link::peer);
  Link* link = found != links_.end() ? &*found : nullptr;
  if (link == nullptr) {
    Search& search = search_for(peer);
    const auto proven = proven_.find(roster_.node_of(peer));
    tcp::Socket socket =
        search.poll(proven != proven_.end() ? std::optional(proven->second) : std::nullopt);
    if (!socket) return search.is_promising() ? Prospect::open : Prospect::poor;
    link = &add_link(peer, true, std::move(socket));
  }
  link->wanted = board_time();
  if (leaving_ && link->farewell == Link::Farewell::none) {
    link->farewell = Link::Farewell::due;
    link->on_trial_since = link->wanted;
  }
  if (!leaving_ && !is_frozen(board_.seat(peer))) return Prospect::sound;
  return seconds_since(link->on_trial_since) < Search::kHeadStartSeconds ? Prospect::open
                                                                         : Prospect::poor;
}

Search& Envoy::search_for(int peer, double silent_seconds) {
  auto found = searches_.find(peer);
  if (found == searches_.end()) {
    Search search({with_port(roster_.addresses_of_rank(peer), roster_.contact_of(peer).envoy_port),
                   extension_of(peer), secret_, static_cast<std::uint64_t>(rank_)},
                  silent_seconds);
    found = searches_.emplace(peer, Wanted{std::move(search)}).first;
  }
  found->second.in_this_round = true;
  return found->second.search;
}

void Envoy::drop_unwanted() {
  std::erase_if(searches_, [](const auto& entry) { return !entry.second.in_this_round; });
  for (auto& entry : searches_) entry.second.in_this_round = false;
  std::erase_if(links_, [](const Link& link) {
    return link.dialled && seconds_since(link.wanted) > kUnwantedSeconds;
  });
}

/// For a node none of whose ranks is sound.
std::optional<Presence> Envoy::verdict_on(int node) const {
  bool any = false;
  bool all_refuse = true;
  bool hopeless = false;
  double unheard_seconds = seconds_since(awake_since_);
  for (const int peer : roster_.ranks_on(node)) {
    if (!attends(peer)) continue;
    const auto found = searches_.find(peer);
    if (found == searches_.end()) return std::nullopt;  // It has a link, and so is only frozen.
    const Search& search = found->second.search;
    any = true;
    all_refuse = all_refuse && search.refused_seconds().value_or(0) > kLastWordsSeconds;
    hopeless = hopeless || search.is_hopeless();
    unheard_seconds = std::min(unheard_seconds, seconds_since(board_.seat(peer).heartbeat));
  }
  if (any && all_refuse) return Presence::vanished;
  if (hopeless && unheard_seconds > kUnheardSeconds) return Presence::unreachable;
  return std::nullopt;
}

void Envoy::give_up_on(int node, Presence verdict) {
  for (const int peer : roster_.ranks_on(node)) {
    std::atomic<Standing>& standing = board_.seat(peer).standing;
    if (Standing seen = standing; seen.attends())
      standing.compare_exchange_strong(seen, {verdict, 0});
  }
}

std::optional<int> Envoy::speaker() const {
  for (const int rank : roster_.ranks_on(node_)) {
    const Seat& seat = board_.seat(rank);
    if (attends(rank) && (rank == rank_ || !(is_frozen(seat) || died_unexplained(seat))))
      return rank;
  }
  return std::nullopt;
}

bool Envoy::has_nobody_to_tell() const {
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (roster_.node_of(rank) == node_ || !attends(rank)) continue;
    const auto found = searches_.find(rank);
    if (found == searches_.end() || !found->second.search.refused_seconds()) return false;
  }
  return true;
}

}  // namespace riser
