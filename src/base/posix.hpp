// Owners of operating-system resources.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace riser {

class Descriptor {
 public:
  Descriptor() = default;
  /// Owns the result of a system call, or reports errno as "cannot <action>".
  Descriptor(int result, std::string_view action);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

Descriptor duplicate(const Descriptor& descriptor);

class Mapping {
 public:
  Mapping() = default;
  /// Maps part of a file so that other processes see the writes.
  static Mapping shared(const Descriptor& file, std::size_t bytes, std::size_t offset = 0);
  /// Zeroed private pages, which cost nothing until touched.
  static Mapping anonymous(std::size_t bytes);
  /// Addresses that fault when touched.
  static Mapping reserved(std::size_t bytes);

  Mapping(Mapping&& other) noexcept : range_(std::exchange(other.range_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(range_, other.range_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::byte* data() const { return range_.data(); }
  [[nodiscard]] std::size_t size() const { return range_.size(); }

 private:
  Mapping(std::size_t bytes, int protection, int flags, int fd, std::size_t offset);

  std::span<std::byte> range_;
};

/// Fills `bytes` from the kernel's random source.
void fill_random(std::span<std::byte> bytes);
std::uint64_t random_number();

/// Tells running kernels apart, and is new after a restart. Empty without /proc.
std::string boot_id();

/// Tells processes apart, even across PID namespaces and after a fork.
std::string process_identity();

}  // namespace riser
