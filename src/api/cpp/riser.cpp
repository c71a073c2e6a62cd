#include "riser/riser.hpp"

#include "base/error.hpp"
#include "base/names.hpp"
#include "comm/group.hpp"

namespace riser {
namespace {

void require_fit(Input input, Output output, std::size_t blocks) {
  if (input.type != output.type) {
    fail(ErrorCode::invalid_argument, "input holds {}, but output holds {}", name_of(input.type),
         name_of(output.type));
  }
  if (output.count / blocks != input.count || output.count % blocks != 0) {
    fail(ErrorCode::invalid_argument, "output has {} elements, but it needs {}", output.count,
         input.count * blocks);
  }
}

}  // namespace

UniqueId UniqueId::create() {
  UniqueId id{};
  JobId::create().encode(id.bytes);
  return id;
}

Communicator::Communicator(const UniqueId& id, int rank, int size, Device device)
    : rank_(std::make_shared<Rank>(JobId::decode(id.bytes), rank, size, device.card_index(),
                                   Settings::from_environment())) {}

std::vector<Communicator> Communicator::create_all(std::span<const Device> devices) {
  std::vector<std::optional<int>> cards;
  for (const Device& device : devices) cards.push_back(device.card_index());
  std::vector<Communicator> communicators;
  for (auto& rank : create_all_ranks(cards, Settings::from_environment())) {
    communicators.push_back(Communicator(std::move(rank)));
  }
  return communicators;
}

const std::shared_ptr<Rank>& Communicator::self() const {
  if (!rank_) fail(ErrorCode::invalid_argument, "the communicator has been moved from");
  return rank_;
}

int Communicator::rank() const { return self()->rank(); }
int Communicator::size() const { return self()->size(); }

void Communicator::all_reduce(Input input, Output output, ReduceOp op, Stream stream) {
  require_fit(input, output, 1);
  submit(self(), {Collective::all_reduce, input.data, output.data, input.count, input.type, op},
         stream);
}

void Communicator::broadcast(Input input, Output output, int root, Stream stream) {
  if (root == rank()) require_fit(input, output, 1);
  submit(self(),
         {Collective::broadcast, input.data, output.data, output.count, output.type, ReduceOp::sum,
          root},
         stream);
}

void Communicator::gather(Input input, Output output, int root, Stream stream) {
  if (root == rank()) require_fit(input, output, size());
  submit(
      self(),
      {Collective::gather, input.data, output.data, input.count, input.type, ReduceOp::sum, root},
      stream);
}

void Communicator::check() const {
  if (const auto error = self()->failure()) throw Error(*error);
}

void Communicator::abort() { self()->abort(); }

void group(const std::function<void()>& calls) {
  begin_group();
  try {
    calls();
  } catch (...) {
    abandon_group();
    throw;
  }
  end_group();
}

}  // namespace riser
