#include "transports/net/proxy.hpp"

#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/shared_instance.hpp"

namespace riser::net {
namespace {

using namespace std::chrono_literals;

/// Wires must be looked at twice a second.
constexpr auto kIdleSleep = 400ms;
/// While a host rank pumps for itself, packets must not wake the thread.
constexpr auto kShortSleep = 10ms;
/// While the rank holds the lock, the thread serves other proxies.
constexpr auto kBusySleep = 200us;
/// Nothing tells when the kernel has transmitted a socket's last byte.
constexpr auto kFlushSleep = 1ms;

// A replayed kernel announces nothing, so the thread has to poll. It sleeps for a part of the time
// since the last traffic, which delays a message by at most that part of the pause before it.
constexpr auto kCardSpin = 200us;
constexpr int kPauseParts = 64;
constexpr auto kShortestCardSleep = 30us;
constexpr auto kLongestCardSleep = 10ms;
/// Between these, the thread looks only at the queues, and spares itself the other system calls.
constexpr auto kCardServicePeriod = 1ms;

/// A pinned pool grows by this many network buffers, so that the thread has some to spare again.
constexpr std::size_t kCardGrowth = 8;
/// Beyond this many sockets, one poll is cheaper than a read from each.
constexpr std::size_t kFewSockets = 2;
constexpr std::uint32_t kPumpsPerFullLook = 256;

void keep_thread_on(const std::vector<int>& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  if (!cpus.empty()) sched_setaffinity(0, sizeof set, &set);
}

std::shared_ptr<EventLoop> loop_for(const Proxy::Options& options) {
  // A thread stays in its network namespace, as a control plane does.
  const std::tuple key(ControlPlane::get()->name(), options.card, options.cpus);
  return shared_instance<EventLoop>(key, "riser-proxy", [cpus = options.cpus] {
    keep_thread_on(cpus);
    prctl(PR_SET_TIMERSLACK, 1000);
  });
}

}  // namespace

Proxy::Proxy(Options options)
    : options_(std::move(options)),
      context_{options_.identity.rank, options_.geometry, options_.rdma, options_.needs_verbs,
               [this] { return spare_net_buffer(); }},
      loop_(loop_for(options_)),
      task_(std::in_place, *loop_, [this](std::vector<pollfd>& watched) { return serve(watched); }),
      pool_(options_.geometry),
      connector_(options_.identity, task_->waker()) {
  if (options_.first_net_buffers != 0)
    pool_.add(options_.allocate(options_.first_net_buffers * Pool::stride(options_.geometry)));
}

Proxy::~Proxy() {
  at_exit_.reset();
  try {
    if (Timeout timeout(timeouts::kClose); started_) drain(timeout);
  } catch (const std::exception&) {
    log(LogLevel::warn, "rank {} may have lost its last messages", context_.rank);
  }
  task_.reset();
}

std::optional<Memory> Proxy::spare_net_buffer() {
  if (auto memory = pool_.take(); memory || !options_.doorbell) return memory;
  pool_.add(options_.allocate(Pool::stride(options_.geometry)));
  return pool_.take();
}

std::byte* Proxy::open(int peer, Direction direction, std::size_t queue) {
  std::unique_lock lock(mutex_);
  PeerLink& link = link_to(peer);
  for (;;) {
    if (const auto& net_buffer = link.net_buffer(direction, queue)) {
      connector_.connect(peer);
      last_service_ = {};
      task_->wake();
      return net_buffer->address;
    }
    if (const auto spare = spare_net_buffer()) {
      link.set_net_buffer(direction, queue, *spare);
      continue;
    }
    // Pinning may wait for the runtime, and kernels that run meanwhile need the thread.
    lock.unlock();
    Block block = options_.allocate(kCardGrowth * Pool::stride(options_.geometry));
    lock.lock();
    pool_.add(std::move(block));
  }
}

void Proxy::start(std::vector<std::vector<tcp::Address>> addresses,
                  const std::function<void()>& abort_check) {
  connector_.set_addresses(std::move(addresses));
  is_serving_ = true;
  task_->wake();
  at_exit_.emplace(ExitStage::drain, [this](Timeout& timeout) {
    if (const auto peer = drain(timeout))
      log(LogLevel::warn, "this process exits before rank {} has taken its messages", *peer);
  });
  poll_until(0, [&] {
    abort_check();
    const std::scoped_lock lock(mutex_);
    if (failure_at_start_) throw Error(failure_at_start_->code(), failure_at_start_->what());
    if (const auto shortage = connector_.take_shortage()) throw Error(shortage->cause);
    for (const auto& [peer, link] : links_) {
      if (link.is_closed())
        fail(ErrorCode::remote, "rank {} closed its connection during initialisation", peer);
    }
    started_ = std::ranges::all_of(links_, [](const auto& each) { return each.second.is_open(); });
    return started_;
  });
}

void Proxy::expect_work() {
  expects_work_ = true;
  if (sleeping_ && sleeping_.exchange(false)) task_->wake();
}

std::optional<int> Proxy::drain(Timeout& timeout) {
  std::optional<int> late;
  for (const Deadline moment(timeouts::kClose);; std::this_thread::sleep_for(200us)) {
    // A signal handler may call exit() on a thread that holds the lock.
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      serve_everything();
      const auto link =
          std::ranges::find_if(links_, [](const auto& each) { return !each.second.drained(); });
      if (link == links_.end()) return std::nullopt;
      late = link->first;
    }
    if (moment.passed() && options_.is_stopped()) return std::nullopt;
    if (timeout.passed()) return late;
  }
}

