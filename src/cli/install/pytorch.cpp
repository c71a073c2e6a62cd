#include "cli/install/pytorch.hpp"

#include <dlfcn.h>
#include <fnmatch.h>

#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cli/child.hpp"
#include "cli/install/elf.hpp"
#include "cli/install/stand_in.hpp"
#include "cli/install/swap.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;

/// ctypes binds every symbol at once.
constexpr const char* kListMappings = R"(
import ctypes, torch
ctypes.CDLL(sys.argv[1])
print("\n" + open("/proc/self/maps", errors="replace").read())
)";

/// C names, and C++ functions outside any namespace.
bool belongs_to_rccl(std::string_view symbol) {
  if (symbol.find("ccl") == std::string_view::npos) return false;
  return fnmatch("?(_Z+([0-9]))?(p)@(nccl|rccl|msccl)*", std::string(symbol).c_str(),
                 FNM_EXTMATCH) == 0;
}

/// For a Python, an environment's folder, site-packages or the torch folder.
PythonEnvironment environment_at(const fs::path& path) {
  if (!fs::is_directory(path)) return PythonEnvironment::of(path);
  for (const char* python : {"bin/python", "bin/python3"}) {
    if (fs::exists(path / python)) return PythonEnvironment::of(path / python);
  }
  const fs::path folder = fs::canonical(fs::is_directory(path / "torch") ? path / "torch" : path);
  if (!fs::exists(folder / "__init__.py") || !fs::is_directory(folder / "lib")) {
    fail(ErrorCode::invalid_argument,
         "{} is not a Python, an environment, site-packages with PyTorch, or the torch folder",
         path.string());
  }
  return {"", folder, {folder.parent_path()}, {}};
}

std::string mappings_after_loading(const fs::path& first, const fs::path& importer) {
  constexpr double kTimeoutSeconds = 600;
  return result_of_forked("loading PyTorch", kTimeoutSeconds, [&] {
    for (const fs::path& library : {first, importer}) {
      if (dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL) != nullptr) continue;
      // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps a message for each thread.
      fail(ErrorCode::system, "PyTorch does not load: {}", std::string(dlerror()));
    }
    return read_file("/proc/self/maps", SIZE_MAX);
  });
}

}  // namespace

PyTorch::PyTorch(const std::string& where)
    : environment_(where.empty() ? PythonEnvironment::active() : environment_at(where)) {
  if (folder().empty()) {
    fail(ErrorCode::invalid_argument,
         "{} has no PyTorch; activate the environment that has, or give its path",
         environment_.python);
  }
}

std::vector<fs::path> PyTorch::rccl_names() const {
  std::set<fs::path> all;
  const auto consider = [&](const fs::path& entry) {
    if (const fs::path name = name_kept_as(entry); has_rccl_name(name))
      all.insert(fs::canonical(name.parent_path()) / name.filename());
  };
  for (const fs::path& libraries : environment_.library_folders()) {
    // The folders below conda's hold other packages.
    if (libraries == environment_.conda_libraries) {
      std::ranges::for_each(entries_of(libraries), consider);
    } else if (fs::is_directory(libraries)) {
      for (const auto& entry : fs::recursive_directory_iterator(libraries)) consider(entry.path());
    }
  }
  std::vector<fs::path> names(all.begin(), all.end());
  std::erase_if(names, [&](const fs::path& name) {
    if (!fs::is_symlink(name) || !fs::exists(name)) return false;
    const fs::path target = name.parent_path() / fs::read_symlink(name);
    return all.contains(fs::canonical(target.parent_path()) / target.filename());
  });
  return names;
}

std::vector<fs::path> PyTorch::edited_names() const {
  std::vector<fs::path> names;
  for (const fs::path& libraries : {folder(), folder() / "lib"}) {
    for (const fs::path& entry : entries_of(libraries)) {
      const fs::path name = name_kept_as(entry);
      if (name != entry && !has_rccl_name(name)) names.push_back(name);
    }
  }
  return names;
}

fs::path PyTorch::first_library(const fs::path& importer) const {
  const fs::path first = folder() / "lib/libtorch_global_deps.so";
  return fs::exists(first) ? first : importer;
}

PyTorch::Imports PyTorch::rccl_imports() const {
  Imports imports;
  std::set<std::string> own;
  std::size_t most = 0;
  bool for_rocm = false;
  for (const fs::path& libraries : {folder(), folder() / "lib"}) {
    for (const fs::path& library : entries_of(libraries)) {
      const std::string name = library.filename();
      for_rocm = for_rocm || name.starts_with("libtorch_hip");
      if (name.find(".so") == std::string::npos || name.starts_with('.') ||
          has_rccl_name(library) || !fs::is_regular_file(library)) {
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
    fail(ErrorCode::invalid_usage, "the PyTorch in {} is not built {}", folder().string(),
         for_rocm ? "with RCCL" : "for ROCm: it has no libtorch_hip.so");
  }
  return imports;
}

std::set<fs::path> PyTorch::loaded_rccl(const fs::path& importer) const {
  const ChildResult answer =
      environment_.python.empty()
          ? ChildResult{true, mappings_after_loading(first_library(importer), importer)}
          : run_child({environment_.python, "-B", "-c",
                       std::string(kPythonPreamble) + kListMappings, importer});
  if (!answer.succeeded) fail(ErrorCode::system, "PyTorch does not load: {}", answer.last_line());
  std::set<fs::path> copies;
  for (const std::string& line : lines_of(answer.output)) {
    const fs::path file = line.substr(std::min(line.find('/'), line.size()));
    // A forked child also has the files that this program has mapped only to read them.
    const bool is_code = line.find(" r-xp ") < line.find('/');
    if (is_code && has_rccl_name(file)) copies.insert(fs::weakly_canonical(file));
  }
  return copies;
}

}  // namespace riser::cli
