#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "one_sided/mailboxes.hpp"

namespace riser {

/// The buffers that one rank has registered as windows, which puts may write. The k-th registration
/// of each rank has the number k, and a put names its target by that. Any thread may call it.
class Targets {
 public:
  /// The directory outlives it.
  explicit Targets(TargetDirectory& directory) : directory_(directory) {}

  /// Returns the number. An empty buffer takes one too.
  std::uint64_t add(std::span<std::byte> buffer);
  /// No put writes the buffer after this returns.
  void remove(std::uint64_t number);
  /// The same for all buffers and for good. It also stops the rank's one-sided calls.
  void close();

  /// Keeps the kernels' table up to date from now on. Only then does it call HIP.
  void publish_to(OneSidedControl& control, std::optional<int> card);

  struct Found {
    std::uint32_t index;
    std::uint64_t bytes;
  };

  static std::optional<Found> find(const TargetDirectory& directory, std::uint64_t number);

 private:
  void publish_entry(std::uint32_t index);
  void await_deliveries() const;

  TargetDirectory& directory_;
  std::mutex mutex_;
  std::uint64_t registrations_ = 0;
  /// By index. The directory has no addresses, and kernels do not trust it, since peers can write
  /// it.
  std::map<std::uint32_t, std::pair<std::uint64_t, std::span<std::byte>>> buffers_;
  OneSidedControl* control_ = nullptr;
  std::optional<int> card_;
  bool is_closed_ = false;
};

}  // namespace riser
