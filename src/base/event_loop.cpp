#include "base/event_loop.hpp"

#include <sched.h>
#include <sys/eventfd.h>

#include <span>

#include "base/deadline.hpp"
#include "base/standard_descriptors.hpp"
#include "base/threads.hpp"

namespace riser {
namespace {

using namespace std::chrono_literals;

/// After a step has run out of memory or descriptors.
constexpr auto kRetryPause = 10ms;
/// After so many of those in a row for want of memory, callers stop waiting for the loop.
constexpr int kMostRetries = 40;
/// A step that spins has no use for a poll, so the others' descriptors get one only so often.
constexpr auto kLongestSpin = 200us;

thread_local const EventLoop* running_here = nullptr;

PrivateDescriptor open_event() {
  reserve_standard_descriptors();
  return PrivateDescriptor({eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an event descriptor"});
}

}  // namespace

struct EventLoop::Entry {
  std::atomic<bool> woken{false};
  Clock::time_point due{};
  std::vector<pollfd> watched;
  std::size_t first = 0;  ///< Where those lie among all that the loop polls.
  Step step;
  int retries = 0;  ///< In a row, for want of memory.

  /// Says whether any descriptor is ready.
  bool take_events(std::span<const pollfd> polled) {
    bool any = false;
    for (std::size_t i = 0; i < watched.size(); ++i) {
      watched[i].revents = first + i < polled.size() ? polled[first + i].revents : short{0};
      any = any || watched[i].revents != 0;
    }
    return any;
  }

  void run() noexcept try {
    due = step(watched);
    retries = 0;
  } catch (const std::exception& error) {
    retries = dynamic_cast<const std::bad_alloc*>(&error) != nullptr
                  ? std::min(retries + 1, kMostRetries)
                  : 0;
    watched.clear();
    due = Clock::now() + kRetryPause;
  }
};

EventLoop::Task::Task(EventLoop& loop, Step step) : loop_(loop), entry_(std::make_shared<Entry>()) {
  entry_->step = std::move(step);
  const std::scoped_lock lock(loop_.mutex_);
  loop_.entries_.push_back(entry_);
  ++loop_.task_count_;
  wake();
}

EventLoop::Task::~Task() {
  const std::scoped_lock lock(loop_.mutex_);
  std::erase(loop_.entries_, entry_);
  --loop_.task_count_;
  if (!entry_->watched.empty()) eventfd_write(loop_.wake_fd_.get(), 1);
}

void EventLoop::Task::wake() const { loop_.wake(*entry_); }

std::function<void()> EventLoop::Task::waker() const {
  return [&loop = loop_, entry = entry_] { loop.wake(*entry); };
}

EventLoop::EventLoop(const char* name, const std::function<void()>& prepare)
    : wake_fd_(open_event()), thread_(start_thread(name, [this, prepare] {
        prepare();
        run();
      })) {
  poll_until(0, [&] { return sleeps_ != 0; });
}

EventLoop::~EventLoop() {
  ending_ = true;
  eventfd_write(wake_fd_.get(), 1);
  thread_.join();
}

EventLoop::Clock::time_point EventLoop::next_multiple(double seconds) const {
  const auto period = std::chrono::round<Clock::duration>(std::chrono::duration<double>(seconds));
  return origin_ + ((Clock::now() - origin_) / period + 1) * period;
}

void EventLoop::interrupt() const {
  const std::uint64_t seen = sleeps_;
  eventfd_write(wake_fd_.get(), 1);
  if (seen % 2 == 1) poll_until(0, [&] { return sleeps_ != seen; });
}

void EventLoop::wake(Entry& entry) {
  if (entry.woken.exchange(true)) return;
  if (running_here == this) {
    has_woken_a_task_ = true;
  } else {
    eventfd_write(wake_fd_.get(), 1);
  }
}

void EventLoop::run() {
  running_here = this;
  std::vector<pollfd> polled;
  std::vector<pollfd> watched;
  int retries = 0;
  for (Clock::time_point last_poll{}; !ending_; polled.swap(watched)) {
    Clock::time_point due;
    try {
      due = run_steps(polled, watched);
      retries = 0;
    } catch (const std::bad_alloc&) {
      retries = std::min(retries + 1, kMostRetries);
      if (retries == kMostRetries) lacks_memory_ = true;
      watched.clear();
      due = Clock::now() + kRetryPause;
    }
    const Clock::time_point now = Clock::now();
    const bool runs_again = std::exchange(has_woken_a_task_, false);
    if ((!runs_again && due > now) || now - last_poll > kLongestSpin) {
      sleep(watched, runs_again ? now : due);
      last_poll = Clock::now();
    } else if (!runs_again) {
      sched_yield();
    }
  }
}

EventLoop::Clock::time_point EventLoop::run_steps(const std::vector<pollfd>& polled,
                                                  std::vector<pollfd>& watched) {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  Clock::time_point due = kNever;
  watched.assign(1, {wake_fd_.get(), POLLIN, 0});
  for (const std::shared_ptr<Entry>& entry : entries_) {
    const bool is_woken = entry->woken && entry->woken.exchange(false);
    if (entry->take_events(polled) || is_woken || entry->due <= now) entry->run();
    due = std::min(due, entry->due);
    entry->first = watched.size();
    for (const pollfd& one : entry->watched) watched.push_back({one.fd, one.events, 0});
  }
  lacks_memory_.store(
      std::ranges::any_of(entries_,
                          [](const auto& entry) { return entry->retries == kMostRetries; }),
      std::memory_order_relaxed);
  return due;
}

void EventLoop::sleep(std::vector<pollfd>& watched, Clock::time_point until) {
  const std::chrono::nanoseconds left = std::max(until - Clock::now(), Clock::duration::zero());
  const timespec limit{left / 1s, (left % 1s).count()};
  ++sleeps_;
  const int ready =
      ppoll(watched.data(), watched.size(), until == kNever ? nullptr : &limit, nullptr);
  ++sleeps_;
  // It fails if `ulimit -n` has been lowered below their number. Each step then has to try its own.
  if (ready < 0) std::this_thread::sleep_for(kRetryPause);
  for (pollfd& one : std::span(watched).first(ready < 0 ? watched.size() : 0)) one.revents = POLLIN;
  if (eventfd_t count = 0; !watched.empty() && watched.front().revents != 0)
    eventfd_read(wake_fd_.get(), &count);
}

}  // namespace riser
