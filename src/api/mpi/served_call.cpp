#include "api/mpi/served_call.hpp"

#include "api/mpi/type_signature.hpp"

namespace riser::mpi {

void ServedCall::next_stage(Stage& stage) {
  if (next_number_ == 0 && exchange_.is_on_card()) staging_.fetch();
  packer_.finish();
  plan(next_number_++, stage);
  if (!stage.empty()) return;
  if (exchange_.is_on_card()) staging_.deliver();
  next_number_ = 0;
}

void ServedCall::add_marker(Stage& stage, ReduceOp op, Purpose purpose) const {
  Call marker{
      exchange_.traits->collective, nullptr, nullptr, 0, DataType::uint8, op, exchange_.root};
  marker.intent.purpose = purpose;
  stage.push_back(marker);
}

Call& ServedCall::add_message(Stage& stage, Collective direction, int peer,
                              const Elements& elements) {
  const auto bytes = static_cast<std::uint64_t>(elements.bytes());
  if (elements.type != last_type_ || elements.count != last_count_) {
    last_type_ = elements.type;
    last_count_ = elements.count;
    last_content_ = bytes == 0 ? Content::any : content_of(elements.type, elements.count);
  }
  Call& call = stage.emplace_back(
      Call{direction, nullptr, nullptr, bytes, DataType::uint8, stage.front().op, peer});
  call.intent = {last_content_, stage.front().intent.purpose};
  return call;
}

void ServedCall::add_send(Stage& stage, int peer, const Elements& elements, bool apart) {
  add_message(stage, Collective::send, peer, elements).input = packer_.bytes_of(elements, apart);
}

void ServedCall::add_receive(Stage& stage, int peer, const Elements& elements) {
  add_message(stage, Collective::recv, peer, elements).output = packer_.room_for(elements);
}

}  // namespace riser::mpi
