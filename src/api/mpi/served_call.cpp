#include "api/mpi/served_call.hpp"

#include "api/mpi/type_signature.hpp"

namespace riser::mpi {

[[gnu::flatten]] Stage ServedCall::next_stage() {
  const bool is_on_card = exchange_.is_on_card();
  if (is_on_card && stages_.is_at_start()) staging_.fetch();
  const Stage stage = stages_.next([this](std::uint64_t number) { plan(number); });
  if (is_on_card && stage.empty()) staging_.deliver();
  return stage;
}

[[gnu::flatten]] void ServedCall::run(Runner& runner, Peers& peers) {
  if (!stages_.is_kept() || exchange_.is_on_card()) return runner.run(*this, peers);
  stages_.run_kept([&](Stage stage) { runner.run(stage, peers); });
}

void ServedCall::add_marker(ReduceOp op, Purpose purpose) {
  op_ = op;
  purpose_ = purpose;
  stages_.add(marker_call(exchange_.traits->collective, exchange_.root, op, purpose));
}

Call ServedCall::message(Collective direction, int peer, const Elements& elements) {
  const auto bytes = static_cast<std::uint64_t>(elements.bytes());
  if (elements.type != last_type_ || elements.count != last_count_) {
    last_type_ = elements.type;
    last_count_ = elements.count;
    last_content_ = bytes == 0 ? Content::any : content_of(elements.type, elements.count);
  }
  Call call{direction, nullptr, nullptr, bytes, DataType::uint8, op_, peer};
  call.intent = {last_content_, purpose_};
  return call;
}

void ServedCall::add_send(int peer, const Elements& elements, bool apart) {
  Call call = message(Collective::send, peer, elements);
  const Elements bytes = stages_.bytes_of(elements, apart);
  call.input = bytes.address;
  stages_.add(call, bytes.side);
}

void ServedCall::add_receive(int peer, const Elements& elements) {
  Call call = message(Collective::recv, peer, elements);
  const Elements room = stages_.room_for(elements);
  call.output = room.address;
  stages_.add(call, Side::neither, room.side);
}

}  // namespace riser::mpi
