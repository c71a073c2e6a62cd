#include "riser/riser.hpp"

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "base/names.hpp"
#include "collectives/shape.hpp"
#include "comm/group.hpp"

namespace riser {
namespace {

/// A buffer that this rank ignores is not looked at. The other gives the count and the type.
void run(const std::shared_ptr<Comm>& comm, Collective collective, Input input, Output output,
         ReduceOp op, int root, Stream stream) {
  const DefaultFloatMode mode;
  const Shape shape = shape_of(collective);
  const std::size_t input_blocks = shape.input_blocks(comm->size(), comm->rank() == root);
  const std::size_t output_blocks = shape.output_blocks(comm->size(), comm->rank() == root);
  if (input_blocks != 0 && input.count % input_blocks != 0) {
    fail(ErrorCode::invalid_argument, "input has {} elements, which {} ranks cannot share equally",
         input.count, input_blocks);
  }
  const std::size_t count = input_blocks != 0 ? input.count / input_blocks : output.count;
  const DataType type = input_blocks != 0 ? input.type : output.type;
  if (output_blocks != 0 && output.type != type) {
    fail(ErrorCode::invalid_argument, "input holds {}, but output holds {}", name_of(type),
         name_of(output.type));
  }
  if (output_blocks != 0 &&
      (output.count / output_blocks != count || output.count % output_blocks != 0)) {
    fail(ErrorCode::invalid_argument, "output has {} elements, but it needs {}", output.count,
         count * output_blocks);
  }
  submit(comm, {collective, input.data, output.data, count, type, op, root}, stream);
}

Settings settings_with(std::optional<Codec> codec) {
  if (codec && static_cast<std::size_t>(*codec) >= kValueCount<Codec>)
    fail(ErrorCode::invalid_argument, "codec is {}, which is none of riser::Codec",
         static_cast<int>(*codec));
  Settings settings = Settings::from_environment();
  if (codec) settings.codec = codec;
  return settings;
}

std::shared_ptr<Comm> create_comm(const UniqueId& id, int rank, int size, Device device,
                                  std::optional<Codec> codec) {
  const DefaultFloatMode mode;
  return std::make_shared<Comm>(JobId::decode(id.bytes), rank, size, device.card_index(),
                                settings_with(codec));
}

std::vector<std::shared_ptr<Comm>> create_comms(std::span<const Device> devices,
                                                std::optional<Codec> codec) {
  const DefaultFloatMode mode;
  std::vector<std::optional<int>> cards;
  for (const Device& device : devices) cards.push_back(device.card_index());
  return create_all_comms(cards, settings_with(codec));
}

}  // namespace

UniqueId UniqueId::create() {
  const DefaultFloatMode mode;
  UniqueId id{};
  JobId::issue().encode(id.bytes);
  return id;
}

Communicator::Communicator(const UniqueId& id, int rank, int size, Device device)
    : comm_(create_comm(id, rank, size, device, std::nullopt)) {}

Communicator::Communicator(const UniqueId& id, int rank, int size, Device device, Codec codec)
    : comm_(create_comm(id, rank, size, device, codec)) {}

std::vector<Communicator> Communicator::create_all(std::span<const Device> devices) {
  return wrap(create_comms(devices, std::nullopt));
}

std::vector<Communicator> Communicator::create_all(std::span<const Device> devices, Codec codec) {
  return wrap(create_comms(devices, codec));
}

std::vector<Communicator> Communicator::wrap(std::vector<std::shared_ptr<Comm>> comms) {
  std::vector<Communicator> communicators;
  communicators.reserve(comms.size());
  for (auto& comm : comms) communicators.push_back(Communicator(std::move(comm)));
  return communicators;
}

const std::shared_ptr<Comm>& Communicator::self() const {
  if (!comm_) fail(ErrorCode::invalid_argument, "the communicator has been moved from");
  return comm_;
}

int Communicator::rank() const { return self()->rank(); }
int Communicator::size() const { return self()->size(); }

void Communicator::all_reduce(Input input, Output output, ReduceOp op, Stream stream) {
  run(self(), Collective::all_reduce, input, output, op, 0, stream);
}

void Communicator::reduce(Input input, Output output, int root, ReduceOp op, Stream stream) {
  run(self(), Collective::reduce, input, output, op, root, stream);
}

void Communicator::reduce_scatter(Input input, Output output, ReduceOp op, Stream stream) {
  run(self(), Collective::reduce_scatter, input, output, op, 0, stream);
}

void Communicator::broadcast(Input input, Output output, int root, Stream stream) {
  run(self(), Collective::broadcast, input, output, ReduceOp::sum, root, stream);
}

void Communicator::gather(Input input, Output output, int root, Stream stream) {
  run(self(), Collective::gather, input, output, ReduceOp::sum, root, stream);
}

void Communicator::scatter(Input input, Output output, int root, Stream stream) {
  run(self(), Collective::scatter, input, output, ReduceOp::sum, root, stream);
}

void Communicator::all_gather(Input input, Output output, Stream stream) {
  run(self(), Collective::all_gather, input, output, ReduceOp::sum, 0, stream);
}

void Communicator::all_to_all(Input input, Output output, Stream stream) {
  run(self(), Collective::all_to_all, input, output, ReduceOp::sum, 0, stream);
}

void Communicator::send(Input input, int peer, Stream stream) {
  run(self(), Collective::send, input, {}, ReduceOp::sum, peer, stream);
}

void Communicator::recv(Output output, int peer, Stream stream) {
  run(self(), Collective::recv, {}, output, ReduceOp::sum, peer, stream);
}

void Communicator::check() const {
  const DefaultFloatMode mode;
  if (const auto error = self()->failure()) throw Error(*error);
}

void Communicator::abort() {
  const DefaultFloatMode mode;
  self()->abort();
}

void group(const std::function<void()>& calls) { in_group(calls); }

}  // namespace riser
