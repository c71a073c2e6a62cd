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

}  // namespace riser
