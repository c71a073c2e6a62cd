// Programs repeat their calls, and working out what one means is most of a small call's time.
#pragma once

#include <memory>
#include <vector>

#include "api/mpi/served_call.hpp"

namespace riser::mpi {

/// A call that a host rank has served before it returned, and how to serve it again.
struct RecentCall {
  Arguments arguments{};  ///< Without its lists.
  /// Whether this rank reads them.
  bool has_send_lists = false;
  bool has_receive_lists = false;
  /// Of each list in turn, the counts and then the offsets.
  std::vector<MPI_Count> numbers;
  bool is_surely_on_host = false;
  /// Of the two buffers.
  Span send_hull;
  Span receive_hull;
  StageCall call;
  std::shared_ptr<ServedCall> operation;  ///< In place of the call, if there is one.
};

class RecentCalls {
 public:
  explicit RecentCalls(const Membership& membership) : membership_(membership) {}

  /// One that now serves these arguments, or null. It may have had other buffers, and an uneven one
  /// other counts.
  [[nodiscard]] RecentCall* find(const Arguments& arguments);

  /// Whether the same arguments will always mean the same. MPI reuses the handles of what a program
  /// has made and freed.
  static bool can_keep(const Arguments& arguments, const Exchange& exchange);
  /// It may replace the oldest. The caller fills in how to serve it.
  RecentCall& add(const Arguments& arguments, const Exchange& exchange);
  void drop(const Operation& operation);
  void clear() { calls_.clear(); }

 private:
  static constexpr std::size_t kMostCalls = 8;
  /// Of uneven calls that differ only in their counts. A program may never give the same twice.
  static constexpr int kMostOfAKind = 2;

  /// Calls `visit` with each number that counts on this rank, until that returns false.
  bool visit_numbers(const RecentCall& recent, const Arguments& arguments, const auto& visit) const;

  bool has_same_counts(const RecentCall& recent, const Arguments& arguments) const;
  RecentCall* renew(const Arguments& arguments);
  void note(RecentCall& recent, const Arguments& arguments, const Exchange& exchange) const;

  const Membership& membership_;
  std::vector<RecentCall> calls_;
  std::size_t oldest_ = 0;
};

}  // namespace riser::mpi
