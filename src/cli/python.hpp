// The Python environment that a command is about.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace riser::cli {

/// Leaves out the current folder, which is no part of the environment.
inline constexpr const char* kPythonPreamble =
    "import sys\nsys.path = [path for path in sys.path if path]\n";

struct PythonEnvironment {
  /// Imports none of its packages.
  static PythonEnvironment of(const std::string& python);
  /// The one that holds this program if that has PyTorch, and else that of the python3 on PATH.
  static PythonEnvironment active();

  /// The folders where ROCm's libraries may lie, PyTorch's own first.
  [[nodiscard]] std::vector<std::filesystem::path> library_folders() const;
  /// Makes its HIP runtime, if it has one, this program's.
  void use_runtime() const;

  std::string python;           ///< Empty if only PyTorch's folder is known.
  std::filesystem::path torch;  ///< Empty without PyTorch.
  /// Where packages lie, PyTorch's own place first.
  std::vector<std::filesystem::path> sites;
  std::filesystem::path conda_libraries;
};

/// As active().use_runtime(), but it starts Python only once a runtime is looked for.
void use_runtime_of_active_python();

}  // namespace riser::cli
