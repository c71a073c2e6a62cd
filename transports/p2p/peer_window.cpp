#include "transports/p2p/peer_window.hpp"

#include <unistd.h>

#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/posix.hpp"
#include "hip/card.hpp"

namespace riser {
namespace {

/// The windows that this process has made, by name. The runtime refuses to open an IPC handle in
/// the process that exported it, so ranks that share a process share the pointer.
class Directory {
 public:
  static Directory& instance() { return process_wide<Directory>(); }

  void add(const std::string& name, const std::shared_ptr<std::byte>& memory) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(windows_, [](const auto& entry) { return entry.second.expired(); });
    windows_[name] = memory;
  }

  std::shared_ptr<std::byte> find(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto entry = windows_.find(name);
    return entry != windows_.end() ? entry->second.lock() : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<std::byte>> windows_;
};

// A ticket is a name, and then either an IPC handle or why there is none.
constexpr std::size_t kNameLength = 16;
constexpr char kExported = '+';
constexpr char kRefused = '-';

std::string new_name() { return formatted("{:016x}", random_number()); }

/// The last view may be a peer's, for whose next call one of the owner's kernels may be waiting.
std::shared_ptr<std::byte> share(std::shared_ptr<std::byte> memory) {
  std::byte* address = memory.get();
  return {address, [last = std::move(memory)](std::byte*) mutable {
            hip::release_without_blocking(std::move(last));
          }};
}

}  // namespace

PeerWindow PeerWindow::create(std::size_t bytes, hip::Stream stream) {
  PeerWindow window;
  window.name_ = new_name();
  window.memory_ = share(hip::allocate_uncached(bytes));
  hip::zero_now(window.address(), bytes, stream);
  Directory::instance().add(window.name_, window.memory_);
  return window;
}

std::string PeerWindow::ticket(bool for_other_processes) const {
  if (!for_other_processes) return name_ + kRefused;
  try {
    const hip::IpcHandle handle = hip::export_memory(address());
    return name_ + kExported + std::string(handle.bytes, sizeof handle.bytes);
  } catch (const Error& error) {
    return name_ + kRefused + error.what();
  }
}

std::string PeerWindow::failure_ticket(const std::string& cause) {
  return new_name() + kRefused + cause;
}

PeerWindow PeerWindow::open(const std::string& ticket, const std::string& owner_pci_address) {
  PeerWindow window;
  window.memory_ = Directory::instance().find(ticket.substr(0, kNameLength));
  // A hidden card's memory can still be imported, which gives access to it, but has no register.
  if (const auto owner = hip::find_card(owner_pci_address)) {
    hip::enable_peer_access(*owner);
    if (!hip::has_bridge_to(owner_pci_address)) window.hdp_flush_ = hip::hdp_flush_register(*owner);
  } else if (window.memory_) {
    fail(ErrorCode::hip, "card {} is hidden from the sending thread", owner_pci_address);
  }
  if (window.memory_) return window;

  const std::string rest = ticket.substr(kNameLength + 1);
  if (ticket[kNameLength] == kRefused) fail(ErrorCode::hip, "the receiver {}", rest);
  hip::IpcHandle handle{};
  rest.copy(handle.bytes, sizeof handle.bytes);
  window.memory_ = hip::import_memory(handle);
  return window;
}

}  // namespace riser
