// Stands between Riser, as it ships, and the virtual cards' HIP runtime. Link it ahead of them.
#pragma once

#include <functional>
#include <string_view>

#include "riser/types.hpp"

namespace riser {

struct RuntimeCall {
  std::string_view name;
  // Of a launch:
  unsigned workgroups = 0;
  const void* first_argument = nullptr;
  std::string_view kernel{};
};

/// Takes this thread's calls to the runtime, for as long as it lives.
class RISER_EXPORT RuntimeSpy {
 public:
  using Observer = std::function<void(const RuntimeCall&)>;

  /// Shows each call to the observer, and passes it on. Without an observer, each succeeds at once
  /// and does nothing, and every pointer passes for VRAM.
  explicit RuntimeSpy(Observer observer = {});
  RuntimeSpy(const RuntimeSpy&) = delete;
  RuntimeSpy& operator=(const RuntimeSpy&) = delete;
  ~RuntimeSpy();

  /// Whether this thread has a spy, and is neither in its observer nor in the runtime.
  static bool watches();

 private:
  Observer observer_;
};

}  // namespace riser
