// Nodes on a switch, made of network namespaces. They have no names and end with their last holder,
// and this machine's own network is never touched.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/processes.hpp"

/// Skips a test where namespaces cannot be made, or fails it if CI is true.
#define RISER_NEED_NETWORK()                                              \
  do {                                                                    \
    if (const auto obstacle = ::riser::test::Network::obstacle()) {       \
      if (::riser::test::skips_are_failures()) GTEST_FAIL() << *obstacle; \
      GTEST_SKIP() << *obstacle;                                          \
    }                                                                     \
  } while (false)

namespace riser::test {

enum class Addressing : std::uint8_t {
  ipv4,
  ipv6,  ///< Not even loopback has an IPv4 address.
  /// IPv4. Besides, all nodes have docker0 at 172.17.0.1, and their first interface, dead0, has an
  /// address on a common subnet but leads nowhere.
  misleading,
};

/// Any thread, and any child forked later, may use it. Failures are exceptions.
class Network {
 public:
  explicit Network(int nodes, Addressing addressing = Addressing::ipv4);

  /// Why none can be made here, or nothing.
  static std::optional<std::string> obstacle();

  /// Moves the calling thread, and with it the threads and processes that it starts later.
  void enter(int node) const;
  /// That of the node's eth0, ready for a colon and a port: "10.77.0.1" or "[fd77::1]".
  [[nodiscard]] std::string address(int node) const;
  /// The node as a file, for nsenter.
  [[nodiscard]] std::string path(int node) const;

  /// The switch drops all that the node sends or is sent. No interface loses its carrier.
  void cut(int node) const;
  void mend(int node) const;
  /// This fraction of the packets to and from the node is dropped at random.
  void lose(int node, double fraction) const;
  /// What has left through the node's eth0, with headers.
  [[nodiscard]] std::uint64_t sent_bytes(int node) const;

  /// Runs a shell script in the node, up to its first failure, and returns its output.
  std::string run(int node, const std::string& script) const;

 private:
  class Namespace;

  Addressing addressing_;
  std::shared_ptr<const Namespace> switch_;
  std::vector<std::shared_ptr<const Namespace>> nodes_;
};

}  // namespace riser::test
