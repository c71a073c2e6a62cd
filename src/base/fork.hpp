// What keeps a forked child apart from the ranks of its parent, whose threads it lacks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/posix.hpp"

namespace riser {

namespace detail {
extern std::atomic<std::uint32_t> forks;
}  // namespace detail

/// How many forks lie between the process that loaded Riser and this one.
inline std::uint32_t fork_generation() { return detail::forks.load(std::memory_order_relaxed); }

/// This process's one T. A forked child gets a new one, since its parent's may be locked for ever.
/// None is destroyed, since threads and callers may use it during exit.
template <class T>
T& process_wide() {
  struct Instance {
    std::uint32_t generation = fork_generation();
    Instance* inherited = nullptr;  ///< Stays reachable, for leak checkers.
    T value{};
  };
  static std::atomic<Instance*> newest{nullptr};
  Instance* known = newest.load(std::memory_order_acquire);
  if (known != nullptr && known->generation == fork_generation()) return known->value;
  // Out of line, since small calls come through here.
  const auto make = [](Instance* old) __attribute__((noinline, cold)) {
    auto made = std::make_unique<Instance>();
    made->inherited = old;
    return newest.compare_exchange_strong(old, made.get()) ? made.release() : old;
  };
  return make(known)->value;
}

/// A descriptor that fork closes in the child, which must then never destroy this object.
class PrivateDescriptor {
 public:
  PrivateDescriptor() = default;
  explicit PrivateDescriptor(Descriptor descriptor);
  PrivateDescriptor(PrivateDescriptor&&) noexcept = default;
  PrivateDescriptor& operator=(PrivateDescriptor&&) noexcept = default;
  ~PrivateDescriptor();

  /// For a thread with a table of its own, whose numbers mean nothing to a child.
  static void ignore_this_thread();

  [[nodiscard]] const Descriptor& operator*() const { return descriptor_; }
  [[nodiscard]] int get() const { return descriptor_.get(); }
  explicit operator bool() const { return static_cast<bool>(descriptor_); }

 private:
  Descriptor descriptor_;
};

}  // namespace riser
