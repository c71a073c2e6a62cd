#include "bootstrap/bootstrap.hpp"

#include "base/error.hpp"

namespace riser {

Bootstrap::Bootstrap(int rank, RankStatus& status, AbortHooks hooks, JobId id,
                     RankDirectory directory, BootstrapTree tree)
    : rank_(rank),
      status_(status),
      hooks_(std::move(hooks)),
      id_(std::move(id)),
      directory_(std::move(directory)),
      tree_(std::move(tree)) {
  tree_.set_abort_check([this] {
    hooks_.check();
    if (abort_check_) abort_check_();
  });
}

void Bootstrap::begin_barrier() {
  hooks_.check();
  status_.barriers_started = status_.barriers_finished + 1;
}

void Bootstrap::as_barrier(const std::function<void()>& body) {
  begin_barrier();
  try {
    body();
  } catch (const std::exception&) {
    throw hooks_.abort(explained(hooks_.check));
  }
  status_.barriers_finished = status_.barriers_started.load();
}

std::vector<std::string> Bootstrap::all_gather(const std::string& message,
                                               std::function<void()> abort_check) {
  std::vector<std::string> messages;
  abort_check_ = std::move(abort_check);
  as_barrier([&] {
    if (message.size() > kMaxMessageBytes) {
      fail(ErrorCode::remote, "rank {} has a message of {} bytes, above the limit of {}", rank_,
           message.size(), kMaxMessageBytes);
    }
    messages = tree_.pass_messages(message);
  });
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
  begin_barrier();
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
