#include "exec/host/single_copy.hpp"

#include <sys/uio.h>

#include <bit>
#include <cstring>
#include <utility>

#include "collectives/shape.hpp"

namespace riser {
namespace {

/// Between pieces, the rank sees whether it must stop.
constexpr std::uint64_t kPieceBytes = 4 << 20;

template <class Message>
void send_message(HostEnd& end, const ccnuma::Tag& tag, const Message& message) {
  static_assert(sizeof message <= ccnuma::kInlineBytes);
  std::memcpy(end.queue.reserve(sizeof message), &message, sizeof message);
  end.queue.push(tag, sizeof message);
  end.notify();
}

template <class Message>
Message message_in(const HostEnd& end) {
  Message message{};
  std::memcpy(&message, end.queue.payload(sizeof message), sizeof message);
  return message;
}

void pop_message(HostEnd& end) {
  end.queue.pop();
  end.notify();
}

/// In such a plan, a step has at most one queue, and the other side of it is the caller's buffer.
HostEnd* end_among(std::span<const HostOperand> queues) {
  return queues.empty() ? nullptr : queues.front().end;
}

}  // namespace

/// The addresses are the writer's.
struct SingleCopy::Offer {
  const std::byte* block;  ///< Null if it offers nothing.
  const std::uint64_t* secret_address;
  std::uint64_t secret;
  std::int64_t process;
};

bool SingleCopy::suits(const Job& job) {
  if (job.schedule.block_bytes < kLeastBytes || !job.sequence.is_collective()) return false;
  const Signature signature = Signature::unpack(job.signature);
  return signature.algorithm == Algorithm::oneshot && !shape_of(signature.collective).reduces &&
         job.codec == Codec::none;
}

void SingleCopy::begin(const Job& job, std::span<const HostStep> steps, ccnuma::Tag tag,
                       bool may_offer, bool streams) {
  job_ = &job;
  steps_ = steps;
  tag_ = tag;
  collective_ = Signature::unpack(tag).collective;
  size_class_ = std::bit_width(job.schedule.block_bytes);
  trial_ = trials_[{collective_, size_class_}].next_is_single();
  overwrites_input_ = collective_ == Collective::all_to_all && job.input == job.output;
  may_offer_ = may_offer && !overwrites_input_;
  streams_ = streams;
  has_offers_ = false;
  phase_ = Phase::offer;
}

SingleCopy::Progress SingleCopy::shake_hands() {
  static constexpr std::array kPhases{&SingleCopy::offer, &SingleCopy::meet,     &SingleCopy::keep,
                                      &SingleCopy::read,  &SingleCopy::conclude, &SingleCopy::hear};
  Progress progress;
  for (; phase_ != Phase::over;
       phase_ = static_cast<Phase>(static_cast<int>(phase_) + 1), step_ = 0) {
    for (; step_ < steps_.size(); ++step_, copied_bytes_ = 0) {
      if (!(this->*kPhases[static_cast<std::size_t>(phase_)])(steps_[step_], progress))
        return progress;
    }
  }
  return {.moved = progress.moved, .is_over = true};
}

bool SingleCopy::readers_want_it(const HostEnd& end) const {
  return std::ranges::all_of(end.peers, [&](const ccnuma::WindowHeader& reader) {
    return reader.cannot_read() == 0 &&
           trial_.value_or((reader.favoured_size_classes(collective_) >> size_class_ & 1) != 0);
  });
}

bool SingleCopy::offer(const HostStep& step, Progress& progress) {
  HostEnd* end = end_among(step.queue_targets);
  if (end == nullptr) return true;
  progress.awaited = end;
  if (!end->queue.has_room(sizeof(Offer))) return false;
  end->bypassed = may_offer_ && readers_want_it(*end);
  has_offers_ |= end->bypassed;
  // The block's first chunk says as much, unless that must wait for a peer's offer, or be timed.
  if (!end->bypassed && !trial_ && std::ranges::none_of(steps_, &HostStep::receives)) return true;
  const Offer offer{job_->input_at(step, {}), &secret_, secret_, process_};
  send_message(*end, tag_, end->bypassed ? offer : Offer{});
  return progress.moved = true;
}

/// A trial must not count the wait for a late peer.
bool SingleCopy::meet(const HostStep& step, Progress& progress) {
  const HostEnd* end = end_among(step.queue_sources);
  if (end == nullptr || !trial_) return true;
  if (!has_message(*end, progress)) return false;
  start_ = std::chrono::steady_clock::now();
  return true;
}

Chunk SingleCopy::next_piece() const {
  return {copied_bytes_, static_cast<std::uint32_t>(
                             std::min(kPieceBytes, job_->schedule.block_bytes - copied_bytes_))};
}

/// Copies the rank's own block while its readers are at work.
bool SingleCopy::keep(const HostStep& step, Progress& progress) {
  if (!has_offers_ || !step.queue_sources.empty() || !step.writes_output ||
      job_->input_at(step, {}) == job_->output_at(step, {}))
    return true;
  const Chunk piece = next_piece();
  loops_.copy(job_->output_at(step, piece), job_->input_at(step, piece), piece.bytes, streams_);
  progress.moved = true;
  return (copied_bytes_ += piece.bytes) == job_->schedule.block_bytes;
}

bool SingleCopy::has_message(const HostEnd& end, Progress& progress) const {
  progress.awaited = &end;
  if (!end.queue.has_message()) return false;
  progress.is_mismatch = !agree(end.queue.tag(), tag_);
  return !progress.is_mismatch;
}

bool SingleCopy::read_piece(const Offer& offer, const HostStep& step) const {
  const Chunk piece = next_piece();
  std::uint64_t secret = 0;
  const std::array own{iovec{&secret, sizeof secret},
                       iovec{job_->output_at(step, piece), piece.bytes}};
  const std::array theirs{iovec{const_cast<std::uint64_t*>(offer.secret_address), sizeof secret},
                          iovec{const_cast<std::byte*>(offer.block) + piece.offset, piece.bytes}};
  const ssize_t count = process_vm_readv(static_cast<pid_t>(offer.process), own.data(), own.size(),
                                         theirs.data(), theirs.size(), 0);
  return std::cmp_equal(count, sizeof secret + piece.bytes) && secret == offer.secret;
}

bool SingleCopy::read(const HostStep& step, Progress& progress) {
  HostEnd* end = end_among(step.queue_sources);
  if (end == nullptr) return true;
  if (!has_message(*end, progress)) return false;
  progress.moved = true;
  if (end->queue.bytes() != sizeof(Offer)) return true;
  const auto offer = message_in<Offer>(*end);
  end->bypassed = offer.block != nullptr;
  if (end->bypassed && overwrites_input_) {
    own_.declined_call() = call_number();
  } else if (end->bypassed && own_.cannot_read() == 0) {
    if (!read_piece(offer, step)) {
      own_.cannot_read() = 1;
    } else {
      copied_bytes_ += next_piece().bytes;
      if (copied_bytes_ != job_->schedule.block_bytes) return false;
    }
  }
  pop_message(*end);
  return true;
}

bool SingleCopy::conclude(const HostStep& step, Progress& progress) {
  HostEnd* end = end_among(step.queue_targets);
  if (end == nullptr || !end->bypassed) return true;
  progress.awaited = end;
  if (!end->queue.is_drained()) return false;
  end->bypassed = std::ranges::all_of(end->peers, [&](const ccnuma::WindowHeader& reader) {
    return reader.cannot_read() == 0 && reader.declined_call() != call_number();
  });
  send_message(*end, tag_, end->bypassed);
  return progress.moved = true;
}

/// The conclusion also shows that the writer was still in its call when the reading ended.
bool SingleCopy::hear(const HostStep& step, Progress& progress) {
  HostEnd* end = end_among(step.queue_sources);
  if (end == nullptr || !end->bypassed) return true;
  if (!has_message(*end, progress)) return false;
  end->bypassed = message_in<bool>(*end);
  pop_message(*end);
  return progress.moved = true;
}

bool SingleCopy::has_moved_everything() const {
  return std::ranges::all_of(steps_, [&](const HostStep& step) {
    const HostEnd* source = end_among(step.queue_sources);
    const HostEnd* end = source != nullptr ? source : end_among(step.queue_targets);
    return end != nullptr ? end->bypassed : has_offers_;
  });
}

void SingleCopy::end() {
  std::optional<bool> is_single;
  for (const HostStep& step : steps_) {
    if (HostEnd* source = end_among(step.queue_sources))
      is_single = std::exchange(source->bypassed, false);
    if (HostEnd* target = end_among(step.queue_targets)) target->bypassed = false;
  }
  if (!trial_ || !is_single) return;
  const std::chrono::duration<float> time = std::chrono::steady_clock::now() - start_;
  CopyTrials& trials = trials_[{collective_, size_class_}];
  trials.record(*is_single, time.count() / static_cast<float>(job_->schedule.block_bytes));
  const std::uint64_t bit = std::uint64_t{1} << size_class_;
  const auto classes = own_.favoured_size_classes(collective_);
  classes = trials.favour_single() ? classes | bit : classes & ~bit;
}

}  // namespace riser