TransportKind Proxy::transport_to(int peer) {
  const std::scoped_lock lock(mutex_);
  const auto link = links_.find(peer);
  const TransportKind likely = options_.rdma.adapter ? TransportKind::verbs : TransportKind::tcp;
  return link == links_.end() ? likely : link->second.transport().value_or(likely);
}

template <class Step>
bool Proxy::guarded(int peer, PeerLink& link, Step step) try {
  return step(link);
} catch (const std::exception&) {
  const Error cause = current_error();
  fail_link(peer, {cause.code() == ErrorCode::invalid_usage ? cause.code() : ErrorCode::remote,
                   formatted("the link from rank {} to rank {} failed: {}", context_.rank, peer,
                             cause.what())});
  return false;
}

void Proxy::fail_link(int peer, const Error& error) {
  link_to(peer).abandon();
  if (started_) return options_.on_failure(peer, error);
  if (!failure_at_start_) failure_at_start_.emplace(error.code(), error.what());
}

bool Proxy::send_all(std::uint32_t least_credits) {
  bool changed = false;
  for (auto& [peer, link] : links_)
    changed |= guarded(peer, link, [&](PeerLink& each) { return each.send(least_credits); });
  return changed;
}

bool Proxy::receive_all(bool on_every_socket) {
  bool changed = false;
  polled_links_.clear();
  for (auto& [peer, link] : links_) {
    changed |= guarded(peer, link, std::mem_fn(&PeerLink::receive_by_verbs));
    if (on_every_socket || link.depends_on_tcp()) polled_links_.emplace_back(peer, &link);
  }
  const bool polls_first = !on_every_socket && polled_links_.size() > kFewSockets;
  if (polls_first) {
    polled_sockets_.clear();
    for (const auto& [peer, link] : polled_links_)
      polled_sockets_.push_back(link->socket().value_or(pollfd{-1, 0, 0}));
    poll(polled_sockets_.data(), polled_sockets_.size(), 0);
  }
  for (std::size_t i = 0; i < polled_links_.size(); ++i) {
    if (polls_first && polled_sockets_[i].revents == 0) continue;
    const auto [peer, link] = polled_links_[i];
    changed |= guarded(peer, *link, std::mem_fn(&PeerLink::receive_by_tcp));
  }
  return changed;
}

