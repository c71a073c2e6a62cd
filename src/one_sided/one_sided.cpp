#include "one_sided/one_sided.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/shared_words.hpp"
#include "base/threads.hpp"
#include "riser/device/bus.hpp"

namespace riser {

TargetDirectory& OneSided::own_directory(const Mailboxes& mailboxes, int rank) {
  mailboxes.allocate_directory(rank);
  return mailboxes.directory(rank);
}

OneSided::OneSided(Watchdog& watchdog, OneSidedLauncher::Options options, double timeout_seconds)
    : watchdog_(watchdog),
      options_(std::move(options)),
      timeout_seconds_(timeout_seconds),
      mailboxes_(watchdog.shared_table()),
      targets_(own_directory(mailboxes_, options_.rank)),
      known_directories_(options_.ranks),
      waits_(options_.ranks),
      activity_([this] { return seconds_since(last_wait_time_) < timeouts::kTick; }),
      ticks_(watchdog.at_each_tick([this] {
        const auto senders = std::span(mailboxes_.directory(options_.rank).senders);
        if (std::ranges::none_of(senders.first(options_.ranks), [](bool sends) { return sends; }))
          return;
        try {
          start_thread_once();
        } catch (const Error&) {
          return;  // The next tick tries again, and the sender warns of its wait.
        }
      })) {}

OneSided::~OneSided() {
  ticks_.reset();
  is_ending_ = true;
  if (thread_.joinable()) thread_.join();
}

OneSidedLauncher& OneSided::launcher() {
  const std::scoped_lock lock(launcher_mutex_);
  if (!launcher_) {
    OneSidedControl& control = launcher_.emplace(options_, mailboxes_).control();
    targets_.publish_to(control, options_.card);
    stop_ = watchdog_.stop_on_failure(control.stop);
  }
  return *launcher_;
}

TargetDirectory& OneSided::directory_of(int peer) {
  if (!known_directories_[peer]) mailboxes_.allocate_directory(peer);
  known_directories_[peer] = true;
  return mailboxes_.directory(peer);
}

void OneSided::find_target(OneSidedRequest& request) {
  const int peer = request.peer;
  const TargetDirectory& directory = directory_of(peer);
  // Registering waits for no other rank, so the peer may be behind.
  Timeout timeout(timeout_seconds_);
  poll_until(0, [&] {
    if (directory.registrations >= request.number) return true;
    if (const auto error = watchdog_.failure()) throw Error(*error);
    if (const auto reason = reason_for_absence(watchdog_.table(), peer)) throw Error(*reason);
    if (timeout.passed()) {
      fail(ErrorCode::remote, "rank {} waited {} s (RISER_TIMEOUT) for rank {} to register peerWin",
           options_.rank, timeout_seconds_, peer);
    }
    return false;
  });
  const auto target = Targets::find(directory, request.number);
  if (!target) {
    fail(ErrorCode::invalid_argument,
         "peerWin is registration {} of each rank, but that of rank {} is empty, has been "
         "deregistered, or came while it had {} others",
         request.number, peer, kMostTargets);
  }
  if (request.offset > target->bytes || request.source.size() > target->bytes - request.offset) {
    fail(ErrorCode::invalid_argument,
         "{} bytes at peerWinOffset {} reach outside the {} bytes that rank {} has registered",
         request.source.size(), request.offset, target->bytes, peer);
  }
  request.target = target->index;
}

void OneSided::prepare(OneSidedRequest& request) {
  if (watchdog_.table().status(request.peer).remote != 0) {
    fail(ErrorCode::invalid_usage,
         "one-sided calls work within a node, but rank {} is on another; use ncclSend and ncclRecv",
         request.peer);
  }
  if (!request.source.empty()) find_target(request);
  launcher().peer(request.peer);
  start_thread_once();
  if (!request.source.empty()) directory_of(request.peer).senders[options_.rank] = true;
}

void OneSided::run(std::span<const OneSidedRequest> requests) {
  OneSidedLauncher& kernels = launcher();
  // A batch is a run of puts or of waits on one stream. Its puts overlap, since only the last
  // waits.
  while (!requests.empty()) {
    const OneSidedRequest& first = requests.front();
    OneSidedCall batch{};
    std::size_t count = 0;
    for (; count < std::min<std::size_t>(requests.size(), OneSidedCall::kMostPeers); ++count) {
      const OneSidedRequest& each = requests[count];
      if (each.stream != first.stream ||
          (each.awaited_signals == 0) != (first.awaited_signals == 0))
        break;
      batch.peers[count] = kernels.peer(each.peer);
      batch.peers[count].signals = each.awaited_signals;
      batch.awaits_delivery = batch.awaits_delivery || !each.source.empty();
    }
    batch.peer_count = count;
    if (first.awaited_signals != 0) kernels.run(batch, first.stream);
    for (std::size_t i = 0; i < count && first.awaited_signals == 0; ++i) {
      const OneSidedRequest& each = requests[i];
      OneSidedCall call = batch;
      std::swap(call.peers[0], call.peers[i]);
      call.puts = true;
      call.awaits_delivery = batch.awaits_delivery && i + 1 == count;
      call.source = each.source.data();
      call.bytes = each.source.size();
      call.number = each.number;
      call.offset = each.offset;
      call.target = each.target;
      kernels.run(call, each.stream);
    }
    requests = requests.subspan(count);
  }
}

void OneSided::finish() {
  std::unique_lock lock(launcher_mutex_);
  if (!launcher_) return;
  OneSidedLauncher& kernels = *launcher_;
  lock.unlock();
  kernels.finish();
}

void OneSided::start_thread_once() {
  const std::scoped_lock lock(thread_mutex_);
  if (!thread_.joinable()) thread_ = start_thread("riser-deliver", [this] { serve(); });
}

void OneSided::serve() noexcept try {
  try {
    OneSidedLauncher& kernels = launcher();
    OneSidedControl& control = kernels.control();
    // A kernel cannot wake a thread, so this polls, the less often the longer nothing has come.
    for (std::uint64_t last_mail = node_time(); !is_ending_ && observe(control.stop) == 0;) {
      publish(control.clock, observe(watchdog_.journal().clock));
      check_waits(control);
      if (deliver_mail(kernels)) {
        last_mail = node_time();
        std::this_thread::yield();
        continue;
      }
      std::this_thread::sleep_for(std::chrono::duration<double>(
          std::min(seconds_since(last_mail) / 8, timeouts::kLongestDeliveryPause)));
    }
  } catch (const std::exception&) {
    watchdog_.fail(current_error());
  }
} catch (const std::exception&) {
  return;  // Not even the error could be made.
}

bool OneSided::deliver_mail(OneSidedLauncher& launcher) {
  const TargetDirectory& directory = mailboxes_.directory(options_.rank);
  bool had_mail = false;
  for (int peer = 0; peer < options_.ranks;) {
    OneSidedCall call{};
    for (; peer < options_.ranks && call.peer_count < OneSidedCall::kMostPeers; ++peer) {
      if (directory.senders[peer] && launcher.has_mail(peer))
        call.peers[call.peer_count++] = launcher.peer(peer);
    }
    if (call.peer_count == 0) continue;
    launcher.deliver(call);
    had_mail = true;
  }
  return had_mail;
}

void OneSided::check_waits(OneSidedControl& control) {
  if (const std::uint64_t refused = observe(control.refused);
      refused != 0 && observe(control.stop) == 0) {
    fail(ErrorCode::invalid_usage,
         "rank {} has put into a window of rank {} that has been deregistered, or is plain host "
         "memory while the communicator is on a card",
         refused - 1, options_.rank);
  }
  for (int peer = 0; peer < options_.ranks; ++peer) {
    if (observe(control.waits[peer]) == 0) continue;
    const std::uint64_t ticks = std::atomic_ref(control.waits[peer]).exchange(0) - 1;
    last_wait_time_ = node_time();
    check_wait(peer, static_cast<double>(ticks) / device::detail::kRankTicksPerSecond);
  }
}

void OneSided::check_wait(int peer, double seconds) {
  Wait& wait = waits_[peer];
  if (const auto reason = reason_for_absence(watchdog_.table(), peer)) {
    // The kernel may not yet have seen the peer's last store, so it gets another tick.
    if (wait.seconds_when_gone && seconds > *wait.seconds_when_gone) {
      fail(ErrorCode::remote, "{}; so rank {} cannot end a one-sided call", reason->what(),
           options_.rank);
    }
    wait.seconds_when_gone = seconds;
  }
  if (timeout_seconds_ > 0 && seconds > timeout_seconds_) {
    fail(ErrorCode::remote, "rank {} waited {} s (RISER_TIMEOUT) for rank {} in a one-sided call",
         options_.rank, timeout_seconds_, peer);
  }
  const double first = timeouts::first_warning(timeout_seconds_);
  if (seconds < first) wait.warned_seconds = 0;
  if (seconds < std::max(first, timeouts::next_warning(wait.warned_seconds))) return;
  wait.warned_seconds = seconds;
  watchdog_.warn(
      formatted("rank {} is still waiting after {:.1f} s for rank {} in a one-sided call",
                options_.rank, seconds, peer));
}

}  // namespace riser
