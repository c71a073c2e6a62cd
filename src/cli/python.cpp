#include "cli/python.hpp"

#include "base/error.hpp"
#include "cli/child.hpp"
#include "cli/prefix.hpp"
#include "hip/runtime.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLocate = R"(
import importlib.util
spec = importlib.util.find_spec("torch")
if spec and spec.origin:
    print("\ntorch=" + spec.origin)
print("\nprefix=" + sys.prefix)
for path in sys.path:
    print("site=" + path)
)";

std::optional<std::string> runtime_in(const PythonEnvironment& environment) {
  for (const fs::path& folder : environment.library_folders()) {
    for (const fs::path& entry : entries_of(folder)) {
      if (entry.filename().string().starts_with("libamdhip64")) return entry;
    }
  }
  return std::nullopt;
}

}  // namespace

PythonEnvironment PythonEnvironment::of(const std::string& python) {
  const ChildResult answer =
      run_child({python, "-B", "-c", std::string(kPythonPreamble) + kLocate});
  if (!answer.succeeded)
    fail(ErrorCode::system, "{} does not work as a Python: {}", python, answer.last_line());
  PythonEnvironment environment;
  environment.python = python;
  for (const std::string& line : lines_of(answer.output)) {
    const fs::path value = line.substr(line.find('=') + 1);
    if (line.starts_with("torch=")) {
      environment.torch = fs::canonical(value.parent_path());
      environment.sites.push_back(value.parent_path().parent_path());
    }
    if (line.starts_with("site=")) environment.sites.push_back(value);
    if (line.starts_with("prefix=") && fs::exists(value / "conda-meta"))
      environment.conda_libraries = value / "lib";
  }
  return environment;
}

PythonEnvironment PythonEnvironment::active() {
  if (fs::exists(installed_file("pyvenv.cfg")) || fs::exists(installed_file("conda-meta"))) {
    const fs::path python = installed_file("bin/python3");
    if (auto own = fs::exists(python) ? of(python) : PythonEnvironment(); !own.torch.empty())
      return own;
  }
  return of("python3");
}

std::vector<fs::path> PythonEnvironment::library_folders() const {
  std::vector<fs::path> folders;
  if (!torch.empty()) folders = {torch / "lib", sites.front() / "torch.libs"};
  // Python imports AMD's packages from the first site that has them.
  for (const fs::path& site : sites) {
    const std::size_t known = folders.size();
    for (const fs::path& package : entries_of(site)) {
      if (package.filename().string().starts_with("_rocm_sdk_")) folders.push_back(package / "lib");
    }
    if (folders.size() > known) break;
  }
  if (!conda_libraries.empty()) folders.push_back(conda_libraries);
  return folders;
}

void PythonEnvironment::use_runtime() const {
  hip::prefer_runtime([file = runtime_in(*this)] { return file; });
}

void use_runtime_of_active_python() {
  hip::prefer_runtime([]() -> std::optional<std::string> {
    try {
      return runtime_in(PythonEnvironment::active());
    } catch (const std::exception&) {
      return std::nullopt;  // A machine need have no Python.
    }
  });
}

}  // namespace riser::cli
