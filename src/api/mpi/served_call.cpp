#include "api/mpi/served_call.hpp"

#include "api/mpi/type_signature.hpp"

namespace riser::mpi {
namespace {

Call message(Collective direction, int peer, const Elements& elements, const Call& marker) {
  const auto bytes = static_cast<std::uint64_t>(elements.bytes());
  Call call{direction, nullptr, nullptr, bytes, DataType::uint8, marker.op, peer};
  call.intent = {bytes == 0 ? Content::any : content_of(elements.type, elements.count),
                 marker.intent.purpose};
  return call;
}

}  // namespace

void ServedCall::next_stage(Stage& stage) {
  if (next_number_ == 0 && exchange_.is_on_card()) staging_.fetch();
  packer_.finish();
  plan(next_number_++, stage);
  if (!stage.empty()) return;
  staging_.deliver();
  next_number_ = 0;
}

void ServedCall::add_marker(Stage& stage, ReduceOp op, Purpose purpose) const {
  Call marker{
      exchange_.traits->collective, nullptr, nullptr, 0, DataType::uint8, op, exchange_.root};
  marker.intent.purpose = purpose;
  stage.push_back(marker);
}

void ServedCall::add_send(Stage& stage, int peer, const Elements& elements, bool apart) {
  stage.push_back(message(Collective::send, peer, elements, stage.front()));
  stage.back().input = packer_.bytes_of(elements, apart);
}

void ServedCall::add_receive(Stage& stage, int peer, const Elements& elements) {
  stage.push_back(message(Collective::recv, peer, elements, stage.front()));
  stage.back().output = packer_.room_for(elements);
}

}  // namespace riser::mpi
