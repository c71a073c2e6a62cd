// Programs repeat their calls, and working out what one means is most of a small call's time.
#pragma once

#include <bitset>
#include <memory>
#include <unordered_map>
#include <vector>

#include "api/mpi/served_call.hpp"

namespace riser::mpi {

/// A call that a host rank has served before it returned, and how to serve it again.
struct RecentCall {
  Arguments arguments{};  ///< Without its lists.
  /// Of each list that this rank reads, the counts and then the offsets.
  std::vector<MPI_Count> numbers;
  /// With a derived type, the count of frees at which it holds, since MPI reuses handles.
  std::optional<std::uint64_t> types_freed;
  bool is_surely_on_host = false;
  /// Of the two buffers.
  Span send_hull;
  Span receive_hull;
  StageCall call;
  std::shared_ptr<ServedCall> operation;  ///< In place of the call, if there is one.
  bool is_dropped = false;
  /// That was found after it the last time, since programs repeat whole series of calls.
  RecentCall* next = nullptr;
};

class RecentCalls {
 public:
  explicit RecentCalls(const Membership& membership) : membership_(membership) {}

  /// One that differed at most in its buffers' addresses, and now has these. Or null.
  [[nodiscard]] RecentCall* find(const Arguments& arguments);

  /// Null unless the call is small, on the host, and has probably been made before. Keeping one
  /// that never comes again would only cost time. It may drop any others, and the caller fills in
  /// how to serve it.
  RecentCall* keep(const Arguments& arguments, const Exchange& exchange);
  /// For one that find() gave, unless it has gone since.
  void drop(const Arguments& arguments);
  void clear();

 private:
  static constexpr int kSeenBits = 13;

  /// Calls `visit` with each number that counts on this rank, until that returns false.
  bool visit_numbers(const Arguments& arguments, const auto& visit) const;
  [[nodiscard]] std::uint64_t hash_of(const Arguments& arguments) const;
  [[nodiscard]] bool is_alike(const RecentCall& recent, const Arguments& arguments) const;
  RecentCall* look_up(const Arguments& arguments);
  bool was_seen(std::uint64_t hash);

  const Membership& membership_;
  std::unordered_map<std::uint64_t, RecentCall> calls_;  ///< By hash_of().
  RecentCall* last_ = nullptr;                           ///< That was found.
  /// Stands for their memory. It includes those that were dropped one by one.
  MPI_Count added_bytes_ = 0;
  /// A bit for the hash of each call that was seen lately.
  std::bitset<1 << kSeenBits> seen_;
  std::size_t seen_count_ = 0;
};

}  // namespace riser::mpi
