#pragma once

#include "api/mpi/served_call.hpp"

namespace riser::mpi {

/// Moves blocks that differ in size or type, each as a message.
class UnevenCall final : public ServedCall {
 public:
  using ServedCall::ServedCall;

 private:
  void plan(std::uint64_t number) override;
  [[nodiscard]] Elements block_for(int peer) const;
  [[nodiscard]] Elements block_from(int peer) const;
  void keep_own_block();
};

}  // namespace riser::mpi
