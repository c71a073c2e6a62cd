#include "transports/net/negotiation.hpp"

#include "base/error.hpp"

namespace riser::net {

Negotiation::Negotiation(int rank, const Rdma& rdma, tcp::TcpWire& control_messages)
    : rank_(rank), control_messages_(control_messages) {
  if (!rdma.adapter) {
    refuse(rdma.obstacle);
    return;
  }
  invited_ = true;
  try {
    wire_ = verbs::VerbsWire::create(rdma.adapter);
    post(Subject::invitation, wire_->invitation());
  } catch (const Error& error) {
    was_invited_ = true;
    refuse(error.what());
  }
}

void Negotiation::post(Subject subject, std::string_view text) {
  control_messages_.post(static_cast<char>(subject) + std::string(text));
}

void Negotiation::refuse(std::string_view cause) {
  refusal_ = formatted("rank {} cannot use verbs: {}", rank_, cause);
  wire_.reset();
  post(Subject::refusal, *refusal_);
}

void Negotiation::hear(Subject subject, std::string_view text) try {
  if (subject == Subject::refusal) {
    refusal_ = text;
    wire_.reset();
  } else if (subject == Subject::invitation && !accepted_) {
    was_invited_ = true;
    wire_->accept(text);
    accepted_ = true;
    post(Subject::ready);
  } else if (subject == Subject::ready && accepted_) {
    wire_->notify(kProbe);
    probed_ = true;
  } else if (subject == Subject::proved) {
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
  post(Subject::proved);
  proved_ = true;
} catch (const Error& error) {
  // The peer may be relying on the wire by now.
  if (proved_) throw;
  refuse(formatted("the probe failed: {}", error.what()));
}

}  // namespace riser::net
