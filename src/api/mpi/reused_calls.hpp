#pragma once

#include <array>
#include <memory>
#include <vector>

#include "api/mpi/reused_call.hpp"

namespace riser::mpi {

/// Those of a communicator, each made on first use.
class ReusedCalls {
 public:
  ReusedCalls(const Membership& membership, std::uint64_t chunk_bytes)
      : membership_(membership), chunk_bytes_(chunk_bytes) {}

  static bool may_serve(const Arguments& arguments) {
    return traits_of(arguments.function).pattern == Pattern::uneven &&
           arguments.form != Form::persistent;
  }

  /// Null for a wrong root or operation. The pointer lasts until the next is asked for.
  const std::shared_ptr<ReusedCall>* find(const Arguments& arguments) {
    if (arguments.function == Function::Reduce_scatter) return find_reduce_scatter(arguments);
    const auto& by_root = calls_[static_cast<std::size_t>(arguments.function)];
    const auto root = static_cast<std::size_t>(arguments.root);
    return root < by_root.size() && by_root[root] ? &by_root[root] : add(arguments);
  }

 private:
  const std::shared_ptr<ReusedCall>* add(const Arguments& arguments);
  const std::shared_ptr<ReusedCall>* find_reduce_scatter(const Arguments& arguments);

  const Membership& membership_;
  std::uint64_t chunk_bytes_;
  /// By function and root. Those of a reduce-scatter differ in their operation instead.
  std::array<std::vector<std::shared_ptr<ReusedCall>>, kFunctions.size()> calls_;
};

}  // namespace riser::mpi
