#include "api/mpi/reused_calls.hpp"

#include "api/mpi/reused_move.hpp"
#include "api/mpi/reused_reduce_scatter.hpp"

namespace riser::mpi {

[[gnu::noinline]] const std::shared_ptr<ReusedCall>* ReusedCalls::add(const Arguments& arguments) {
  auto& by_root = calls_[static_cast<std::size_t>(arguments.function)];
  by_root.resize(traits_of(arguments.function).shape.has_root() ? membership_.size : 1);
  const int root = arguments.root;
  if (root < 0 || root >= std::ssize(by_root)) return nullptr;
  return &(by_root[root] = make_reused_move(arguments.function, root, membership_, chunk_bytes_));
}

[[gnu::noinline]] const std::shared_ptr<ReusedCall>* ReusedCalls::find_reduce_scatter(
    const Arguments& arguments) {
  const std::optional<Arithmetic> label = arithmetic_of(arguments.receive.type, arguments.op);
  if (!label) return nullptr;
  auto& calls = calls_[static_cast<std::size_t>(Function::Reduce_scatter)];
  for (const std::shared_ptr<ReusedCall>& call : calls) {
    const Call& marker = call->stage().front().call;
    if (marker.op == label->op && marker.intent.purpose == label->purpose) return &call;
  }
  return &calls.emplace_back(
      std::make_shared<ReusedReduceScatter>(*label, membership_, chunk_bytes_));
}

}  // namespace riser::mpi
