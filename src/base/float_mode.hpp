#pragma once

#include <cstdint>

#if !defined(__x86_64__) && !defined(__aarch64__)
#include <cfenv>
#endif

namespace riser {

/// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing. Every entry
/// to the library holds one, since both results and the choice of algorithm must be equal on all
/// ranks. Threads that start meanwhile inherit that mode.
///
/// Writing the mode stalls the processor, so a thread that has it already pays only for a read.
class DefaultFloatMode {
 public:
  DefaultFloatMode() { enter(); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { leave(); }

  /// For the program's own code, which must not throw.
  template <class Body>
  void run_in_callers_mode(const Body& body) {
    leave();
    body();
    enter();
  }

 private:
#if defined(__x86_64__)
  using Mode = std::uint32_t;

  void enter() {
    constexpr Mode kDefault = 0x1f80;
    constexpr Mode kExceptionFlags = 0x3f;
    asm volatile("stmxcsr %0" : "=m"(callers_));
    differs_ = (callers_ & ~kExceptionFlags) != kDefault;
    if (differs_) [[unlikely]]
      set(kDefault);
  }
  static void set(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Mode = std::uint64_t;

  void enter() {
    asm volatile("mrs %0, fpcr" : "=r"(callers_));
    differs_ = callers_ != 0;
    if (differs_) set(0);
  }
  static void set(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = std::fenv_t;

  void enter() {
    differs_ = std::fegetenv(&callers_) == 0;
    std::fesetenv(FE_DFL_ENV);
  }
  static void set(const Mode& mode) { std::fesetenv(&mode); }
#endif

  void leave() const {
    if (differs_) [[unlikely]]
      set(callers_);
  }

  Mode callers_{};
  bool differs_ = false;
};

}  // namespace riser
