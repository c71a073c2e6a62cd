#include "hip/runtime.hpp"

#include <atomic>
#include <mutex>
#include <optional>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"

namespace riser::hip {
namespace {

RuntimeFinder& preferred_finder() {
  static auto& finder = *new RuntimeFinder;  // Calls may come during exit.
  return finder;
}

/// An empty folder stands for the loader's own search.
std::optional<SharedLibrary> open_newest_in(const std::string& folder) {
  constexpr int kFutureMajors = 5;
  for (int major = kNewestMajor + kFutureMajors; major >= kOldestMajor; --major) {
    if (auto library = SharedLibrary::open(formatted("{}libamdhip64.so.{}", folder, major)))
      return library;
  }
  return std::nullopt;
}

/// Looks in the order of the user's intent.
std::optional<SharedLibrary> open_library() try {
  // PyTorch wheels bring their own runtime, and buffers mean nothing to a second one.
  if (auto loaded = SharedLibrary::find_loaded("libamdhip64")) return loaded;
  for (const std::string& folder : split_list(read_variable("LD_LIBRARY_PATH").value_or(""), ':')) {
    if (auto library = open_newest_in(folder + "/")) return library;
  }
  if (const auto file = preferred_finder() ? preferred_finder()() : std::nullopt)
    return SharedLibrary::open(*file);
  if (auto library = open_newest_in("")) return library;
  return open_newest_in(read_variable("ROCM_PATH").value_or("/opt/rocm") + "/lib/");
} catch (const Error& error) {
  fail(ErrorCode::hip, "{}. Mend that HIP runtime, or set RISER_DEVICE=host for host ranks",
       error.what());
}

/// HIP 5 exports one function under its C++ name.
const char* symbol_in(const SharedLibrary& library, const char* name) {
  if (std::string_view(name) != "hipExtModuleLaunchKernel" || library.has(name)) return name;
  return "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_"
         "P11ihipEvent_tS6_j";
}

#define RISER_HIP_BIND(name, ...) library.bind(bound.name, symbol_in(library, #name));

Runtime bind_required(const SharedLibrary& library) {
  Runtime bound;
  RISER_HIP_FUNCTIONS(RISER_HIP_BIND)
  library.bind(bound.hipGetErrorString, "hipGetErrorString");
  return bound;
}

Runtime bind(const SharedLibrary& library) {
  Runtime bound = bind_required(library);
  int version = 0;
  int major = 0;
  if (bound.hipRuntimeGetVersion(&version) == Status::success) {
    major = version / kVersionPerMajor;
  } else {
    // Some runtimes will not tell their version on a machine without cards.
    bound.hipGetLastError();
    major = library.has(abi_of(kNewestMajor).properties_symbol) ? kNewestMajor : kOldestMajor;
  }
  if (major < kOldestMajor) {
    fail(ErrorCode::hip, "{} is HIP {}, but Riser needs {} or later", library.name(), major,
         kOldestMajor);
  }
  if (major > kNewestMajor) log(LogLevel::warn, "treating HIP {} as HIP {}", major, kNewestMajor);
  if (version >= kFirstToKeepUserObjects) {
    RISER_HIP_OPTIONAL_FUNCTIONS(RISER_HIP_BIND)
  }
#undef RISER_HIP_BIND
  bound.abi = abi_of(major);
  bound.version = version;
  library.bind(bound.get_properties, bound.abi.properties_symbol);
  log(LogLevel::info, "using HIP {} from {}", major, library.name());
  return bound;
}

}  // namespace

void prefer_runtime(RuntimeFinder finder) { preferred_finder() = std::move(finder); }

void require_functions(const SharedLibrary& library) { bind_required(library); }

const Runtime* find_runtime() {
  static std::atomic<const Runtime*> found{nullptr};
  if (const Runtime* known = found.load(std::memory_order_acquire)) return known;

  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const auto library = open_library()) {
    static const Runtime bound = bind(*library);
    found.store(&bound, std::memory_order_release);
  }
  return found.load();
}

const Runtime& runtime() {
  const Runtime* found = find_runtime();
  if (found == nullptr) {
    fail(ErrorCode::hip, "no HIP runtime (libamdhip64) was found; install ROCm, or set ROCM_PATH");
  }
  return *found;
}

bool succeeded(Status status) {
  if (status != Status::success) runtime().hipGetLastError();
  return status == Status::success;
}

void check(Status status, std::string_view action) {
  if (succeeded(status)) return;
  fail(ErrorCode::hip, "cannot {}: {} (HIP error {})", action, runtime().hipGetErrorString(status),
       static_cast<int>(status));
}

}  // namespace riser::hip
