#include "transports/net/negotiation.hpp"

#include "base/error.hpp"
#include "socket/message.hpp"

namespace riser::net {

Negotiation::Negotiation(int rank, const Rdma& rdma, tcp::TcpWire& control)
    : rank_(rank), control_(control) {
  if (!rdma.adapter) {
    refuse(rdma.obstacle);
    return;
  }
  sent_request_ = true;
  try {
    wire_ = verbs::VerbsWire::create(rdma.adapter);
    post(ControlType::connect_request, wire_->connect_request());
  } catch (const Error& error) {
    received_request_ = true;
    refuse(error.what());
  }
}

void Negotiation::post(ControlType type, std::string_view text) {
  control_.post(encode(type).append(text));
}

void Negotiation::refuse(std::string_view cause) {
  refusal_ = formatted("rank {} cannot use verbs: {}", rank_, cause);
  wire_.reset();
  post(ControlType::refusal, *refusal_);
}

void Negotiation::receive(ControlType type, std::string_view text) try {
  if (type == ControlType::refusal) {
    refusal_ = text;
    wire_.reset();
  } else if (type == ControlType::connect_request && !accepted_) {
    received_request_ = true;
    wire_->accept(text);
    accepted_ = true;
    post(ControlType::ready);
  } else if (type == ControlType::ready && accepted_) {
    wire_->notify(kProbe);
    probed_ = true;
  } else if (type == ControlType::proved) {
    peer_proved_ = true;
  }
} catch (const Error& error) {
  refuse(error.what());
}

void Negotiation::progress() try {
  if (wire() == nullptr) return;
  std::vector<Notice> arrived;
  wire_->progress(arrived);
  was_probed_ = was_probed_ || !arrived.empty();
  if (proved_ || !probed_ || !was_probed_ || !wire_->flushed()) return;
  post(ControlType::proved);
  proved_ = true;
} catch (const Error& error) {
  // The peer may be relying on the wire by now.
  if (proved_) throw;
  refuse(formatted("the probe failed: {}", error.what()));
}

}  // namespace riser::net
