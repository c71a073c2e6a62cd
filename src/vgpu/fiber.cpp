// ThreadSanitizer keeps a shadow call stack for each thread, which switching would unbalance, so
// code that runs on fibers is built without its function hooks (see CMakeLists.txt).
#include "vgpu/fiber.hpp"

#include <memory>
#include <utility>

// Null unless AddressSanitizer is in the process.
extern "C" {
// NOLINTBEGIN(clang-diagnostic-reserved-identifier)
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** state, const void* stack,
                                                  std::size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* state, const void** stack,
                                                   std::size_t* bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, std::size_t bytes);
// NOLINTEND(clang-diagnostic-reserved-identifier)
}

namespace riser::vgpu {

namespace context = boost::context;

namespace {

bool sanitized() { return __sanitizer_start_switch_fiber != nullptr; }

/// A body that never returns leaves its frames' guards behind.
void forget_frames(std::span<std::byte> stack) {
  if (sanitized()) __asan_unpoison_memory_region(stack.data(), stack.size());
}

struct BorrowedStack {
  void deallocate(context::stack_context& /*stack*/) const {}
};

}  // namespace

Fiber::~Fiber() { forget_frames(stack_); }

void Fiber::start(std::span<std::byte> stack, Body body, void* argument) {
  forget_frames(stack);
  stack_ = stack;
  context::stack_context extent;
  extent.size = stack.size();
  extent.sp = stack.data() + stack.size();
  std::construct_at(&other_side_, std::allocator_arg,
                    context::preallocated(extent.sp, extent.size, extent), BorrowedStack(),
                    [this, body, argument](context::fiber&& caller) {
                      other_side_ = std::move(caller);
                      arrive(nullptr);
                      body(argument);
                      return std::move(other_side_);
                    });
}

void Fiber::arrive(void* sanitizer_state) {
  if (sanitized())
    __sanitizer_finish_switch_fiber(sanitizer_state, &caller_stack_, &caller_stack_bytes_);
}

void Fiber::resume() {
  void* state = nullptr;
  if (sanitized()) __sanitizer_start_switch_fiber(&state, stack_.data(), stack_.size());
  other_side_ = std::move(other_side_).resume();
  if (sanitized()) __sanitizer_finish_switch_fiber(state, nullptr, nullptr);
}

void Fiber::suspend() {
  void* state = nullptr;
  if (sanitized()) __sanitizer_start_switch_fiber(&state, caller_stack_, caller_stack_bytes_);
  other_side_ = std::move(other_side_).resume();
  arrive(state);
}

}  // namespace riser::vgpu
