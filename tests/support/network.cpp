#include "tests/support/network.hpp"

#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/filter.h>
#include <linux/pkt_cls.h>
#include <net/if.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <system_error>

namespace riser::test {
namespace {

constexpr const char* kOwnNamespace = "/proc/thread-self/ns/net";

int checked(int result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

/// Brings the calling thread back to the namespace that it is in now.
class Excursion {
 public:
  Excursion() {
    // It must not leave unless it may return.
    if (setns(home_, CLONE_NEWNET) == 0) return;
    const int error = errno;
    close(home_);
    throw std::system_error(error, std::generic_category(), "cannot change network namespaces");
  }
  Excursion(const Excursion&) = delete;
  Excursion& operator=(const Excursion&) = delete;
  ~Excursion() {
    EXPECT_EQ(setns(home_, CLONE_NEWNET), 0);
    close(home_);
  }

 private:
  int home_ = checked(open(kOwnNamespace, O_RDONLY | O_CLOEXEC), kOwnNamespace);
};

std::string port_of(int node) { return "port" + std::to_string(node); }

/// One process for many of ip's commands.
std::string batch(const std::string& commands) {
  return "ip -batch - <<END\n" + commands + "END\n";
}

/// A link carries nothing until the kernel has noticed its carrier, which may take a second.
bool links_are_running() {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "cannot list interfaces");
  bool running = true;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next)
    running = running && (entry->ifa_flags & (IFF_UP | IFF_RUNNING)) != IFF_UP;
  freeifaddrs(first);
  return running;
}

/// A classic BPF program as tc reads it. Many kernels lack netem, and few this.
std::string dropping_program(double fraction) {
  const auto threshold = static_cast<std::uint32_t>(fraction * UINT32_MAX);
  const std::array<sock_filter, 4> program{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(SKF_AD_OFF + SKF_AD_RANDOM)),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, threshold, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT),
      BPF_STMT(BPF_RET | BPF_K, TC_ACT_OK),
  }};
  std::ostringstream text;
  text << program.size();
  for (const sock_filter& step : program)
    text << ',' << step.code << ' ' << int{step.jt} << ' ' << int{step.jf} << ' ' << step.k;
  return text.str();
}

}  // namespace

class Network::Namespace {
 public:
  Namespace() {
    const Excursion excursion;
    checked(unshare(CLONE_NEWNET), "cannot make a network namespace");
    descriptor_ = checked(open(kOwnNamespace, O_RDONLY | O_CLOEXEC), kOwnNamespace);
  }
  Namespace(const Namespace&) = delete;
  Namespace& operator=(const Namespace&) = delete;
  ~Namespace() { close(descriptor_); }

  [[nodiscard]] std::string path() const {
    return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(descriptor_);
  }

  void enter() const { checked(setns(descriptor_, CLONE_NEWNET), "cannot enter a node"); }

  std::string run(const std::string& script) const {
    const Excursion excursion;
    enter();
    const std::string whole = "set -e; exec 2>&1; PATH=$PATH:/usr/sbin:/sbin\n" + script;
    // NOLINTNEXTLINE(bugprone-command-processor): the scripts are the tests' own.
    std::FILE* pipe = popen(whole.c_str(), "re");
    checked(pipe != nullptr ? 0 : -1, "cannot start a shell");
    std::string output;
    for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
    if (pclose(pipe) != 0) throw std::runtime_error(script + "\nfailed: " + output);
    return output;
  }

  void await_links() const {
    const Excursion excursion;
    enter();
    if (!eventually(links_are_running)) throw std::runtime_error("a link did not come up");
  }

 private:
  int descriptor_;
};

Network::Network(int nodes, Addressing addressing)
    : addressing_(addressing), switch_(std::make_shared<Namespace>()) {
  // Without link-local addresses, nothing is sent that a test did not ask for.
  const auto raise = [](const std::string& link) {
    return "link set " + link + " addrgenmode none\nlink set " + link + " up\n";
  };
  std::string cabling = "link add switch type bridge mcast_snooping 0\n" + raise("switch");
  std::vector<std::string> setups;
  for (int node = 0; node < nodes; ++node) {
    const std::string far_end = " netns " + nodes_.emplace_back(new Namespace)->path() + "\n";
    const std::string number = std::to_string(node + 1);
    std::string& setup = setups.emplace_back("link set lo up\n" + raise("eth0"));
    if (addressing == Addressing::misleading) {
      cabling += "link add stub" + number + " type veth peer name dead0";
      cabling += far_end;
      cabling += raise("stub" + number);
      setup += "address add 192.168.77." + number + "/24 dev dead0\n" + raise("dead0");
      setup += "link add docker0 type veth peer name guest0\n" + raise("docker0") + raise("guest0");
      setup += "address add 172.17.0.1/16 dev docker0\n";
    }
    cabling += "link add " + port_of(node) + " master switch type veth peer name eth0" + far_end;
    cabling += raise(port_of(node));
    setup +=
        addressing == Addressing::ipv6
            ? "address add fd77::" + number + "/64 dev eth0 nodad\naddress del 127.0.0.1/8 dev lo\n"
            : "address add 10.77.0." + number + "/24 dev eth0\n";
  }
  switch_->run(batch(cabling));
  for (int node = 0; node < nodes; ++node) run(node, batch(setups[node]));
  switch_->await_links();
  for (const auto& node : nodes_) node->await_links();
}

std::optional<std::string> Network::obstacle() try {
  Namespace().run("ip link add one type veth peer name other; tc -V");
  return std::nullopt;
} catch (const std::exception& error) {
  return std::string("this test needs root's privileges and iproute2: ") + error.what();
}

void Network::enter(int node) const {
  nodes_.at(node)->enter();
  allow_all_interfaces();
}

std::string Network::address(int node) const {
  const std::string number = std::to_string(node + 1);
  return addressing_ == Addressing::ipv6 ? "[fd77::" + number + "]" : "10.77.0." + number;
}

std::string Network::path(int node) const { return nodes_.at(node)->path(); }

void Network::cut(int node) const { switch_->run("ip link set " + port_of(node) + " nomaster"); }

void Network::mend(int node) const {
  switch_->run("ip link set " + port_of(node) + " master switch");
}

void Network::lose(int node, double fraction) const {
  // Packets are dropped as they arrive, since a sender is told of those dropped as they leave.
  const auto script = [&](const std::string& link) {
    return "tc qdisc replace dev " + link + " clsact\ntc filter replace dev " + link +
           " ingress pref 1 handle 1 bpf direct-action bytecode '" + dropping_program(fraction) +
           "'";
  };
  switch_->run(script(port_of(node)));
  run(node, script("eth0"));
}

std::uint64_t Network::sent_bytes(int node) const {
  const Excursion excursion;
  nodes_.at(node)->enter();
  std::ifstream table("/proc/thread-self/net/dev");
  for (std::string word; table >> word && word != "eth0:";) {
  }
  std::array<std::uint64_t, 9> counters{};  // Eight for receiving come first.
  for (std::uint64_t& counter : counters) table >> counter;
  if (!table) throw std::runtime_error("cannot read the counters of eth0");
  return counters.back();
}

std::string Network::run(int node, const std::string& script) const {
  return nodes_.at(node)->run(script);
}

}  // namespace riser::test
