#include "exec/device/device_executor.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/async_cleanup.hpp"
#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/shared_words.hpp"
#include "hip/card.hpp"

namespace riser {
namespace {

constexpr std::size_t kFirstListCapacity = 2048;
constexpr std::chrono::milliseconds kLongestGapInReplay(20);

/// With the op sequences' rows first.
std::vector<EndpointRow> rows_of(const Program& program) {
  std::vector<EndpointRow> rows(OpSequence::count(program.ranks()));
  for (const ccnuma::QueueEnd& end : program.ends()) {
    EndpointRow& row = rows.emplace_back();
    std::copy_n(end.channels.begin(), kSimpleChannels, row.simple);
    std::copy(end.channels.begin() + kSimpleChannels, end.channels.end(), row.ll);
  }
  return rows;
}

LaunchSite site_of(hip::Stream stream) { return {stream, hip::Capture::of(stream)}; }

/// Visits the first submission with each value of a member.
template <class Member, class Visit>
void for_each_distinct(std::span<const Submission> submissions, Member member, Visit visit) {
  for (auto at = submissions.begin(); at != submissions.end(); ++at) {
    if (std::ranges::find(submissions, (*at).*member, member) == at) visit(*at);
  }
}

template <class Visit>
void for_each_other_stream(std::span<const Submission> submissions, Visit visit) {
  for_each_distinct(submissions, &Submission::stream, [&](const Submission& each) {
    if (each.stream != submissions.front().stream) visit(site_of(each.stream));
  });
}

}  // namespace

template <class T>
T* DeviceExecutor::upload(const std::vector<T>& table, hip::Stream stream) {
  const auto bytes = std::as_bytes(std::span(table));
  vram_bytes_ += bytes.size();
  return reinterpret_cast<T*>(memory_.emplace_back(hip::upload(bytes, stream)).get());
}

std::byte* DeviceExecutor::allocate(std::size_t bytes) {
  std::byte* memory = memory_.emplace_back(hip::allocate(bytes)).get();
  vram_bytes_ += bytes;
  return memory;
}

DeviceExecutor::DeviceExecutor(const Program& program, const KernelModule& kernels,
                               const Options& options, hip::Stream stream)
    : Executor(*options.host_journal, false),
      options_(options),
      steps_(program.steps()),
      card_(hip::current_card()),
      kernel_(kernels.function("riser_collectives")),
      delivery_kernel_(kernels.function("riser_deliver_work")),
      end_count_(program.ends().size()),
      wave_threads_(kernels.wave_threads()),
      most_groups_(std::min(kernels.resident_groups(), kMaxGroups)),
      order_(options.mixes_graphs),
      calls_(OpSequence::count(program.ranks())) {
  common_.steps = upload(program.steps(), stream);
  common_.ends = upload(rows_of(program), stream) + calls_.size();
  common_.state = reinterpret_cast<CardState*>(allocate(sizeof(CardState)));
  hip::zero_now(&common_.state->broken, sizeof common_.state->broken, stream);
  common_.journal = options.journal;
  common_.timeout_ticks = to_ticks(options.timeout_seconds, device::detail::kRankTicksPerSecond);
  long_list_ = {reinterpret_cast<Work*>(allocate(kFirstListCapacity * sizeof(Work))),
                kFirstListCapacity};
  small_plans_.emplace(program, kernels, common_);
  activity_.emplace([this] { return is_busy(); });
}

// Freeing waits for the card's kernels. Waiting for an event would not do: the runtime then reads
// the stream that recorded it, which the caller may have destroyed.
DeviceExecutor::~DeviceExecutor() { memory_.clear(); }

bool DeviceExecutor::wait(std::span<Executor* const> executors, const WaitHook& /*hook*/) {
  bool completed = true;
  for (Executor* each : executors) {
    const auto& executor = static_cast<DeviceExecutor&>(*each);
    executor.finish();
    completed = completed && observe(executor.options_.host_journal->stop) == 0;
  }
  return completed;
}

void DeviceExecutor::finish() const {
  const hip::CardScope scope(card_);
  const hip::RelaxedCaptureScope relaxed;
  order_.finish();
}

std::int64_t DeviceExecutor::saved_bytes() const {
  const hip::CardScope scope(card_);
  std::vector<EndpointRow> rows(end_count_);
  hip::copy_now(rows.data(), common_.ends, std::span(rows).size_bytes(),
                hip::create_stream().get());
  std::int64_t saved = 0;
  for (const EndpointRow& row : rows)
    saved = std::reduce(std::begin(row.saved_bytes), std::end(row.saved_bytes), saved);
  return saved;
}

/// The stream may share its hardware queue with a kernel that waits.
void DeviceExecutor::stop_replays() noexcept try {
  if (!has_replays_.exchange(false)) return;
  const hip::CardScope scope(card_);
  const hip::RelaxedCaptureScope relaxed;
  const std::shared_ptr<ihipStream_t> stream = hip::create_stream();
  hip::check(hip::runtime().hipMemsetAsync(&common_.state->broken, 1, 1, stream.get()),
             "stop a communicator's replays");
  clean_up_without_blocking([stream] {
    const hip::RelaxedCaptureScope also_relaxed;
    hip::succeeded(hip::runtime().hipStreamSynchronize(stream.get()));
  });
} catch (const std::exception&) {
  return;  // A replay then stops at its first wait.
}

bool DeviceExecutor::is_busy() {
  Journal& journal = *options_.host_journal;
  if (observe(journal.stop) != 0) return false;  // Its kernels end by themselves.
  std::uint64_t all_started = 0;
  for (std::uint32_t index = 0; index < calls_.size(); ++index) {
    SequenceLog& log = *journal.log({index});
    const std::uint64_t started = observe(log.started);
    if (std::max(calls_[index].due.load(), started) > last_finished(log)) return true;
    all_started += started;
  }
  // Between two of a replay's calls the journal shows nothing, so it must have been still a while.
  const auto now = std::chrono::steady_clock::now();
  if (std::exchange(started_at_last_look_, all_started) != all_started) last_movement_ = now;
  return has_replays_ && now - last_movement_ < kLongestGapInReplay;
}

Job DeviceExecutor::for_site(Job job, const LaunchSite& site) {
  if (!site.capture) return job;
  has_replays_ = true;
  if (!options_.numbers_captures) return job;
  std::uint32_t& last = calls_[job.sequence.index].last_capture;
  Signature signature = Signature::unpack(job.signature);
  signature.capture = last = last % Signature::kLastCapture + 1;
  job.signature = signature.pack();
  return job;
}

Backlog DeviceExecutor::backlog() const {
  Backlog backlog;
  std::uint64_t finished = 0;
  for (std::uint32_t index = 0; index < calls_.size(); ++index) {
    SequenceLog& log = *options_.host_journal->log({index});
    const std::uint64_t due = calls_[index].due;
    if (due == 0) continue;
    backlog.has_unstarted |= due > observe(log.started);
    finished += last_finished(log);
  }
  // Only the program knows where it replays a graph.
  const bool knows_stream =
      !has_replays_ && finished >= calls_before_stream_ && !hip::is_per_thread(stream_);
  backlog.is_in_order = knows_stream || !has_shared_tracks_;
  if (knows_stream || has_shared_tracks_) {
    hip::Stream stream = knows_stream ? stream_ : shared_stream_;
    backlog.stream = {card_, reinterpret_cast<std::uintptr_t>(stream)};
  }
  return backlog;
}

void DeviceExecutor::expect_eager(OpSequence sequence, hip::Stream stream) {
  if (stream != stream_.load(std::memory_order_relaxed)) {
    calls_before_stream_ = eager_calls_;
    stream_ = stream;
  }
  ++eager_calls_;
  // Replays take numbers too. Only after a capture is that worth a look at the card's writes.
  const std::uint64_t started =
      order_.has_graphs() ? observe(options_.host_journal->log(sequence)->started) : 0;
  std::atomic<std::uint64_t>& due = calls_[sequence.index].due;
  due.store(std::max(due.load() + 1, started), std::memory_order_relaxed);
}

KeyedWork DeviceExecutor::work_for(const Job& job) const {
  KeyedWork keyed{SequenceKey::of(options_.communicator, options_.rank, job.sequence), common_};
  keyed.work.job = job;
  if (job.step_count != 0) keyed.work.opening = steps_[job.first_step];
  return keyed;
}

void DeviceExecutor::require_one_launch(std::span<const Submission> submissions) {
  const hip::CardScope scope(of(submissions.front()).card_);
  const auto id_of = [](const LaunchSite& site) {
    return site.capture ? std::optional(site.capture->id()) : std::nullopt;
  };
  const auto first = id_of(site_of(submissions.front().stream));
  for_each_other_stream(submissions, [&](const LaunchSite& other) {
    if (id_of(other) == first) return;
    fail(ErrorCode::invalid_usage,
         "a group's streams on one card must all be in one capture, or all in none");
  });
}

void DeviceExecutor::chain(const LaunchSite& first, const LaunchSite& second) const {
  if (first.capture && second.capture) return second.capture->follow(first.capture->tail());
  hip::record(handover_.get(), first.stream);
  hip::await(second.stream, handover_.get());
}

void DeviceExecutor::launch(std::span<const Submission> submissions) {
  DeviceExecutor& leader = of(submissions.front());
  const hip::CardScope scope(leader.card_);
  const LaunchSite site = site_of(submissions.front().stream);

  for_each_other_stream(submissions, [&](const LaunchSite& other) { leader.chain(other, site); });
  for_each_distinct(submissions, &Submission::executor, [&](const Submission& each) {
    of(each).order_.before_kernel(site, of(each).options_.owner);
  });
  hip::Event end = leader.order_.end_event(site);
  if (submissions.size() == 1) {
    leader.start_lone(leader.for_site(submissions.front().job, site), site, end);
  } else {
    std::vector<KeyedWork> works;
    works.reserve(submissions.size());
    for (const Submission& each : submissions) {
      works.push_back(of(each).work_for(of(each).for_site(each.job, site)));
      works.back().needs_one_workgroup = each.needs_one_workgroup;
    }
    leader.start_general(works, site, end);
  }
  for_each_distinct(submissions, &Submission::executor,
                    [&](const Submission& each) { of(each).order_.after_kernel(site, end); });
  const auto is_of_leader = [&](const Submission& each) { return each.executor == &leader; };
  const bool shares_tracks =
      submissions.size() > leader.most_groups_ && !std::ranges::all_of(submissions, is_of_leader);
  for (const Submission& each : submissions) {
    if (!site.capture) of(each).expect_eager(each.job.sequence, site.stream);
    if (!shares_tracks) continue;
    of(each).shared_stream_ = site.stream;
    of(each).has_shared_tracks_ = true;
  }
  for_each_other_stream(submissions, [&](const LaunchSite& other) { leader.chain(site, other); });
}

/// From host memory to host memory, the runtime would wait for the stream and copy on this thread.
bool DeviceExecutor::can_copy(const Job& job, hip::Stream stream) const {
  const hip::CardScope scope(card_);
  return !hip::Capture::of(stream) && hip::is_vram_of(job.input, card_);
}

/// The general kernel closes every call. If the copies have done the work, it only counts the
/// call. Otherwise it runs the job, or poisons the output of one that has failed.
void DeviceExecutor::launch_by_copies(std::span<const Submission> submissions) {
  struct Run {
    const Submission* submission;
    PipelineStep pipeline;
    std::uint32_t closing_groups;
  };
  std::vector<Run> runs;
  for (const Submission& each : submissions) {
    DeviceExecutor& self = of(each);
    const hip::CardScope scope(self.card_);
    self.order_.follow(each.stream);
    self.expect_eager(OpSequence::collectives(), each.stream);
    KeyedWork closing = self.work_for(each.job);
    const std::uint32_t groups = assign_tracks({&closing, 1}, self.most_groups_);
    self.deliver({&closing, 1}, self.long_list_.data(), each.stream);
    runs.push_back({&each, self.copies_->open(closing.work, self.long_list_.data()), groups});
  }
  while (!runs.empty()) {
    for (Run& run : runs) {
      DeviceExecutor& self = of(*run.submission);
      hip::Stream stream = run.submission->stream;
      const hip::CardScope scope(self.card_);
      if (self.copies_->queue(run.pipeline, stream)) continue;
      WorkList list{.long_list = self.long_list_.data(), .count = 1, .short_list = {}};
      launch_kernel(self.kernel_, run.closing_groups, group_threads(self.wave_threads_), &list,
                    stream);
      self.order_.after_kernel({stream, std::nullopt});
      run.submission = nullptr;
    }
    std::erase_if(runs, [](const Run& run) { return run.submission == nullptr; });
  }
}

void DeviceExecutor::start_lone(const Job& job, const LaunchSite& site, hip::Event end) {
  if (auto small = small_plans_.value().launch_for(job))
    return launch_kernel(small->kernel, small->call.arguments.counts.channels,
                         small->threads(wave_threads_), &small->call, site.stream, end);
  KeyedWork work = work_for(job);
  start_general({&work, 1}, site, end);
}

void DeviceExecutor::start_general(std::span<KeyedWork> works, const LaunchSite& site,
                                   hip::Event end) {
  const std::uint32_t groups = assign_tracks(works, most_groups_);
  WorkList list{.long_list = nullptr, .count = works.size(), .short_list = {}};
  if (works.size() <= WorkList::kInlineCapacity) {
    std::ranges::transform(works, list.short_list, &KeyedWork::work);
  } else {
    Work* place = place_for_list(works.size(), site);
    deliver(works, place, site.stream);
    list.long_list = place;
  }
  launch_kernel(kernel_, groups, group_threads(wave_threads_), &list, site.stream, end);
}

/// One place serves every list whose kernel this executor keeps in order. A replay that it does
/// not may run beside those, and so has a place of its own.
Work* DeviceExecutor::place_for_list(std::size_t count, const LaunchSite& site) {
  const bool is_apart = site.capture && !options_.mixes_graphs;
  if (!is_apart && count <= long_list_.size()) return long_list_.data();
  const hip::RelaxedCaptureScope relaxed;
  if (is_apart) {
    const std::shared_ptr<std::byte> place = hip::allocate(count * sizeof(Work));
    if (!site.capture->keep_alive(place)) graph_lists_.push_back(place);
    return reinterpret_cast<Work*>(place.get());
  }
  // The smaller place stays, since a graph may use it.
  const std::size_t capacity = std::bit_ceil(count);
  long_list_ = {reinterpret_cast<Work*>(allocate(capacity * sizeof(Work))), capacity};
  return long_list_.data();
}

void DeviceExecutor::deliver(std::span<const KeyedWork> works, Work* place,
                             hip::Stream stream) const {
  constexpr std::size_t kWordsPerWork = WorkDelivery::kWords / WorkDelivery::kCapacity;
  for (std::size_t first = 0; first < works.size(); first += WorkDelivery::kCapacity) {
    const std::size_t count = std::min<std::size_t>(WorkDelivery::kCapacity, works.size() - first);
    WorkDelivery delivery{
        reinterpret_cast<std::uint64_t*>(place + first), count * kWordsPerWork, {}};
    for (std::size_t i = 0; i < count; ++i)
      std::memcpy(&delivery.words[i * kWordsPerWork], &works[first + i].work, sizeof(Work));
    launch_kernel(delivery_kernel_, 1, WorkDelivery::kThreads, &delivery, stream);
  }
}

}  // namespace riser
