#include "transports/p2p/sharing.hpp"

#include "base/error.hpp"

namespace riser {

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
      return PeerWindow::failure_ticket(error.what());
    }
  });
  shared.failures = bootstrap.gather([&] {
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
