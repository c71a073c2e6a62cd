#pragma once

#include <ATen/ATen.h>

#include "api/torch/conversions.hpp"
#include "base/float_mode.hpp"

namespace riser::pytorch {

/// Gives each of a rank's sparse COO tensors the sum of all ranks' ones. `all_gather` takes a list
/// of outputs and an input, and waits.
template <class AllGather>
void sum_sparse(const std::vector<at::Tensor>& tensors, int ranks, const AllGather& all_gather) {
  using List = std::vector<at::Tensor>;
  if (tensors.empty()) refuse("the list of tensors is empty");
  const at::NoGradGuard no_grad;
  const DefaultFloatMode mode;
  at::Tensor own;
  for (const at::Tensor& tensor : tensors) {
    require_cpu(tensor);
    if (!tensor.is_sparse() || tensor.sizes() != tensors[0].sizes() ||
        tensor.scalar_type() != tensors[0].scalar_type())
      refuse("the tensors of a sparse all_reduce must all be sparse, with one shape and type");
    own = own.defined() ? own + tensor : tensor;
  }
  own = own.coalesce();

  std::vector<std::int64_t> facts = {own._nnz(), own.sparse_dim()};
  facts.insert(facts.end(), own.sizes().begin(), own.sizes().end());
  const at::Tensor my_facts = at::tensor(facts, at::kLong);
  const List all_facts = at::empty({ranks, my_facts.numel()}, at::kLong).unbind();
  all_gather(all_facts, my_facts);

  List indices;
  List values;
  std::vector<std::int64_t> value_sizes = own._values().sizes().vec();
  for (const at::Tensor& theirs : all_facts) {
    if (!theirs.slice(0, 1).equal(my_facts.slice(0, 1)))
      refuse("the ranks' sparse tensors differ in shape");
    value_sizes[0] = theirs[0].item<std::int64_t>();
    indices.push_back(at::empty({own.sparse_dim(), value_sizes[0]}, at::kLong));
    values.push_back(at::empty(value_sizes, own.scalar_type()));
  }
  all_gather(indices, own._indices());
  all_gather(values, own._values());
  const at::Tensor total = at::_sparse_coo_tensor_unsafe(at::cat(indices, 1), at::cat(values),
                                                         own.sizes(), own.options())
                               .coalesce();
  for (const at::Tensor& tensor : tensors) tensor.copy_(total);
}

}  // namespace riser::pytorch
