#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>
#include <span>

namespace riser::vgpu {

/// A stack that one thread switches to and from. It may be dropped or restarted part-way, since
/// kernels hold nothing that needs a destructor.
class Fiber {
 public:
  using Body = void (*)(void* argument);

  Fiber() : other_side_() {}
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// The body must end by suspending for the last time.
  void start(std::span<std::byte> stack, Body body, void* argument);
  /// From outside: runs the body until it suspends.
  void resume();
  /// From inside.
  void suspend();

 private:
  void arrive(void* sanitizer_state);

  /// Never destroyed, which would unwind the stack. All that it owns lies on that stack.
  union {
    boost::context::fiber other_side_;
  };
  std::span<std::byte> stack_;
  const void* caller_stack_ = nullptr;
  std::size_t caller_stack_bytes_ = 0;
};

}  // namespace riser::vgpu
