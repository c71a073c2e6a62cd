#include "one_sided/targets.hpp"

#include "base/deadline.hpp"
#include "base/shared_words.hpp"
#include "base/timeouts.hpp"
#include "hip/card.hpp"

namespace riser {

std::uint64_t Targets::add(std::span<std::byte> buffer) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t number = ++registrations_;
  std::uint32_t index = 0;
  while (buffers_.contains(index)) ++index;
  if (!buffer.empty() && index < kMostTargets) {
    buffers_[index] = {number, buffer};
    publish_entry(index);
    directory_.entries[index].bytes = buffer.size();
    directory_.entries[index].number = number;
  }
  directory_.registrations = number;
  return number;
}

void Targets::remove(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(buffers_, [&](const auto& entry) {
    if (entry.second.first != number) return false;
    directory_.entries[entry.first].number = 0;
    if (control_ != nullptr) publish(control_->targets[entry.first].number, 0);
    return true;
  });
  await_deliveries();
}

void Targets::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  if (control_ == nullptr) return;
  publish(control_->stop, 1);
  for (const auto& entry : buffers_) publish(control_->targets[entry.first].number, 0);
  await_deliveries();
}

/// One that has begun waits for nothing, so only a card that hangs meets the limit.
void Targets::await_deliveries() const {
  if (control_ == nullptr) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  Timeout timeout(card_ ? timeouts::kDelivery : 0);
  for (std::uint64_t& delivery : control_->deliveries) {
    if (const std::uint64_t chunk = observe(delivery); chunk != 0)
      poll_until(0, [&] { return observe(delivery) != chunk || timeout.passed(); });
  }
}

void Targets::publish_to(OneSidedControl& control, std::optional<int> card) {
  const std::scoped_lock lock(mutex_);
  control_ = &control;
  card_ = card;
  if (is_closed_) publish(control.stop, 1);
  for (const auto& entry : buffers_) publish_entry(entry.first);
}

void Targets::publish_entry(std::uint32_t index) {
  const auto& [number, buffer] = buffers_.at(index);
  if (control_ == nullptr || is_closed_ || (card_ && !hip::knows_pointer(buffer.data()))) return;
  OneSidedControl::Target& target = control_->targets[index];
  publish(target.address, reinterpret_cast<std::uintptr_t>(buffer.data()));
  publish(target.bytes, buffer.size());
  publish(target.number, number);
}

std::optional<Targets::Found> Targets::find(const TargetDirectory& directory,
                                            std::uint64_t number) {
  for (std::uint32_t index = 0; index < kMostTargets; ++index) {
    if (directory.entries[index].number == number)
      return Found{index, directory.entries[index].bytes};
  }
  return std::nullopt;
}

}  // namespace riser
