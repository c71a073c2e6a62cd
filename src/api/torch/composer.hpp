#pragma once

#include <span>
#include <utility>

#include "api/torch/operation.hpp"
#include "api/torch/reduction.hpp"
#include "api/torch/tensor.hpp"

namespace riser::pytorch {

/// Checks the arguments of PyTorch's calls, and appends their steps to one operation. It copies
/// only tensors that are not contiguous, that come as a list, or that overlap. Every input is read
/// as it was before the operation, even if an earlier call of the operation writes there.
class Composer {
 public:
  /// Either one tensor that holds a block for each rank, or a tensor for each.
  using Tensors = std::span<const Tensor>;
  /// How a tensor's first dimension is cut. No sizes means evenly.
  struct Splits {
    std::int64_t rows;
    std::span<const std::int64_t> sizes;
  };

  Composer(int rank, int size) : rank_(rank), size_(size) {}

  void all_reduce(const Tensor& tensor, const Reducer& reducer);
  void reduce(const Tensor& tensor, const Reducer& reducer, std::int64_t root);
  void reduce_scatter(const Tensor& output, Tensors inputs, const Reducer& reducer);
  void broadcast(const Tensor& tensor, std::int64_t root);
  void all_gather(Tensors outputs, const Tensor& input);
  void gather(Tensors outputs, const Tensor& input, std::int64_t root);
  void scatter(const Tensor& output, Tensors inputs, std::int64_t root);
  void all_to_all(Tensors outputs, Tensors inputs);
  void all_to_all(const Tensor& output, Splits output_splits, const Tensor& input,
                  Splits input_splits);
  void barrier();
  /// Every rank reports to rank 0, which answers once all have. Rank 0's `arrived` has a zero for
  /// each rank, which that rank's report replaces.
  void monitored_barrier(std::span<std::byte> arrived);
  void send(const Tensor& tensor, int peer, int tag);
  void receive(const Tensor& tensor, std::optional<int> peer, int tag);

  // In these forms, a rank has several tensors of one size, and each takes part as a rank's would.

  void all_reduce(Tensors tensors, const Reducer& reducer);
  void broadcast(Tensors tensors, std::int64_t root, std::int64_t root_tensor);
  /// `outputs` joins one list for each input, and each list gets all inputs of all ranks.
  void all_gather(Tensors outputs, Tensors inputs);

  /// Tells the calls from here on from the program's own of the same kind. The first purpose stays.
  void set_purpose(Purpose purpose);

  [[nodiscard]] Operation take();

 private:
  void collective(Collective collective, Tensors outputs, Tensors inputs, const Tensor& block,
                  int root = 0, const std::optional<Reducer>& reducer = {});
  void bitwise(Call call, const Tensor& block, Reducer::Op op);
  void widened(Call call, const Tensor& block, int input_blocks);
  void exchange(Tensors outputs, Tensors inputs);
  [[nodiscard]] std::vector<Tensor> split(const Tensor& whole, Splits splits,
                                          const char* name) const;
  [[nodiscard]] int valid_rank(std::int64_t rank, const char* name) const;

  /// Contiguous memory that holds these tensors, or that end_call() copies into them.
  Tensor readable(Tensors tensors);
  Tensor writable(Tensors tensors);
  Tensor copy_of(Tensors tensors);
  /// Has end_call() copy `packed` into the outputs, and again from its start if they need more.
  void copy_back(const Tensor& packed, Tensors outputs);
  /// The input, or a copy if writing the outputs might change it.
  Tensor apart(const Tensor& input, Tensors outputs);
  Tensor scratch_for(Tensors tensors);
  std::byte* scratch(std::uint64_t bytes);
  void end_call();

  int rank_;
  int size_;
  Operation operation_;
  Purpose purpose_ = Purpose::plain;
  std::vector<Operation::Step> copies_in_;  ///< They run before all other steps.
  std::vector<Operation::Step> copies_back_;
  Footprint footprint_;
  SpanSet written_;  ///< By the calls that have ended, which made the first `ended_writes_`.
  std::size_t ended_writes_ = 0;
};

}  // namespace riser::pytorch
