#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <span>

namespace riser::vgpu {

/// A stack that one thread switches to and from. It may be dropped or restarted part-way, since
/// kernels hold nothing that needs a destructor.
class Fiber {
 public:
  using Body = void (*)(void* argument);

  Fiber() = default;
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
  static void enter(boost::context::detail::transfer_t from);
  void arrive(void* sanitizer_state);

  boost::context::detail::fcontext_t other_side_ = nullptr;
  Body body_ = nullptr;
  void* argument_ = nullptr;
  std::span<std::byte> stack_;
  const void* caller_stack_ = nullptr;
  std::size_t caller_stack_bytes_ = 0;
};

}  // namespace riser::vgpu
