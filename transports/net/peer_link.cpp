#include "transports/net/peer_link.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/names.hpp"
#include "socket/message.hpp"

namespace riser::net {
namespace {

/// A write that a peer saw completed before it closed its socket may show here a moment later.
constexpr double kLastArrivalSeconds = 0.05;

/// A message has landed, or else slots are free again.
struct QueueNotice {
  std::uint32_t queue;
  std::uint32_t channel;
  std::uint32_t credits;

  [[nodiscard]] Notice pack() const { return (queue + 1) << 16 | channel << 8 | credits; }
  static QueueNotice unpack(Notice notice) {
    return {(notice >> 16) - 1, notice >> 8 & 0xff, notice & 0xff};
  }
};

/// What follows ControlType::want and ControlType::open.
struct BufferSetup {
  std::uint32_t queue;
  std::uint32_t by_verbs;
  Area area;

  [[nodiscard]] std::string control_message(ControlType type) const { return encode(type, *this); }

  static BufferSetup read(std::string_view text) {
    const auto setup = decode<BufferSetup>(text);
    if (setup.queue >= kQueuesEachWay) MessageReader::refuse();
    return setup;
  }

  [[nodiscard]] TransportKind transport() const {
    return by_verbs != 0 ? TransportKind::verbs : TransportKind::tcp;
  }
};

}  // namespace

PeerLink::~PeerLink() {
  if (sent_bytes_ != 0)
    log(LogLevel::info, "rank {} sent {} bytes to rank {}", context_.rank, sent_bytes_, peer_);
}

void PeerLink::connect(std::unique_ptr<tcp::TcpWire> wire) {
  tcp_ = std::move(wire);
  state_ = State::negotiating;
  negotiation_.emplace(context_.rank, context_.rdma, *tcp_);
  finish_negotiation();
}

void PeerLink::abandon() {
  negotiation_.reset();
  verbs_.reset();
  tcp_.reset();
  state_ = State::failed;
}

const std::optional<Memory>& PeerLink::net_buffer(Direction direction, std::size_t queue) const {
  return direction == Direction::out ? outgoing_.at(queue).memory : incoming_.at(queue).memory;
}

void PeerLink::set_net_buffer(Direction direction, std::size_t queue, const Memory& memory) {
  const auto set = [&](auto& side) {
    side.memory = memory;
    side.buffer.emplace(memory.bytes, context_.geometry);
  };
  direction == Direction::out ? set(outgoing_.at(queue)) : set(incoming_.at(queue));
  has_unopened_ = true;
}

void PeerLink::read_control_messages() {
  while (const auto control_message = tcp_->take_control_message()) {
    if (control_message->empty()) continue;
    const auto type = static_cast<ControlType>(control_message->front());
    const std::string_view text = std::string_view(*control_message).substr(1);
    if (negotiation_) {
      negotiation_->receive(type, text);
      finish_negotiation();
    } else if (type == ControlType::want) {
      const BufferSetup setup = BufferSetup::read(text);
      incoming_[setup.queue].asked_for = setup.transport();
      has_unopened_ = true;
    } else if (type == ControlType::open) {
      const BufferSetup setup = BufferSetup::read(text);
      receive_offer(setup.queue, setup.transport(), setup.area);
    }
  }
}

void PeerLink::finish_negotiation() {
  if (!negotiation_ || !negotiation_->is_over()) return;
  verbs_ = negotiation_->take_wire();
  const std::string refusal = negotiation_->refusal().value_or("");
  const bool surprising = !verbs_ && negotiation_->both_had_ports();
  negotiation_.reset();
  if (!verbs_ && context_.needs_verbs) {
    tcp_->send();
    fail(ErrorCode::invalid_usage, "RISER_TRANSPORT is verbs, but {}", refusal);
  }
  state_ = State::agreed;
  transport_ = verbs_ ? TransportKind::verbs : TransportKind::tcp;
  log(surprising ? LogLevel::warn : LogLevel::info, "rank {} to rank {} by {}: {}", context_.rank,
      peer_, name_of(*transport_),
      verbs_ ? verbs_->path() : formatted("{} ({})", refusal, tcp_->path()));
}

void PeerLink::open_queues() {
  has_unopened_ = false;
  for (std::size_t queue = 0; queue < kQueuesEachWay; ++queue) {
    if (outgoing_[queue].memory && !outgoing_[queue].asked) ask_for_net_buffer(queue);
    if (incoming_[queue].asked_for && incoming_[queue].wire == nullptr) offer_net_buffer(queue);
  }
}

std::optional<Area> PeerLink::try_to_register(const std::function<Area()>& attempt) const try {
  return verbs_ ? std::optional(attempt()) : std::nullopt;
} catch (const Error& error) {
  if (context_.needs_verbs) throw;
  log(LogLevel::warn, "a queue between rank {} and rank {} falls back to tcp: {}", context_.rank,
      peer_, error.what());
  return std::nullopt;
}

void PeerLink::ask_for_net_buffer(std::size_t queue) {
  Outgoing& side = outgoing_[queue];
  side.asked = true;
  side.registered = try_to_register([&] { return verbs_->send_from(side.memory.value().bytes); });
  tcp_->post(
      BufferSetup{static_cast<std::uint32_t>(queue), side.registered ? 1U : 0U, {}}.control_message(
          ControlType::want));
}

void PeerLink::offer_net_buffer(std::size_t queue) {
  Incoming& side = incoming_[queue];
  if (!side.memory) {
    const std::optional<Memory> spare = context_.spare_net_buffer();
    if (!spare) return;  // Until this rank's own first call on the queue.
    set_net_buffer(Direction::in, queue, *spare);
  }
  const std::span<std::byte> bytes = side.memory.value().bytes;
  std::optional<Area> registered;
  if (side.asked_for == TransportKind::verbs)
    registered = try_to_register([&] { return verbs_->receive_into(bytes); });
  side.wire = registered ? static_cast<Wire*>(verbs_.get()) : tcp_.get();
  tcp_->post(BufferSetup{static_cast<std::uint32_t>(queue), registered ? 1U : 0U,
                         registered ? *registered : tcp_->receive_into(bytes)}
                 .control_message(ControlType::open));
}

void PeerLink::receive_offer(std::size_t queue, TransportKind transport, const Area& area) {
  Outgoing& side = outgoing_[queue];
  const bool by_verbs = transport == TransportKind::verbs;
  if (!side.memory || side.wire != nullptr || (by_verbs && !side.registered) ||
      area.bytes < ccnuma::net_buffer_bytes(context_.geometry)) {
    fail(ErrorCode::remote, "it offered a network buffer that was not asked for");
  }
  side.from = by_verbs ? side.registered.value() : tcp_->send_from(side.memory->bytes);
  side.to = area;
  side.wire = by_verbs ? static_cast<Wire*>(verbs_.get()) : tcp_.get();
}

bool PeerLink::send(std::uint32_t least_credits) {
  if (state_ != State::agreed) {
    if (state_ == State::negotiating) tcp_->send();
    return is_closed() && wind_down();
  }
  if (has_unopened_) open_queues();
  const bool sent = send_messages();
  send_credits(sent ? 1 : least_credits);
  if (verbs_) verbs_->send();
  tcp_->send();
  return sent;
}

bool PeerLink::mark_flushed() {
  if (marked_bytes_ == sent_bytes_ || state_ != State::agreed || !wires_are_flushed()) return false;
  marked_bytes_ = sent_bytes_;
  for (Outgoing& side : outgoing_) {
    if (side.buffer) side.buffer->mark_flushed();
  }
  return true;
}

bool PeerLink::send_messages() {
  const std::uint64_t before = sent_bytes_;
  for (std::uint32_t queue = 0; queue < kQueuesEachWay; ++queue) {
    Outgoing& side = outgoing_[queue];
    if (side.wire == nullptr || !side.buffer) continue;
    for (std::uint32_t channel = 0; channel < context_.geometry.channels; ++channel) {
      while (const auto chunk = side.buffer->take(channel)) {
        side.wire->write(side.from, side.to, chunk->offset, chunk->bytes,
                         QueueNotice{queue, channel, 0}.pack());
        sent_bytes_ += chunk->bytes;
      }
    }
  }
  return sent_bytes_ != before;
}

void PeerLink::send_credits(std::uint32_t least) {
  for (std::uint32_t queue = 0; queue < kQueuesEachWay; ++queue) {
    Incoming& side = incoming_[queue];
    if (side.wire == nullptr || !side.buffer) continue;
    for (std::uint32_t channel = 0; channel < context_.geometry.channels; ++channel) {
      if (const std::uint32_t credits = side.buffer->take_credits(channel, least); credits != 0)
        side.wire->notify(QueueNotice{queue, channel, credits}.pack());
    }
  }
}

bool PeerLink::receive_by_verbs() {
  if (negotiation_) {
    negotiation_->progress();
    finish_negotiation();
  }
  if (!verbs_) return false;
  try {
    return receive(*verbs_);
  } catch (const Error&) {
    // A peer that has left fails the wire too, but has closed its socket long before.
    receive_by_tcp();
    if (!is_closed()) throw;
    verbs_.reset();
    return true;
  }
}

bool PeerLink::receive_by_tcp() try {
  if (!tcp_) return false;
  const bool changed = receive(*tcp_);
  read_control_messages();
  return changed;
} catch (const Closed&) {
  if (negotiation_) read_control_messages();  // A refusal may be why.
  negotiation_.reset();
  tcp_.reset();
  state_ = State::closing;
  last_arrivals_ = Deadline(kLastArrivalSeconds);
  return true;
}

bool PeerLink::receive(Wire& wire) {
  try {
    wire.progress(arrived_);
  } catch (const Error&) {
    take_notices();
    throw;
  }
  return take_notices();
}

bool PeerLink::take_notices() {
  if (arrived_.empty()) return false;
  for (const Notice notice : arrived_) {
    const auto [queue, channel, credits] = QueueNotice::unpack(notice);
    if (queue < kQueuesEachWay && credits == 0 && incoming_[queue].buffer) {
      incoming_[queue].buffer->deliver(channel);
    } else if (queue < kQueuesEachWay && credits != 0 && outgoing_[queue].buffer) {
      outgoing_[queue].buffer->credit(channel, credits);
    } else {
      fail(ErrorCode::remote, "it used a queue that is not open");
    }
  }
  arrived_.clear();
  return true;
}

/// A peer may leave when its calls are done, so only a call that still needs it is to fail.
bool PeerLink::wind_down() {
  if (state_ == State::failed || (verbs_ && !last_arrivals_.passed())) return false;
  bool changed = false;
  if (state_ == State::closing) {
    if (verbs_) receive_by_verbs();
    verbs_.reset();
    state_ = State::closed;
    changed = true;
  }
  if (has_unsent()) fail(ErrorCode::remote, "it was closed while messages were still to be sent");
  for (Outgoing& side : outgoing_) {
    if (side.buffer) side.buffer->credit_all();
  }
  for (Incoming& side : incoming_) changed |= side.buffer && side.buffer->hang_up();
  return changed;
}

bool PeerLink::has_unsent() const {
  return std::ranges::any_of(
      outgoing_, [](const Outgoing& side) { return side.buffer && side.buffer->has_message(); });
}

bool PeerLink::depends_on_tcp() const {
  if (!tcp_ || !verbs_) return tcp_ != nullptr;
  const auto is_not_on_verbs = [&](const auto& side) {
    return side.memory && side.wire != verbs_.get();
  };
  return std::ranges::any_of(outgoing_, is_not_on_verbs) ||
         std::ranges::any_of(incoming_, is_not_on_verbs);
}

std::optional<pollfd> PeerLink::socket() const {
  return tcp_ ? std::optional(tcp_->prepare_sleep()) : std::nullopt;
}

void PeerLink::watch(std::vector<pollfd>& watched) const {
  if (tcp_) watched.push_back(tcp_->prepare_sleep());
  if (Wire* wire = negotiation_ ? negotiation_->wire() : verbs_.get())
    watched.push_back(wire->prepare_sleep());
}

bool PeerLink::is_open() const {
  const auto is_settled = [](const auto& side) { return !side.memory || side.wire != nullptr; };
  return std::ranges::all_of(outgoing_, is_settled) && std::ranges::all_of(incoming_, is_settled);
}

bool PeerLink::flushed() const {
  if (state_ == State::failed || has_unsent()) return false;
  return state_ != State::agreed || wires_are_flushed();
}

bool PeerLink::wires_are_flushed() const {
  return (!verbs_ || verbs_->flushed()) && (!depends_on_tcp() || tcp_->transmitted());
}

bool PeerLink::drained() const {
  return is_closed() || (flushed() && (sent_bytes_ == 0 || tcp_->delivered()));
}

}  // namespace riser::net
