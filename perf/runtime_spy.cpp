#include "perf/runtime_spy.hpp"

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "hip/abi.hpp"

namespace riser {
namespace {

thread_local const RuntimeSpy::Observer* current = nullptr;

std::mutex mutex;
std::map<hip::Function, std::string> kernel_names;

template <class... Arguments>
void remember(Arguments... /*arguments*/) {}

void remember(hip::Function* function, hip::Module /*module*/, const char* name) {
  const std::scoped_lock lock(mutex);
  kernel_names[*function] = name;
}

std::string_view name_of(hip::Function function) {
  const std::scoped_lock lock(mutex);
  return kernel_names.at(function);
}

template <class... Arguments>
RuntimeCall describe(const char* name, Arguments... /*arguments*/) {
  return {name};
}

RuntimeCall describe(const char* name, hip::Function function, unsigned x, unsigned y, unsigned z,
                     unsigned, unsigned, unsigned, unsigned, hip::Stream, void** arguments,
                     void**) {
  return {name, x * y * z, arguments[0], name_of(function)};
}

RuntimeCall describe(const char* name, hip::Function function, unsigned x, unsigned, unsigned,
                     unsigned threads, unsigned, unsigned, std::size_t, hip::Stream,
                     void** arguments, void**, hip::Event, hip::Event, unsigned) {
  return {name, x / threads, arguments[0], name_of(function)};
}

template <class... Arguments>
hip::Status pretend(Arguments... /*arguments*/) {
  return hip::Status::success;
}

hip::Status pretend(hip::PointerAttributes* attributes, const void* /*pointer*/) {
  constexpr int kDeviceMemory = 2;
  attributes->memory_type = kDeviceMemory;
  return hip::Status::success;
}

template <class... Arguments>
hip::Status intercept(const char* name, void* real, Arguments... arguments) {
  if (current != nullptr && !*current) return pretend(arguments...);
  const RuntimeSpy::Observer* observer = std::exchange(current, nullptr);
  if (observer != nullptr) (*observer)(describe(name, arguments...));
  const hip::Status status = reinterpret_cast<hip::Status (*)(Arguments...)>(real)(arguments...);
  if (status == hip::Status::success) remember(arguments...);
  current = observer;
  return status;
}

}  // namespace

RuntimeSpy::RuntimeSpy(Observer observer) : observer_(std::move(observer)) { current = &observer_; }
RuntimeSpy::~RuntimeSpy() { current = nullptr; }
bool RuntimeSpy::watches() { return current != nullptr; }

namespace hip {
extern "C" {
// The table names no parameters, so each entry point is an ifunc that resolves to a lambda.
#define RISER_SPY_ON(name, ...)                          \
  auto resolve_##name() -> Status (*)(__VA_ARGS__) {     \
    return [](auto... arguments) {                       \
      static void* const real = dlsym(RTLD_NEXT, #name); \
      return intercept(#name, real, arguments...);       \
    };                                                   \
  }                                                      \
  RISER_EXPORT Status name(__VA_ARGS__) __attribute__((ifunc("resolve_" #name)));
RISER_HIP_FUNCTIONS(RISER_SPY_ON)
RISER_HIP_OPTIONAL_FUNCTIONS(RISER_SPY_ON)
}
}  // namespace hip
}  // namespace riser
