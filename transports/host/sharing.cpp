#include "transports/host/sharing.hpp"

#include "base/error.hpp"

namespace riser {

std::map<int, HostWindow> share_host_windows(Bootstrap& bootstrap, const std::set<int>& owners,
                                             const std::function<std::size_t(int)>& bytes_of,
                                             bool for_card, Backing backing,
                                             std::optional<int> own_numa_node) {
  Descriptor own;
  bootstrap.all_succeed(
      [&] { own = create_host_window(bytes_of(bootstrap.rank()), backing, own_numa_node); });
  const std::map<int, Descriptor> files = bootstrap.exchange(own, owners);
  std::map<int, HostWindow> windows;
  bootstrap.all_succeed([&] {
    for (const auto& [owner, file] : files)
      windows.try_emplace(owner, file, bytes_of(owner), for_card);
  });
  return windows;
}

SharedHeaps share_heaps(Bootstrap& bootstrap, const std::set<int>& owners) {
  SharedHeaps heaps;
  bootstrap.all_succeed([&] { heaps.own = heap::file(); });
  const std::map<int, Descriptor> files = bootstrap.exchange(**heaps.own, owners);
  bootstrap.all_succeed([&] {
    for (const auto& [owner, file] : files) heaps.views.try_emplace(owner, file);
  });
  return heaps;
}

SharedVram share_vram_windows(Bootstrap& bootstrap, const PeerTable& peer_table,
                              const std::set<int>& owners, std::size_t own_bytes,
                              hip::Stream stream) {
  SharedVram shared;
  const int rank = bootstrap.rank();
  std::vector<std::string> failures(bootstrap.size());
  const std::vector<std::string> tickets = bootstrap.gather_results([&] {
    if (own_bytes == 0) return std::string();
    try {
      const PeerWindow& own = shared.windows[rank] = PeerWindow::create(own_bytes, stream);
      return own.ticket(peer_table.spans_processes());
    } catch (const Error& error) {
      failures[rank] = error.what();
      return PeerWindow::refusal(error.what());
    }
  });
  shared.failures = gather_lists(bootstrap, [&] {
    for (const int owner : owners) {
      try {
        if (owner != rank)
          shared.windows[owner] = PeerWindow::open(tickets[owner], peer_table[owner].pci_address);
      } catch (const Error& error) {
        failures[owner] = error.what();
      }
    }
    return failures;
  });
  return shared;
}

}  // namespace riser
