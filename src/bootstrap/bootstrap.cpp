#include "bootstrap/bootstrap.hpp"

#include "base/error.hpp"

namespace riser {

std::vector<std::string> Bootstrap::gather_results(const std::function<std::string()>& step) {
  // The first byte is an error code, or zero.
  std::string outcome;
  try {
    outcome = '\0' + step();
  } catch (const std::exception&) {
    const Error error = current_error();
    outcome = static_cast<char>(error.code()) + std::string(error.what());
  }
  std::vector<std::string> results = all_gather(outcome);
  for (int peer = 0; peer < size_; ++peer) {
    const char code = results[peer].at(0);
    results[peer].erase(0, 1);
    if (code != 0) fail(static_cast<ErrorCode>(code), "rank {}: {}", peer, results[peer]);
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
