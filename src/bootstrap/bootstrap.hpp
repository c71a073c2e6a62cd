#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/posix.hpp"
#include "bootstrap/job_id.hpp"

namespace riser {

/// How ranks talk outside their queues. A communicator keeps it as its control channel.
/// Every call is collective, and fails rather than wait past the timeout.
class Bootstrap {
 public:
  Bootstrap(int rank, int size) : rank_(rank), size_(size) {}
  Bootstrap(const Bootstrap&) = delete;
  Bootstrap& operator=(const Bootstrap&) = delete;
  virtual ~Bootstrap() = default;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// Every rank's message, by rank.
  virtual std::vector<std::string> all_gather(const std::string& message) = 0;

  /// Offers a descriptor to all ranks, and gets those of the `wanted` ones.
  virtual std::map<int, Descriptor> exchange(const Descriptor& mine,
                                             const std::set<int>& wanted) = 0;

  /// Gathers the results of a local step. If it throws on any rank, it throws on all, with the
  /// cause, so that nobody is left waiting.
  std::vector<std::string> gather_results(const std::function<std::string()>& step);

  /// As gather_results, for a step that has no result.
  void all_succeed(const std::function<void()>& step);

 private:
  int rank_;
  int size_;
};

/// Joins the ranks of one machine over an abstract Unix socket: no address and no file.
std::unique_ptr<Bootstrap> join_locally(const JobId& id, int rank, int size,
                                        double timeout_seconds);

}  // namespace riser
