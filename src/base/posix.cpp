#include "base/posix.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"

namespace riser {
namespace {

constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

}  // namespace

Descriptor::Descriptor(int result, std::string_view action) : fd_(result) {
  if (result < 0) fail_with_errno(action);
  if (result > STDERR_FILENO) return;
  // Another thread has closed a standard descriptor since they were reserved.
  Descriptor low;
  low.fd_ = result;
  fd_ = fcntl(result, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (fd_ < 0) fail_with_errno(action);
  low = {};
  reserve_standard_descriptors();
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor duplicate(const Descriptor& descriptor) {
  reserve_standard_descriptors();
  return {fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"};
}

Mapping::Mapping(std::size_t bytes, int protection, int flags, int fd, std::size_t offset) {
  void* address = mmap(nullptr, bytes, protection, flags, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) fail_with_errno(formatted("map {} bytes of host memory", bytes));
  range_ = {static_cast<std::byte*>(address), bytes};
}

Mapping Mapping::shared(const Descriptor& file, std::size_t bytes, std::size_t offset) {
  return {bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), offset};
}

Mapping Mapping::anonymous(std::size_t bytes) {
  return {bytes, PROT_READ | PROT_WRITE, kUnbacked, -1, 0};
}

Mapping Mapping::reserved(std::size_t bytes) { return {bytes, PROT_NONE, kUnbacked, -1, 0}; }

Mapping::~Mapping() {
  if (!range_.empty()) munmap(range_.data(), range_.size());
}

void fill_random(std::span<std::byte> bytes) {
  if (getentropy(bytes.data(), bytes.size()) != 0) fail_with_errno("read random bytes");
}

std::uint64_t random_number() {
  std::uint64_t number = 0;
  fill_random(std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

std::string boot_id() {
  std::string id;
  reserve_standard_descriptors();
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

std::string process_identity() {
  static const std::uint64_t number = random_number();
  return formatted("{}-{:x}", getpid(), number);
}

}  // namespace riser
