#include "api/torch/timeout_messages.hpp"

#include "base/format.hpp"

namespace riser::pytorch {

std::string describe_timeout(double seconds, std::string_view kind) {
  return formatted("Timed out waiting {:.0f}ms for {} operation to complete", seconds * 1000, kind);
}

std::string describe_barrier_failure(int rank, std::span<const std::byte> arrived,
                                     std::int64_t timeout_ms, bool names_all) {
  if (rank != 0) {
    return formatted(
        "Rank {} successfully reached monitoredBarrier, but received errors while waiting for "
        "send/recv from rank 0",
        rank);
  }
  if (timeout_ms == 0) return "Rank 0 timed out in monitoredBarrier after 0 ms";
  std::vector<std::string> missing;
  for (std::size_t peer = 1; peer < arrived.size() && (names_all || missing.empty()); ++peer) {
    if (arrived[peer] == std::byte{0}) missing.push_back(std::to_string(peer));
  }
  if (missing.empty()) return "Rank 0 could not answer the others in monitoredBarrier";
  return formatted("[Rank 0]: {} {} failed to pass monitoredBarrier in {} ms",
                   names_all ? "Ranks" : "Rank", join(missing, ", "), timeout_ms);
}

}  // namespace riser::pytorch
