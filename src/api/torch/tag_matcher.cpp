#include "api/torch/tag_matcher.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace riser::pytorch {
namespace {

Call send_call(int peer, const void* data, std::uint64_t bytes) {
  return {Collective::send, data, nullptr, bytes, DataType::uint8, ReduceOp::sum, peer};
}

Call receive_call(int peer, void* data, std::uint64_t bytes) {
  return {Collective::recv, nullptr, data, bytes, DataType::uint8, ReduceOp::sum, peer};
}

}  // namespace

TagMatcher::Header TagMatcher::Header::of(const Message& message) {
  Header header{message.tag, message.bytes, {}};
  message.type.copy(header.type.data(), header.type.size());
  return header;
}

std::optional<Error> TagMatcher::Header::mismatch(int sender, const Message& receive) const {
  if (bytes != receive.bytes) {
    return Error(ErrorCode::invalid_argument,
                 formatted("rank {} sent {} bytes, but the tensor for them has {}", sender, bytes,
                           receive.bytes));
  }
  if (type == of(receive).type) return std::nullopt;
  const std::string sent = printable(type);
  // A program may pass any tensor on as its bytes.
  if (tag >= kLeastProgramTag && (sent == kByte.name || receive.type == kByte.name))
    return std::nullopt;
  return Error(ErrorCode::invalid_argument,
               formatted("rank {} sent elements of type {}, but the tensor for them has type {}",
                         sender, sent, receive.type));
}

void TagMatcher::start(const Message& message, Then then) {
  if (message.sends) return send(message, std::move(then));
  Receive receive{message, std::move(then)};
  const auto unexpected = std::ranges::find_if(unexpected_, [&](const UnexpectedMessage& each) {
    return receive.wants(each.peer, each.header.tag);
  });
  if (unexpected == unexpected_.end()) {
    posted_.push_back(std::move(receive));
  } else if (deliver(*unexpected, receive)) {
    unexpected_.erase(unexpected);
  }
}

void TagMatcher::send(const Message& message, Then then) {
  const auto header = std::make_shared<Header>(Header::of(message));
  if (message.peer == open_calls_.comm().rank()) {
    UnexpectedMessage unexpected = make_unexpected(message.peer, *header);
    std::copy_n(message.data, message.bytes, unexpected.data.get());
    arrive(std::move(unexpected));
    return then({});
  }
  open_calls_.start(send_call(message.peer, header.get(), sizeof(Header)), [header] {});
  open_calls_.start(send_call(message.peer, message.data, message.bytes),
                    [then = std::move(then)] { then({}); });
}

void TagMatcher::poll() {
  bool from_any = false;
  for (const Receive& receive : posted_) {
    const int peer = receive.message.peer;
    from_any = from_any || peer == kAnyRank;
    if (peer != kAnyRank && peer != open_calls_.comm().rank()) listen(peer);
  }
  if (from_any) listen_to_senders();
}

void TagMatcher::forget() {
  posted_.clear();
  unexpected_.clear();
}

void TagMatcher::listen(int peer) {
  PeerState& state = peers_[peer];
  if (std::exchange(state.busy, true)) return;
  open_calls_.start(receive_call(peer, &state.header, sizeof(Header)),
                    [this, peer] { on_header(peer); });
}

void TagMatcher::listen_to_senders() {
  const Comm& comm = open_calls_.comm();
  bool may_come = comm.size() == 1;
  for (int peer = 0; peer < comm.size(); ++peer) {
    if (peer == comm.rank()) continue;
    // In this order, since a rank sends before it leaves.
    may_come = may_come || !is_out(open_calls_.table().status(peer));
    if (!peers_[peer].busy && open_calls_.has_message_from(peer)) listen(peer);
    may_come = may_come || peers_[peer].busy;
  }
  if (may_come) return;
  // The watchdog knows a better cause, if there is one.
  if (const auto error = comm.watchdog().check_now()) throw Error(*error);
  throw Error(
      ErrorCode::remote,
      formatted("rank {} waits in recv from any rank, but all the others are gone: {}", comm.rank(),
                reason_for_absence(open_calls_.table(), comm.rank() == 0 ? 1 : 0)->what()));
}

void TagMatcher::on_header(int peer) {
  const Header header = peers_[peer].header;
  const auto receive = std::ranges::find_if(
      posted_, [&](const Receive& each) { return each.wants(peer, header.tag); });
  if (receive != posted_.end() && !header.mismatch(peer, receive->message)) {
    open_calls_.start(receive_call(peer, receive->message.data, header.bytes),
                      [this, peer, then = std::move(receive->then)] {
                        peers_[peer].busy = false;
                        then({.source = peer});
                      });
    posted_.erase(receive);
    return;
  }
  const UnexpectedMessage unexpected = make_unexpected(peer, header);
  open_calls_.start(receive_call(peer, unexpected.data.get(), header.bytes), [this, unexpected] {
    peers_[unexpected.peer].busy = false;
    arrive(unexpected);
  });
}

void TagMatcher::arrive(UnexpectedMessage unexpected) {
  for (auto receive = posted_.begin(); receive != posted_.end();) {
    if (!receive->wants(unexpected.peer, unexpected.header.tag)) {
      ++receive;
      continue;
    }
    const bool used = deliver(unexpected, *receive);
    receive = posted_.erase(receive);
    if (used) return;
  }
  unexpected_.push_back(std::move(unexpected));
}

TagMatcher::UnexpectedMessage TagMatcher::make_unexpected(int peer, Header header) {
  return {peer, header, std::make_unique_for_overwrite<std::byte[]>(header.bytes)};
}

bool TagMatcher::deliver(const UnexpectedMessage& unexpected, const Receive& receive) {
  const Message& message = receive.message;
  if (auto error = unexpected.header.mismatch(unexpected.peer, message)) {
    receive.then({std::move(error)});
    return false;
  }
  std::copy_n(unexpected.data.get(), message.bytes, message.data);
  receive.then({.source = unexpected.peer});
  return true;
}

}  // namespace riser::pytorch
