#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "cli/python.hpp"

namespace riser::cli {

/// A PyTorch on disk.
class PyTorch {
 public:
  /// `where` is a Python, an environment's folder, site-packages or the torch folder, or empty
  /// for the active environment. Nothing of PyTorch is imported.
  explicit PyTorch(const std::string& where);

  [[nodiscard]] const PythonEnvironment& environment() const { return environment_; }
  [[nodiscard]] const std::filesystem::path& folder() const { return environment_.torch; }

  /// Every name under which it has RCCL or a kept original, but for links between those names.
  [[nodiscard]] std::vector<std::filesystem::path> rccl_names() const;
  /// Those of its own libraries for which an original is kept.
  [[nodiscard]] std::vector<std::filesystem::path> edited_names() const;

  struct Imports {
    std::set<std::string> symbols;
    std::filesystem::path importer;  ///< The library that imports the most of them.
  };
  /// What its libraries need of RCCL. A PyTorch that is not built for ROCm with RCCL is an error.
  [[nodiscard]] Imports rccl_imports() const;

  /// The library that `import torch` loads before `importer`, or else that itself.
  [[nodiscard]] std::filesystem::path first_library(const std::filesystem::path& importer) const;

  /// Imports it in a new process, or without a Python loads its libraries there, with every symbol
  /// bound. Gives the copies of RCCL that this loads.
  [[nodiscard]] std::set<std::filesystem::path> loaded_rccl(
      const std::filesystem::path& importer) const;

 private:
  PythonEnvironment environment_;
};

}  // namespace riser::cli
