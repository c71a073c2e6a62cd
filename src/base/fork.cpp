#include "base/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace riser {
namespace {

std::mutex private_mutex;
thread_local bool is_ignored = false;

std::vector<int>& private_descriptors() {
  static auto* descriptors = new std::vector<int>;
  return *descriptors;
}

void begin_child() {
  ++detail::forks;
  for (const int descriptor : private_descriptors()) close(descriptor);
  private_descriptors().clear();
  private_mutex.unlock();
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { private_mutex.lock(); }, [] { private_mutex.unlock(); }, begin_child);
}

}  // namespace

std::atomic<std::uint32_t> detail::forks{0};

void PrivateDescriptor::ignore_this_thread() { is_ignored = true; }

PrivateDescriptor::PrivateDescriptor(Descriptor descriptor) : descriptor_(std::move(descriptor)) {
  if (!descriptor_ || is_ignored) return;
  const std::scoped_lock lock(private_mutex);
  private_descriptors().push_back(get());
}

PrivateDescriptor::~PrivateDescriptor() {
  if (!descriptor_ || is_ignored) return;
  const std::scoped_lock lock(private_mutex);
  std::erase(private_descriptors(), get());
  descriptor_ = {};
}

}  // namespace riser