bool Proxy::serve_everything() {
  for (Connector::Outcome& outcome : connector_.poll()) {
    if (outcome.error) {
      fail_link(outcome.peer, *outcome.error);
      continue;
    }
    guarded(outcome.peer, link_to(outcome.peer), [&](PeerLink& link) {
      link.connect(std::move(outcome.wire));
      return false;
    });
  }
  const bool received = receive_all(true);
  return send_all(1) || received;
}

bool Proxy::pump() {
  const std::scoped_lock lock(mutex_);
  rank_pumped_ = true;
  const bool sent = send_all(options_.least_credits);
  return receive_all(++pumps_ % kPumpsPerFullLook == 0) || sent;
}

void Proxy::send() {
  const std::scoped_lock lock(mutex_);
  rank_pumped_ = true;
  send_all(options_.least_credits);
}

bool Proxy::has_flushed(int peer) {
  const std::scoped_lock lock(mutex_);
  const bool flushed = links_.at(peer).flushed();
  if (flushed) {
    awaited_flushes_.erase(peer);
  } else {
    awaited_flushes_.insert(peer);
  }
  return flushed;
}

void Proxy::hand_over() {
  {
    const std::scoped_lock lock(mutex_);
    rank_pumped_ = false;
  }
  task_->wake();
}

Proxy::Clock::time_point Proxy::serve(std::vector<pollfd>& watched) {
  if (!is_serving_) return EventLoop::kNever;
  watched.clear();
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return Clock::now() + kBusySleep;
  const Clock::duration sleep = options_.doorbell ? serve_host_rank(watched) : serve_card(watched);
  // Idle proxies wake together.
  if (sleep >= kShortSleep)
    return loop_->next_multiple(std::chrono::duration<double>(sleep).count());
  return Clock::now() + sleep;
}

void Proxy::watch_links(std::vector<pollfd>& watched) {
  for (const auto& [peer, link] : links_) link.watch(watched);
}

Proxy::Clock::duration Proxy::serve_host_rank(std::vector<pollfd>& watched) {
  const bool rank_pumped = std::exchange(rank_pumped_, false);
  // Before the look, since what came between a look and the arming would wake nobody.
  if (!rank_pumped) watch_links(watched);
  const bool changed = serve_everything();
  connector_.watch(watched);

  const auto has_flushed = [&](int peer) { return links_.at(peer).flushed(); };
  if (std::erase_if(awaited_flushes_, has_flushed) != 0 || changed) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    options_.doorbell.value().ring();
  }
  if (rank_pumped) return kShortSleep;
  bool timed = connector_.busy();
  for (const auto& [peer, link] : links_) {
    timed = timed || link.is_changing();
    // The look may have filled a socket, or made one.
    if (const auto socket = link.socket()) watched.push_back(*socket);
  }
  if (changed) return {};
  if (!awaited_flushes_.empty() && !options_.is_stopped()) return kFlushSleep;
  return timed ? Clock::duration(kShortSleep) : kIdleSleep;
}

Proxy::Clock::duration Proxy::serve_card(std::vector<pollfd>& watched) {
  const Clock::time_point now = Clock::now();
  const Clock::duration pause = now - last_traffic_;
  const bool spins = !options_.crowded && pause < kCardSpin;
  if (!spins) watch_links(watched);

  bool changed = false;
  if (now - last_service_ > kCardServicePeriod || connector_.busy()) {
    last_service_ = now;
    changed = serve_everything();
  } else {
    changed = send_all(1);
    changed |= receive_all(false);
  }
  for (auto& [peer, link] : links_)
    changed |= guarded(peer, link, std::mem_fn(&PeerLink::mark_flushed));
  const auto sleep =
      std::clamp<Clock::duration>(pause / kPauseParts, kShortestCardSleep, kLongestCardSleep);
  sleeping_ = sleep > kShortestCardSleep;
  if (expects_work_.exchange(false) || changed) last_traffic_ = now;
  if (spins || last_traffic_ == now) return {};
  if (sleep > kCardServicePeriod || connector_.busy()) connector_.watch(watched);
  return sleep;
}

}  // namespace riser::net
