#include "vgpu/scheduler.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/float_mode.hpp"

namespace riser::vgpu {
namespace {

/// Ticks in which kernels only poll, before the scheduler starts to sleep between them.
constexpr int kEagerTicks = 512;
constexpr std::chrono::microseconds kSleep(100);

StreamPoint tail_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->completed + stream->commands.size()};
}

bool all_reached(const std::vector<StreamPoint>& points) {
  return std::ranges::all_of(points, [](const StreamPoint& point) {
    return !point.stream || point.stream->completed >= point.commands;
  });
}

}  // namespace

std::vector<StreamPoint> Scheduler::implied_by(const Stream& stream) const {
  std::vector<StreamPoint> points;
  if (stream.kind == Stream::Kind::non_blocking) return points;
  for (const auto& other : busy_) {
    if (other->card == stream.card && other->kind != Stream::Kind::non_blocking &&
        other->kind != stream.kind) {
      points.push_back(tail_of(other));
    }
  }
  return points;
}

std::shared_ptr<Stream> Scheduler::make_stream(int card, Stream::Kind kind, int priority) {
  const std::scoped_lock lock(mutex_);
  std::vector<QueueLease>& queues = queues_[card][std::clamp(priority, -1, 1) + 1];
  if (queues.size() < hardware_.rig.hardware_queues)
    queues.push_back(std::make_shared<HardwareQueue>());
  const auto users = [](const QueueLease& queue) { return queue.use_count(); };
  return std::make_shared<Stream>(card, kind, *std::ranges::min_element(queues, {}, users));
}

StreamPoint Scheduler::enqueue(const std::shared_ptr<Stream>& stream, Action action,
                               std::vector<StreamPoint> after) {
  const std::scoped_lock submitting(stream->submission);
  const std::scoped_lock lock(mutex_);
  if (!started_) std::thread([this] { run(); }).detach();
  started_ = true;
  std::ranges::move(implied_by(*stream), std::back_inserter(after));
  if (stream->commands.empty()) busy_.push_back(stream);
  stream->commands.push_back({std::move(action), std::move(after)});
  stream->queue.turns.push_back(stream);
  work_added_.notify_one();
  return tail_of(stream);
}

std::vector<StreamPoint> Scheduler::pending_on(const std::shared_ptr<Stream>& stream) const {
  const std::scoped_lock lock(mutex_);
  std::vector<StreamPoint> points;
  if (stream->kind == Stream::Kind::null) points = implied_by(*stream);
  points.push_back(tail_of(stream));
  return points;
}

std::vector<StreamPoint> Scheduler::pending_on(int card) const {
  const std::scoped_lock lock(mutex_);
  std::vector<StreamPoint> points;
  for (const auto& stream : busy_) {
    if (stream->card == card) points.push_back(tail_of(stream));
  }
  return points;
}

bool Scheduler::reached(const std::vector<StreamPoint>& points) const {
  const std::scoped_lock lock(mutex_);
  return all_reached(points);
}

void Scheduler::wait_for(const std::vector<StreamPoint>& points) {
  std::unique_lock lock(mutex_);
  work_done_.wait(lock, [&] { return all_reached(points); });
}

Progress Scheduler::run_heads(std::unique_lock<std::mutex>& lock) {
  std::vector<std::pair<std::shared_ptr<Stream>, Action*>> heads;
  for (const auto& stream : busy_) {
    Stream::Command& head = stream->commands.front();
    if (stream->queue.turns.front() == stream && all_reached(head.after))
      heads.emplace_back(stream, &head.action);
  }
  lock.unlock();
  hardware_.bus.tick();
  Progress progress = Progress::waiting;
  for (auto& [stream, action] : heads) {
    Progress made = Progress::done;
    try {
      // An earlier action may have been the program's own host function.
      const DefaultFloatMode mode;
      made = (*action)();
    } catch (const std::exception& error) {
      hardware_.fault(error.what());
    }
    progress = std::max(progress, made);
    if (made != Progress::done) continue;
    *action = nullptr;  // What it holds is let go before anybody learns that it is done.
    const std::scoped_lock relock(mutex_);
    stream->commands.pop_front();
    stream->queue.turns.pop_front();
    ++stream->completed;
    if (stream->commands.empty()) std::erase(busy_, stream);
    work_done_.notify_all();
  }
  lock.lock();
  return progress;
}

void Scheduler::run() {
  // A signal handler would overflow a fiber's stack.
  sigset_t signals;
  sigfillset(&signals);
  for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, own);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  // A card does not share the mode of the thread that first used it.
  const DefaultFloatMode mode;
  std::unique_lock lock(mutex_);
  for (int idle_ticks = 0;;) {
    work_added_.wait(lock, [&] { return !busy_.empty(); });
    hardware_.is_idle = idle_ticks == kEagerTicks;
    if (run_heads(lock) >= Progress::moved) {
      idle_ticks = 0;
    } else if (idle_ticks < kEagerTicks) {
      ++idle_ticks;
      lock.unlock();
      sched_yield();
      lock.lock();
    } else {
      work_added_.wait_for(lock, kSleep);
    }
  }
}

}  // namespace riser::vgpu
