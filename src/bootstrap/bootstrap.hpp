#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "base/posix.hpp"
#include "bootstrap/job_id.hpp"
#include "bootstrap/rank_directory.hpp"
#include "bootstrap/tree.hpp"
#include "riser/error.hpp"

namespace riser {

/// All that the bootstrap knows of failures.
struct AbortHooks {
  /// Throws the rank's failure, which after too long in one barrier is a timeout.
  AbortCheck check;
  /// Fails the rank, and returns its first failure.
  std::function<Error(const Error&)> abort;
};

/// How ranks talk outside their queues. Every call is collective, and counts as a barrier in the
/// rank's status.
class Bootstrap {
 public:
  /// The status outlives it, and so does what the hooks use.
  Bootstrap(int rank, RankStatus& status, AbortHooks hooks, JobId id, RankDirectory directory,
            BootstrapTree tree);
  Bootstrap(const Bootstrap&) = delete;
  Bootstrap& operator=(const Bootstrap&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return directory_.size(); }
  /// 0, 1, ... in order of lowest rank. The ranks of one share a status table, and can pass
  /// descriptors.
  [[nodiscard]] int node_of(int rank) const { return directory_.node_of(rank); }
  [[nodiscard]] const RankDirectory& directory() const { return directory_; }
  /// Its name is this communicator's alone, even where the id that started it serves again.
  [[nodiscard]] const JobId& id() const { return id_; }

  /// Every rank's message, by rank. `abort_check` is called during the wait, and fails the rank by
  /// throwing.
  std::vector<std::string> all_gather(const std::string& message,
                                      std::function<void()> abort_check = {});

  /// Offers a descriptor to the ranks of this node, and gets those of the `wanted` ones.
  std::map<int, Descriptor> exchange(const Descriptor& mine, const std::set<int>& wanted);

  /// Gathers the results of a local step. If it throws on any rank, it throws on all, with the
  /// cause, so that nobody is left waiting.
  std::vector<std::string> gather_results(const std::function<std::string()>& step);

  /// The same, for a step whose result is any value that the codec takes.
  template <class Step>
  auto gather(const Step& step) {
    std::vector<decltype(step())> values;
    for (const std::string& bytes : gather_results([&] { return encode(step()); }))
      values.push_back(decode<decltype(step())>(bytes));
    return values;
  }

  /// The same, for a step that has no result.
  void all_succeed(const std::function<void()>& step);

 private:
  /// Does nothing in a barrier that has begun, except to throw the rank's failure.
  void begin_barrier();
  /// Runs an exchange as one barrier. If it throws, the ranks are out of step, so this one fails.
  void as_barrier(const std::function<void()>& body);

  int rank_;
  RankStatus& status_;
  AbortHooks hooks_;
  AbortCheck abort_check_;
  JobId id_;
  RankDirectory directory_;
  BootstrapTree tree_;
};

/// Tells this thread from every other on the node.
std::uint64_t calling_thread();

/// What a rank brings along from the call that asked for it.
struct Origin {
  std::string name = {};  ///< Of the communicator, for messages.
  std::stop_token aborted = {};
  std::uint64_t caller = calling_thread();
  /// Throws if the communicator that this one is made from shows that a rank will never come.
  std::function<void()> check_parent = [] {};
  std::string first_rank = "rank 0";  ///< As the caller knows it.
  // For a child that spans nodes, the port at which its rank 0 admits the others.
  std::function<void(std::uint16_t)> announce_port = {};
  std::function<std::uint16_t()> find_port = {};  ///< 0 until it is known.
};

struct JoinRequest {
  int rank;
  int size;
  double timeout_seconds;
  std::string device = {};
  Origin origin = {};
};

/// Says why a caller cannot join. The ranks that wait then fail with that cause. After a bad
/// argument or setting they first give the same caller, or rank, two seconds to join after all.
void cancel_join(const JobId& id, int rank, std::uint64_t caller, const Error& error) noexcept;

}  // namespace riser
