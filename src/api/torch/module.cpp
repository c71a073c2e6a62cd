// The Python module riser._backend. PyTorch's headers are slow to compile, so this is the only
// translation unit that includes them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "api/torch/backend.hpp"

PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace riser::pytorch {
namespace {

pybind11::bytes new_id() { return translating_errors(ProgressThread::new_id); }

/// Calls `on_wait` until all ranks have joined.
c10::intrusive_ptr<c10d::Backend> join(std::string id, int rank, int size, double timeout_seconds,
                                       std::string name, std::vector<int> members,
                                       const pybind11::function& on_wait) {
  const pybind11::gil_scoped_release unlocked;
  const ProgressThread::Membership membership{
      std::move(id), rank, size, timeout_seconds, std::move(name), std::move(members)};
  const auto on_wait_with_gil = [&] {
    const pybind11::gil_scoped_acquire locked;
    on_wait();
  };
  return c10::make_intrusive<Backend>(membership, translating_errors([&] {
                                        return ProgressThread::join(membership, on_wait_with_gil);
                                      }));
}

void require_members(const std::vector<int>& members, double waited_seconds) {
  translating_errors([&] { ProgressThread::require_members(members, waited_seconds); });
}

/// Python kills a thread that asks for its lock during finalisation, so none may be left that will.
void drain(bool waits_for_peers) {
  const pybind11::gil_scoped_release unlocked;
  ProgressThread::drain_all(waits_for_peers);
  drain_callbacks();
}

}  // namespace
}  // namespace riser::pytorch

PYBIND11_MODULE(_backend, module) {
  module.def("new_id", riser::pytorch::new_id);
  module.def("join", riser::pytorch::join);
  module.def("require_members", riser::pytorch::require_members);
  module.def("drain", riser::pytorch::drain);
}
