#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "hip/abi.hpp"

namespace riser {
class SharedLibrary;
}

namespace riser::hip {

/// The HIP runtime's entry points, bound at run time so that one binary serves every machine.
struct Runtime {
#define RISER_HIP_MEMBER(name, ...) Status (*name)(__VA_ARGS__) = nullptr;
  RISER_HIP_FUNCTIONS(RISER_HIP_MEMBER)
  RISER_HIP_OPTIONAL_FUNCTIONS(RISER_HIP_MEMBER)  // Null before HIP 6.2.
#undef RISER_HIP_MEMBER
  const char* (*hipGetErrorString)(Status) = nullptr;
  Status (*get_properties)(void*, int) = nullptr;
  Abi abi{};
  int version = 0;  ///< Zero if it will not tell.
};

/// Gives the file of a runtime, which then comes before the system's, though after LD_LIBRARY_PATH.
using RuntimeFinder = std::function<std::optional<std::string>()>;
/// For a program's start.
void prefer_runtime(RuntimeFinder finder);

/// The runtime that the process has loaded, or else the newest installed one, or null. One that
/// is installed but does not load is an error.
const Runtime* find_runtime();

/// As find_runtime, but fails without one.
const Runtime& runtime();

/// Clears an expected failure, which the caller's next hipGetLastError would otherwise report.
bool succeeded(Status status);

/// Reports a failure as "cannot <action>: <cause>".
void check(Status status, std::string_view action);

/// Fails if this runtime lacks a function that Riser needs. It calls none, and so initialises
/// nothing.
void require_functions(const SharedLibrary& library);

}  // namespace riser::hip
