// The devices of the guest that scripts/rxe-vm boots.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "base/format.hpp"
#include "tests/support/network.hpp"

namespace riser::test {

/// Two Soft-RoCE devices and the link between them.
class Cable {
 public:
  /// The guest's own, which tests share and so leave alone.
  Cable() = default;

  /// A new one, which lasts as long as the guest. Its ends differ in their MTU.
  static Cable lay(Addressing addressing = Addressing::ipv4) {
    return lay(addressing, "link add {0}0 mtu 9000 type veth peer name {0}1 mtu 4000\n");
  }
  /// One that can be unplugged. The switch must not answer for the ends' addresses.
  static Cable lay_through_a_switch() {
    return lay(Addressing::ipv4,
               "link add {0}s type bridge\nlink set {0}s arp off up\n"
               "link add {0}0 mtu 9000 type veth peer name {0}s0 mtu 9000\n"
               "link add {0}1 mtu 4000 type veth peer name {0}s1 mtu 9000\n"
               "link set {0}s0 master {0}s up\nlink set {0}s1 master {0}s up\n");
  }

  /// As NCCL_IB_HCA names it.
  [[nodiscard]] std::string device(int end) const { return formatted("{}{}", stem_, end % 2); }

  // No fault may tell the sender that its packet was dropped, since that can lock up the guest's
  // kernel: see docs/network.md#testing-verbs-without-an-adapter. netem always says that it has
  // taken a packet.

  /// Both ends lose their carrier. Also for a child that has entered a node.
  void unplug() const {
    run(
        formatted("nsenter -t {1} -n tc -batch - <<END\n"
                  "qdisc replace dev {0}0 root netem\nqdisc replace dev {0}1 root netem\nEND\n"
                  "nsenter -t {1} -n ip -batch - <<END\n"
                  "link set {0}s0 down\nlink set {0}s1 down\nEND\n",
                  stem_, owner_));
  }
  /// Both ways.
  void lose(int percent) const {
    for (const int end : {0, 1})
      run(formatted("tc qdisc replace dev {} root netem loss {}%", device(end), percent));
  }
  /// As a switch that takes smaller packets than the ports do.
  void drop_jumbo_frames() const {
    for (const int end : {0, 1}) {
      run(
          formatted("tc qdisc replace dev {0} root handle 1: netem\n"
                    "tc qdisc add dev {0} parent 1: tbf rate 10mbit burst 1600 limit 1m",
                    device(end)));
    }
  }
  [[nodiscard]] bool has_lost_packets() const {
    return succeeds(formatted("tc -s qdisc show dev {} | grep -q 'dropped [1-9]'", device(0)));
  }

 private:
  static Cable lay(Addressing addressing, fmt::format_string<const std::string&> links) {
    static int laid = 0;
    const int number = getpid() % 1000 * 8 + laid++;
    Cable cable;
    cable.stem_ = formatted("spare{}_", number);
    std::string script = "ip -batch - <<END\n" + formatted(links, cable.stem_);
    for (const int end : {0, 1}) {
      const std::string address =
          addressing == Addressing::ipv6
              ? formatted("fd78:{}::{}/64 nodad", number, end + 1)
              : formatted("10.{}.{}.{}/24", number / 256, number % 256, end + 1);
      script += formatted("address add {0} dev {1}\nlink set {1} up\n", address, cable.device(end));
    }
    run(script +
        formatted("END\nfor end in {0}0 {0}1; do rdma link add $end type rxe netdev $end; done",
                  cable.stem_));
    return cable;
  }

  static bool succeeds(const std::string& script) {
    if (secure_getenv("RXE_VM") == nullptr)
      throw std::runtime_error("this test changes the network, so it runs only in scripts/rxe-vm");
    // NOLINTNEXTLINE(bugprone-command-processor,concurrency-mt-unsafe): the tests' own scripts.
    return std::system(("set -e\n" + script).c_str()) == 0;
  }
  static void run(const std::string& script) {
    if (!succeeds(script)) throw std::runtime_error(script + "\nfailed");
  }

  std::string stem_ = "rxe";
  pid_t owner_ = getpid();
};

}  // namespace riser::test
