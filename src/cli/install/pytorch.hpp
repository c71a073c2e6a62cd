#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace riser::cli {

/// A PyTorch on disk.
class PyTorch {
 public:
  /// `where` is a Python, an environment's folder, site-packages or the torch folder. Nothing of
  /// PyTorch is imported.
  explicit PyTorch(const std::string& where);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  /// Every name under which it has RCCL or a kept original, but for links between those names.
  [[nodiscard]] std::vector<std::filesystem::path> rccl_names() const;

  struct Imports {
    std::set<std::string> symbols;
    std::filesystem::path importer;  ///< The library that imports the most of them.
  };
  /// What its libraries need of RCCL. A PyTorch that is not built for ROCm with RCCL is an error.
  [[nodiscard]] Imports rccl_imports() const;

  /// Imports it in a new process, or without a Python asks the loader about `importer`, and gives
  /// the copies of RCCL that this loads.
  [[nodiscard]] std::set<std::filesystem::path> loaded_rccl(
      const std::filesystem::path& importer) const;

 private:
  void ask_python();

  std::string python_;  ///< Empty if only the folder is known.
  std::filesystem::path folder_;
  /// Where packages lie, PyTorch's own place first.
  std::vector<std::filesystem::path> sites_;
  std::filesystem::path conda_libraries_;
};

}  // namespace riser::cli
