#pragma once

#include <pybind11/pybind11.h>

#include <memory>

namespace riser::pytorch {

/// Runs `body` without Python's lock, which this thread may or may not hold.
template <class Body>
void without_gil(const Body& body) {
  const bool held = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
  const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> state(
      held ? PyEval_SaveThread() : nullptr, PyEval_RestoreThread);
  body();
}

/// Runs Python's signal handlers and throws what they raise, so that Ctrl-C ends a wait.
inline void handle_signals() {
  const pybind11::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

}  // namespace riser::pytorch
