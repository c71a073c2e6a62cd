#include "bootstrap/bootstrap.hpp"

#include "base/error.hpp"
#include "bootstrap/connection.hpp"
#include "ras/watchdog.hpp"

namespace riser {
namespace {

/// A connection may close a little before the status table says why, and the peer may only be a
/// relay.
void await_explanation(Watchdog& watchdog) {
  for (const Deadline deadline(5); !deadline.passed() && !watchdog.failure();)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace

Bootstrap::Bootstrap(Watchdog& watchdog, JobId id, RankDirectory directory, BootstrapTree tree)
    : watchdog_(watchdog),
      rank_(watchdog_.rank()),
      id_(std::move(id)),
      directory_(std::move(directory)),
      tree_(std::move(tree)) {
  tree_.set_abort_check([this] {
    watchdog_.check_barrier();
    if (abort_check_) abort_check_();
  });
}

void Bootstrap::as_barrier(const std::function<void()>& body) {
  watchdog_.begin_barrier();
  try {
    body();
    return watchdog_.end_barrier();
  } catch (const HungUp& error) {
    await_explanation(watchdog_);
    watchdog_.fail(error);
  } catch (const std::exception&) {
    watchdog_.fail(current_error());
  }
  throw Error(watchdog_.failure().value());
}

std::vector<std::string> Bootstrap::all_gather(const std::string& message,
                                               std::function<void()> abort_check) {
  std::vector<std::string> messages;
  abort_check_ = std::move(abort_check);
  as_barrier([&] { messages = tree_.pass_messages(message); });
  abort_check_ = {};
  return messages;
}

std::map<int, Descriptor> Bootstrap::exchange(const Descriptor& mine, const std::set<int>& wanted) {
  std::map<int, Descriptor> descriptors;
  as_barrier([&] {
    for (const int owner : wanted) {
      if (node_of(owner) != node_of(rank_))
        fail(ErrorCode::internal, "rank {} is on another node, and cannot share memory", owner);
    }
    descriptors = tree_.pass_descriptors(mine, wanted);
  });
  return descriptors;
}

std::vector<std::string> Bootstrap::gather_results(const std::function<std::string()>& step) {
  // The step may itself wait for the other ranks, as the path test does.
  watchdog_.begin_barrier();
  // The first byte is an error code, or zero.
  std::string outcome;
  try {
    outcome = '\0' + step();
  } catch (const std::exception&) {
    const Error error = current_error();
    outcome = static_cast<char>(error.code()) + std::string(error.what());
  }
  std::vector<std::string> results = all_gather(outcome);
  for (int peer = 0; peer < size(); ++peer) {
    if (results[peer].empty()) fail(ErrorCode::invalid_usage, "rank {} is out of step", peer);
    const auto code = static_cast<unsigned char>(results[peer].front());
    results[peer].erase(0, 1);
    if (code != 0) fail(error_code_of(code), "rank {}: {}", peer, results[peer]);
  }
  return results;
}

void Bootstrap::all_succeed(const std::function<void()>& step) {
  gather_results([&] {
    step();
    return std::string();
  });
}

}  // namespace riser
