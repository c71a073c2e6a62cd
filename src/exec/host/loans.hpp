// A host rank lends its input to its peers, in place of copying it into a queue.
#pragma once

#include <atomic>
#include <map>
#include <span>
#include <vector>

#include "transports/ccnuma/window_header.hpp"
#include "transports/host/heap_view.hpp"

namespace riser {

/// A loan ends when its readers have returned their credits. A rank that fails cannot wait for
/// that, and its caller may then change the buffer. So it revokes its loans, for good, and a reader
/// looks for that after it has read.
class Loans {
 public:
  /// From this size, not copying saves more than waiting for the credits costs.
  static constexpr std::uint64_t kLeastBytes = 8 << 10;

  /// Both are by rank. The heaps, and the memory of the windows, outlive this.
  Loans(std::map<int, HeapView>& heaps, std::span<const ccnuma::Windows> windows, int rank)
      : heaps_(heaps), windows_(windows.begin(), windows.end()), rank_(rank) {}

  /// Valid until the next from that lender.
  const std::byte* borrow(int lender, std::uint64_t offset, std::size_t bytes) {
    return heaps_.at(lender).at(offset, bytes);
  }

  /// Whether all that has been read from this lender so far was still lent.
  [[nodiscard]] bool stand(int lender) const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return std::atomic_ref(revoked(lender)).load(std::memory_order_relaxed) == 0;
  }

  /// Any thread may revoke this rank's loans by setting it.
  [[nodiscard]] std::uint64_t& revocation() const { return revoked(rank_); }

  void revoke() const {
    std::atomic_ref(revocation()).store(1, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

 private:
  [[nodiscard]] std::uint64_t& revoked(int rank) const {
    return ccnuma::WindowHeader(windows_[rank]).revocation();
  }

  std::map<int, HeapView>& heaps_;
  std::vector<ccnuma::Windows> windows_;
  int rank_;
};

}  // namespace riser
