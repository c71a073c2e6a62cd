#include "cli/install/pytorch.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "cli/child.hpp"
#include "cli/install/elf.hpp"
#include "cli/install/swap.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;

/// The current folder is no part of the environment.
constexpr const char* kPreamble = "import sys\nsys.path = [path for path in sys.path if path]\n";

constexpr const char* kLocate = R"(
import importlib.util
spec = importlib.util.find_spec("torch")
if spec and spec.origin:
    print("\ntorch=" + spec.origin)
print("\nprefix=" + sys.prefix)
for path in sys.path:
    print("site=" + path)
)";

constexpr const char* kListMappings = R"(
import torch
print("\n" + open("/proc/self/maps").read())
)";

std::string last_line(const std::string& text) {
  const auto lines = lines_of(text);
  return lines.empty() ? "it failed without a word" : lines.back();
}

/// C names, and C++ functions outside any namespace.
bool belongs_to_rccl(std::string_view symbol) {
  if (symbol.find("ccl") == std::string_view::npos) return false;
  return fnmatch("?(_Z+([0-9]))?(p)@(nccl|rccl|msccl)*", std::string(symbol).c_str(),
                 FNM_EXTMATCH) == 0;
}

bool links_to_sibling(const fs::path& name) {
  if (!fs::is_symlink(name)) return false;
  const fs::path target = (name.parent_path() / fs::read_symlink(name)).lexically_normal();
  return target.parent_path() == name.parent_path() && rccl_name_of(target) && fs::exists(target);
}

}  // namespace

PyTorch::PyTorch(const std::string& where) {
  const fs::path path = where;
  if (!fs::is_directory(path)) {
    python_ = where;
  } else if (fs::exists(path / "bin/python") || fs::exists(path / "bin/python3")) {
    python_ = path / (fs::exists(path / "bin/python") ? "bin/python" : "bin/python3");
  }
  if (!python_.empty()) {
    ask_python();
    return;
  }
  folder_ = fs::canonical(fs::is_directory(path / "torch") ? path / "torch" : path);
  if (!fs::exists(folder_ / "__init__.py") || !fs::is_directory(folder_ / "lib")) {
    fail(ErrorCode::invalid_argument,
         "{} is not a Python, an environment, site-packages with PyTorch, or the torch folder",
         where);
  }
  sites_ = {folder_.parent_path()};
}

void PyTorch::ask_python() {
  const ChildResult answer = run_child({python_, "-B", "-c", std::string(kPreamble) + kLocate});
  if (!answer.succeeded)
    fail(ErrorCode::system, "{} does not work as a Python: {}", python_, last_line(answer.output));
  for (const std::string& line : lines_of(answer.output)) {
    const fs::path value = line.substr(line.find('=') + 1);
    if (line.starts_with("torch=")) {
      folder_ = fs::canonical(value.parent_path());
      sites_.push_back(value.parent_path().parent_path());
    }
    if (line.starts_with("site=")) sites_.push_back(value);
    if (line.starts_with("prefix=") && fs::exists(value / "conda-meta"))
      conda_libraries_ = value / "lib";
  }
  if (folder_.empty()) {
    fail(ErrorCode::invalid_argument,
         "{} has no PyTorch; activate the environment that has, or give its path", python_);
  }
}

std::vector<fs::path> PyTorch::rccl_names() const {
  std::vector<fs::path> folders{folder_ / "lib", sites_.front() / "torch.libs", conda_libraries_};
  // Python imports AMD's packages from the first site that has them.
  for (const fs::path& site : sites_) {
    const std::size_t known = folders.size();
    for (const fs::path& package : entries_of(site)) {
      if (package.filename().string().starts_with("_rocm_sdk_libraries"))
        folders.push_back(package / "lib");
    }
    if (folders.size() > known) break;
  }
  std::set<fs::path> names;
  for (const fs::path& folder : folders) {
    for (const fs::path& entry : entries_of(folder)) {
      const auto name = rccl_name_of(fs::canonical(folder) / entry.filename());
      if (name && !links_to_sibling(*name)) names.insert(*name);
    }
  }
  return {names.begin(), names.end()};
}

PyTorch::Imports PyTorch::rccl_imports() const {
  Imports imports;
  std::set<std::string> own;
  std::size_t most = 0;
  bool for_rocm = false;
  for (const fs::path& folder : {folder_, folder_ / "lib"}) {
    for (const fs::path& library : entries_of(folder)) {
      const std::string name = library.filename();
      for_rocm = for_rocm || name.starts_with("libtorch_hip");
      if (name.find(".so") == std::string::npos || name.starts_with('.') || rccl_name_of(library) ||
          !fs::is_regular_file(library)) {
        continue;
      }
      const MappedFile file(library);
      auto symbols = dynamic_symbols(file.bytes(), library.string()).value_or(DynamicSymbols{});
      std::erase_if(symbols.required, std::not_fn(belongs_to_rccl));
      std::erase_if(symbols.exported, std::not_fn(belongs_to_rccl));
      for (const std::string_view symbol : symbols.required) imports.symbols.emplace(symbol);
      for (const std::string_view symbol : symbols.exported) own.emplace(symbol);
      if (symbols.required.size() > most) imports.importer = library;
      most = std::max(most, symbols.required.size());
    }
  }
  std::erase_if(imports.symbols, [&](const std::string& symbol) { return own.contains(symbol); });
  if (!for_rocm || imports.symbols.empty()) {
    fail(ErrorCode::invalid_usage, "the PyTorch in {} is not built {}", folder_.string(),
         for_rocm ? "with RCCL" : "for ROCm: it has no libtorch_hip.so");
  }
  return imports;
}

std::set<fs::path> PyTorch::loaded_rccl(const fs::path& importer) const {
  const ChildResult answer =
      python_.empty() ? run_child({"ldd", importer})
                      : run_child({python_, "-B", "-c", std::string(kPreamble) + kListMappings});
  if (!answer.succeeded)
    fail(ErrorCode::system, "PyTorch does not load: {}", last_line(answer.output));
  std::set<fs::path> copies;
  for (const std::string& line : lines_of(answer.output)) {
    const std::size_t start = line.find('/');
    if (start == std::string::npos) continue;
    const fs::path file = line.substr(start, line.rfind(" (0x") - start);
    if (rccl_name_of(file)) copies.insert(fs::weakly_canonical(file));
  }
  return copies;
}

}  // namespace riser::cli
