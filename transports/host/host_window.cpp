#include "transports/host/host_window.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/standard_descriptors.hpp"
#include "base/vocabulary.hpp"

namespace riser {
namespace {

/// A policy set through a shared mapping stays with the file.
void prefer_node(const Descriptor& file, std::size_t bytes, int node) {
  constexpr int kWordBits = 8 * sizeof(unsigned long);
  std::array<unsigned long, 1024 / kWordBits> mask{};
  if (bytes == 0 || node < 0 || node >= std::ssize(mask) * kWordBits) return;
  mask[node / kWordBits] = 1UL << (node % kWordBits);
  const Mapping mapping = Mapping::shared(file, bytes);
  // The kernel reads one bit fewer than it is told.
  if (syscall(SYS_mbind, mapping.data(), bytes, MPOL_PREFERRED, mask.data(),
              mask.size() * kWordBits + 1, 0) != 0) {
    log(LogLevel::info, "cannot put a host window on NUMA node {}: {}", node, cause_of(errno));
  }
}

/// The kernel would end the process with SIGXFSZ.
void require_file_size(std::size_t bytes) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    fail(ErrorCode::system, "cannot have {} bytes of shared memory: `ulimit -f` allows files of {}",
         bytes, limit.rlim_cur);
  }
}

}  // namespace

void require_host_memory(std::size_t bytes) {
  std::size_t available = SIZE_MAX;
  reserve_standard_descriptors();
  std::ifstream meminfo("/proc/meminfo");
  for (std::string field; meminfo >> field;) {
    if (std::size_t kib = 0; field == "MemAvailable:" && meminfo >> kib) available = kib << 10;
  }
  if (std::size_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit)
    available = std::min(available, limit);
  if (bytes > available) {
    fail(ErrorCode::system, "cannot allocate {} bytes of host memory: only {} are available", bytes,
         available);
  }
}

Descriptor create_host_window(std::size_t bytes, Backing backing, std::optional<int> numa_node) {
  reserve_standard_descriptors();
  Descriptor file(memfd_create("riser-window", MFD_CLOEXEC), "create shared memory");
  bytes = round_up(bytes, kSharedGranule);
  if (numa_node) prefer_node(file, bytes, *numa_node);
  extend_shared_memory(file, bytes, backing);
  return file;
}

void extend_shared_memory(const Descriptor& file, std::size_t bytes, Backing backing) {
  if (backing == Backing::at_once) return allocate_shared_memory(file, 0, bytes);
  require_file_size(bytes);
  while (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) fail_with_errno(formatted("allocate {} bytes of shared memory", bytes));
  }
}

void allocate_shared_memory(const Descriptor& file, std::size_t offset, std::size_t bytes) {
  require_file_size(offset + bytes);
  while (fallocate(file.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) fail_with_errno(formatted("allocate {} bytes of shared memory", bytes));
  }
}

HostWindow::HostWindow(const Descriptor& file, std::size_t bytes, bool for_card)
    : mapping_(Mapping::shared(file, round_up(bytes, kSharedGranule))), address_(mapping_.data()) {
  // In a forked child the mapping would only keep the memory alive.
  madvise(mapping_.data(), mapping_.size(), MADV_DONTFORK);
  if (!for_card) return;
  registration_ = hip::register_host_memory({mapping_.data(), mapping_.size()});
  address_ = hip::device_address(mapping_.data());
}

}  // namespace riser
