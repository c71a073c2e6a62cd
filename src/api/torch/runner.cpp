#include "api/torch/runner.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "api/torch/timeout_messages.hpp"
#include "base/error.hpp"

namespace riser::pytorch {

Runner::Runner(Comm& comm) : open_calls_(comm), matcher_(open_calls_) {
  // Its clock starts again whenever any call moves.
  executor().never_time_out();
}

void Runner::add(Operation operation) {
  std::optional<Deadline> deadline;
  if (operation.is_timed_from_call) deadline.emplace(operation.timeout_seconds);
  (operation.is_collective ? collectives_ : messages_)
      .push_back({.operation = std::move(operation), .deadline = deadline});
}

void Runner::poll() {
  for (bool moved = true; moved;) {
    moved = open_calls_.poll();
    // Messages come first, so that a send has started before later work changes its tensor.
    for (auto running = messages_.begin(); running != messages_.end();)
      running = advance(*running, moved) ? messages_.erase(running) : std::next(running);
    while (!collectives_.empty() && advance(collectives_.front(), moved)) collectives_.pop_front();
  }
  if (idle()) return;
  // Its caller blocks, so a collective that is timed before its turn is the last.
  if (collectives_.size() > 1) require_time_left(collectives_.back());
  open_calls_.require_working();
  matcher_.poll();
}

void Runner::fail_all(const Error& error) {
  open_calls_.forget();
  matcher_.forget();
  for (std::list<Running>* list : {&collectives_, &messages_}) {
    for (; !list->empty(); list->pop_front()) list->front().end({error});
  }
}

bool Runner::owes_peers() const {
  return !collectives_.empty() || std::ranges::any_of(messages_, [](const Running& running) {
    return running.operation.message().sends;
  });
}

bool Runner::advance(Running& running, bool& moved) {
  const Operation& operation = running.operation;
  const bool is_due =
      operation.is_collective || closing_ || operation.awaited == nullptr || *operation.awaited;
  if (!running.deadline && operation.timeout_seconds != 0 && is_due)
    running.deadline.emplace(operation.timeout_seconds);
  while (running.open_parts == 0) {
    moved = true;
    if (running.outcome.error || running.next_step == operation.steps.size()) {
      running.end(running.outcome);
      return true;
    }
    if (running.next_step == 0) copy_sends_from(operation.footprint->writes);
    start_step(running, operation.steps[running.next_step++]);
  }
  renew_deadline(running);
  require_time_left(running);
  return false;
}

/// As in Gloo, a collective's timeout limits each of its waits, and not their sum.
void Runner::renew_deadline(Running& running) const {
  const Operation& operation = running.operation;
  if (!running.deadline || !operation.is_collective || operation.is_timed_from_call) return;
  const Position position{running.next_step, running.open_parts,
                          executor().position_of(OpSequence::collectives())};
  if (std::exchange(running.position, position) != position)
    running.deadline.emplace(operation.timeout_seconds);
}

void Runner::Running::end(const Outcome& result) {
  operation.footprint.reset();
  operation.on_end(result);
}

void Runner::copy_sends_from(std::span<const Tensor> tensors) {
  if (tensors.empty()) return;
  // The executor cannot tell sends of one buffer apart, so they share a copy.
  std::map<std::pair<std::byte*, std::uint64_t>, std::shared_ptr<std::byte[]>> copies;
  for (Running& send : messages_) {
    const Message& message = send.operation.message();
    const Tensor sent{message.data, kByte, message.bytes};
    if (!message.sends || send.open_parts == 0 || send.copy || !overlap({&sent, 1}, tensors))
      continue;
    std::shared_ptr<std::byte[]>& copy = copies[{message.data, message.bytes}];
    if (!copy) {
      copy = std::make_shared_for_overwrite<std::byte[]>(message.bytes);
      std::copy_n(message.data, message.bytes, copy.get());
    }
    send.copy = copy;
    executor().move_sends(message.peer, {message.data, message.bytes}, copy.get());
  }
}

void Runner::start_step(Running& running, const Operation::Step& step) {
  if (step.local) step.local();
  running.open_parts = step.messages.size() + (step.call ? 1 : 0);
  if (step.call) open_calls_.start(*step.call, [&running] { --running.open_parts; });
  if (step.messages.empty()) return;
  open_calls_.require_working();
  if (running.operation.is_collective) ++collective_tag_;
  for (Message message : step.messages) {
    if (running.operation.is_collective) message.tag = collective_tag_;
    matcher_.start(message, [&running](const Outcome& outcome) {
      if (outcome.error && running.operation.is_collective) {
        fail(ErrorCode::invalid_usage, "the ranks disagree in all_to_all: {}",
             outcome.error->what());
      }
      --running.open_parts;
      if (!running.outcome.error) running.outcome = outcome;
    });
  }
}

void Runner::require_time_left(const Running& running) const {
  if (!running.deadline || !running.deadline->passed()) return;
  const Operation& operation = running.operation;
  const double seconds = running.deadline->seconds();
  const char* kind = operation.is_collective     ? "collective"
                     : operation.message().sends ? "send"
                                                 : "recv";
  const StatusTable& table = open_calls_.table();
  const int rank = open_calls_.comm().rank();
  const std::string waited =
      formatted("{}: rank {} waited {} s", describe_timeout(seconds, kind), rank, seconds);
  std::vector<OpId> open = open_ops(table, rank);
  if (!operation.is_collective) {
    const Message& message = operation.message();
    if (message.peer == kAnyRank || message.peer == rank) {
      fail(ErrorCode::remote, "{} in recv from {} with tag {}", waited,
           message.peer == rank ? "itself" : "any rank", message.tag);
    }
    const OpSequence sequence =
        message.sends ? OpSequence::send_to(message.peer) : OpSequence::receive_from(message.peer);
    std::erase_if(open, [&](const OpId& each) { return each.sequence != sequence; });
  }
  if (open.empty()) throw Error(ErrorCode::remote, waited);
  fail(ErrorCode::remote, "{} in {}: {}", waited, describe(table, open.front()),
       blame(table, open.front()));
}

}  // namespace riser::pytorch
