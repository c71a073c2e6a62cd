#include "vgpu/address_space.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "base/vocabulary.hpp"
#include "vgpu/failure.hpp"

namespace riser::vgpu {
namespace {

constexpr std::size_t kPage = std::size_t{64} << 10;
constexpr std::uint64_t kHandleMagic = 0x7667'7075'6970'6331;

struct Handle {
  std::uint64_t magic;
  std::size_t file_offset;
  std::size_t bytes;
  pid_t process;
  int fd;
  int home;
  bool cached;
};
static_assert(sizeof(Handle) <= sizeof(hip::IpcHandle));

std::shared_ptr<Allocation> make(Origin origin, int card, int home, std::size_t bytes,
                                 bool cached) {
  auto allocation = std::make_shared<Allocation>();
  allocation->origin = origin;
  allocation->card = card;
  allocation->home = home;
  allocation->bytes = bytes;
  allocation->cached = cached;
  return allocation;
}

/// The spare page keeps an overrun out of the next allocation.
void reserve_address(Allocation& allocation, std::size_t offset_in_page = 0) {
  allocation.address_range = Mapping::reserved(offset_in_page + allocation.bytes + kPage);
  allocation.address = allocation.address_range.data() + offset_in_page;
}

flock lock_range(const Allocation& allocation, short type) {
  return {type, SEEK_SET, static_cast<off_t>(allocation.file_offset),
          static_cast<off_t>(allocation.bytes), 0};
}

/// The read lock tells other processes that this one uses the range.
void map_file(Allocation& allocation, std::shared_ptr<Descriptor> file, std::size_t offset) {
  reserve_address(allocation);
  allocation.file_offset = offset;
  allocation.backing_range = Mapping::shared(*file, round_up(allocation.bytes, kPage), offset);
  allocation.backing = allocation.backing_range.data();
  allocation.file = std::move(file);
  const flock range = lock_range(allocation, F_RDLCK);
  require(fcntl(allocation.file->get(), F_OFD_SETLK, &range) == 0, Status::out_of_memory);
}

/// New memory holds garbage, so that nothing comes to rely on zeros.
void fill_with_garbage(const Allocation& allocation) {
  std::memset(allocation.backing, 0xcd, std::min<std::size_t>(allocation.bytes, 32 << 20));
}

template <class Table>
std::shared_ptr<Allocation> around(const Table& table, const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  auto entry = table.upper_bound(byte);
  if (entry == table.begin()) return nullptr;
  --entry;
  return static_cast<std::size_t>(byte - entry->first) < entry->second->bytes ? entry->second
                                                                              : nullptr;
}

}  // namespace

/// As on real cards, VRAM lives until its owner and all who imported it have let go.
Allocation::~Allocation() {
  if (!file) return;
  flock range = lock_range(*this, F_UNLCK);
  fcntl(file->get(), F_OFD_SETLK, &range);
  range = lock_range(*this, F_WRLCK);
  if (fcntl(file->get(), F_OFD_GETLK, &range) == 0 && range.l_type == F_UNLCK) {
    madvise(backing, backing_range.size(), MADV_REMOVE);
  }
}

void* AddressSpace::add(std::shared_ptr<Allocation> allocation) {
  std::byte* address = allocation->address;
  by_address_[address] = std::move(allocation);
  return address;
}

void* AddressSpace::allocate_vram(int card, std::size_t bytes, bool cached) {
  const std::scoped_lock lock(mutex_);
  require(bytes <= rig_.vram_bytes - vram_in_use_[card], Status::out_of_memory);
  reserve_standard_descriptors();
  if (!file_)
    file_ = std::make_shared<Descriptor>(memfd_create("riser-virtual-vram", MFD_CLOEXEC),
                                         "create virtual VRAM");
  const std::size_t offset = file_bytes_;
  file_bytes_ += round_up(bytes, kPage);
  require(ftruncate(file_->get(), static_cast<off_t>(file_bytes_)) == 0, Status::out_of_memory);

  auto allocation = make(Origin::vram, card, card, bytes, cached);
  map_file(*allocation, file_, offset);
  fill_with_garbage(*allocation);
  vram_in_use_[card] += bytes;
  return add(std::move(allocation));
}

void* AddressSpace::allocate_pinned(int card, std::size_t bytes, bool cached) {
  require(bytes < std::size_t{1} << 46, Status::out_of_memory);
  auto allocation = make(Origin::pinned, card, kHost, bytes, cached);
  allocation->portable = true;
  allocation->backing_range = Mapping::anonymous(bytes + kPage);
  allocation->address = allocation->backing = allocation->backing_range.data();
  fill_with_garbage(*allocation);
  const std::scoped_lock lock(mutex_);
  return add(std::move(allocation));
}

void AddressSpace::register_host(int card, void* host, std::size_t bytes, bool portable) {
  auto* first = static_cast<std::byte*>(host);
  const std::scoped_lock lock(mutex_);
  const auto next = registered_by_host_.lower_bound(first);
  require(!around(registered_by_host_, first) && !around(by_address_, first) &&
              (next == registered_by_host_.end() || next->first >= first + bytes),
          Status::host_memory_already_registered);

  auto allocation = make(Origin::registered, card, kHost, bytes, rig_.kind == RigKind::stale_host);
  allocation->portable = portable;
  allocation->backing = first;
  reserve_address(*allocation, reinterpret_cast<std::uintptr_t>(host) % kPage);
  registered_by_host_[first] = allocation;
  add(std::move(allocation));
}

void* AddressSpace::hdp_register(int card) {
  const std::scoped_lock lock(mutex_);
  if (hdp_registers_[card] == nullptr) {
    auto allocation = make(Origin::hdp_register, card, card, sizeof(std::uint32_t), false);
    reserve_address(*allocation);
    allocation->backing_range = Mapping::anonymous(kPage);
    allocation->backing = allocation->backing_range.data();
    hdp_registers_[card] = add(std::move(allocation));
  }
  return hdp_registers_[card];
}

hip::IpcHandle AddressSpace::export_vram(const void* address) {
  const auto allocation = find(address);
  require(allocation && allocation->origin == Origin::vram && rig_.kind != RigKind::no_ipc);
  require(allocation->address == address);
  const Handle handle{kHandleMagic, allocation->file_offset, allocation->bytes, getpid(),
                      file_->get(), allocation->home,        allocation->cached};
  hip::IpcHandle opaque{};
  std::memcpy(&opaque, &handle, sizeof handle);
  return opaque;
}

void* AddressSpace::import_vram(int card, const hip::IpcHandle& opaque) {
  Handle handle{};
  std::memcpy(&handle, &opaque, sizeof handle);
  require(handle.magic == kHandleMagic);
  require(handle.process != getpid(), Status::invalid_context);
  require(handle.home == card || rig_.path(card, handle.home) != PeerPath::refused,
          Status::invalid_device_pointer);
  const int fd =
      open(formatted("/proc/{}/fd/{}", handle.process, handle.fd).c_str(), O_RDWR | O_CLOEXEC);
  require(fd >= 0, Status::invalid_device_pointer);

  auto allocation = make(Origin::imported, card, handle.home, handle.bytes, handle.cached);
  map_file(*allocation, std::make_shared<Descriptor>(fd, "open virtual VRAM"), handle.file_offset);
  const std::scoped_lock lock(mutex_);
  return add(std::move(allocation));
}

void AddressSpace::release(const std::shared_ptr<Allocation>& allocation) {
  const std::scoped_lock lock(mutex_);
  require(allocation->live.exchange(false));
  if (allocation->origin == Origin::vram) vram_in_use_[allocation->home] -= allocation->bytes;
  if (allocation->origin == Origin::registered) registered_by_host_.erase(allocation->backing);
  by_address_.erase(allocation->address);
}

std::shared_ptr<Allocation> AddressSpace::find(const void* address) const {
  const std::scoped_lock lock(mutex_);
  return around(by_address_, address);
}

std::shared_ptr<Allocation> AddressSpace::find_either(const void* address) const {
  const std::scoped_lock lock(mutex_);
  auto allocation = around(by_address_, address);
  return allocation ? allocation : around(registered_by_host_, address);
}

bool AddressSpace::set_peer_access(int card, int peer, bool enabled) {
  const std::scoped_lock lock(mutex_);
  const bool changes = peer_access_[card][peer] != enabled;
  peer_access_[card][peer] = enabled;
  return changes;
}

bool AddressSpace::may_access(int card, const Allocation& allocation) const {
  if (allocation.card == card || allocation.portable) return true;
  if (allocation.origin != Origin::vram && allocation.origin != Origin::hdp_register) return false;
  const std::scoped_lock lock(mutex_);
  return peer_access_[card][allocation.home];
}

std::size_t AddressSpace::vram_in_use(int card) const {
  const std::scoped_lock lock(mutex_);
  return vram_in_use_[card];
}

}  // namespace riser::vgpu
