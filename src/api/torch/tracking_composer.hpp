#pragma once

#include "api/torch/work.hpp"

namespace riser::pytorch {

/// Notes the tensors that an operation uses.
struct TrackingComposer : Composer {
  using Composer::Composer;
  using List = std::vector<at::Tensor>;

  Tensor in(const at::Tensor& tensor) { return note(tensor, used.inputs); }
  Tensor out(const at::Tensor& tensor) { return note(tensor, used.outputs); }
  Tensor inout(const at::Tensor& tensor) { return out(used.inputs.emplace_back(tensor)); }
  std::vector<Tensor> in(const List& list) { return note(list, used.inputs); }
  std::vector<Tensor> out(const List& list) { return note(list, used.outputs); }
  std::vector<Tensor> inout(const List& list) {
    used.inputs.insert(used.inputs.end(), list.begin(), list.end());
    return out(list);
  }

  Tensor note(const at::Tensor& tensor, List& noted) {
    Tensor view = view_of(noted.emplace_back(tensor));
    used.memory.push_back(tensor.storage());
    return view;
  }

  std::vector<Tensor> note(const List& list, List& noted) {
    std::vector<Tensor> views;
    views.reserve(list.size());
    for (const at::Tensor& tensor : list) views.push_back(note(tensor, noted));
    return views;
  }

  Work::Tensors used;
};

}  // namespace riser::pytorch
