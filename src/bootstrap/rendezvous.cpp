#include "bootstrap/rendezvous.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <thread>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/vocabulary.hpp"

namespace riser {
namespace {

/// Grows whenever ranks of two builds could no longer understand each other.
constexpr std::uint64_t kProtocol = 1;

struct Greeting {
  JobId::Token secret;
  std::uint64_t protocol;
  std::int32_t rank;
  std::int32_t size;
};

class Address {
 public:
  explicit Address(const JobId& id) {
    const std::string name = formatted("riser-{:016x}{:016x}", id.name[0], id.name[1]);
    address_.sun_family = AF_UNIX;
    name.copy(address_.sun_path + 1, name.size());  // The leading zero makes it abstract.
    length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  [[nodiscard]] socklen_t length() const { return length_; }

 private:
  sockaddr_un address_{};
  socklen_t length_;
};

Descriptor open_socket() {
  return {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "open a socket"};
}

bool is_own_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

/// Rank 0's answer starts with this. An error code and its message may follow.
std::string proof_of_root(const JobId& id) {
  return formatted("{:016x}{:016x}", id.root_secret[0], id.root_secret[1]);
}

class Lobby {
 public:
  Lobby(const JobId& id, int size, double timeout_seconds)
      : id_(id), deadline_(timeout_seconds), ranks_(size) {
    const Address address(id);
    if (bind(listener_.get(), address.get(), address.length()) != 0) {
      if (errno != EADDRINUSE) fail_with_errno("bind the bootstrap socket");
      fail(ErrorCode::invalid_usage, "two callers with one unique id both claim to be rank 0");
    }
    if (listen(listener_.get(), kMaxRanks) != 0) fail_with_errno("listen for the other ranks");
  }

  std::vector<Connection> admit_all() && {
    try {
      while (!missing_ranks().empty()) {
        if (deadline_.passed()) {
          fail(ErrorCode::remote, "{} did not join within {} s (RISER_TIMEOUT)",
               join(missing_ranks(), ", "), deadline_.seconds());
        }
        serve();
      }
    } catch (const Error& error) {
      announce(static_cast<char>(error.code()) + std::string(error.what()));
      throw;
    }
    listener_ = {};
    announce("");
    return std::move(ranks_);
  }

 private:
  [[nodiscard]] std::vector<std::string> missing_ranks() const {
    std::vector<std::string> missing;
    for (std::size_t rank = 1; rank < ranks_.size(); ++rank) {
      if (!ranks_[rank]) missing.push_back(formatted("rank {}", rank));
    }
    return missing;
  }

  void announce(const std::string& outcome) const {
    for (const Connection& connection : ranks_) {
      try {
        if (connection) connection.send(proof_of_root(id_) + outcome);
      } catch (const Error&) {
        continue;  // That rank is gone, which the next exchange reports. The rest must still hear.
      }
    }
  }

  void serve() {
    std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}};
    for (const Descriptor& caller : silent_) watched.push_back({caller.get(), POLLIN, 0});
    poll(watched.data(), watched.size(), kPollMilliseconds);

    for (std::size_t i = 0; i < silent_.size(); ++i) {
      if (watched[i + 1].revents != 0) greet(std::exchange(silent_[i], {}));
    }
    std::erase_if(silent_, [](const Descriptor& caller) { return !caller; });
    if (watched[0].revents != 0) accept_caller();
  }

  void accept_caller() {
    const int result = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    if (result < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) return;
    Descriptor caller(result, "accept a rank's connection");
    if (!is_own_user(caller)) return;
    if (silent_.size() == kMaxRanks) silent_.erase(silent_.begin());
    silent_.push_back(std::move(caller));
  }

  /// A rank's greeting is one small write, so it arrives whole. Anything else is dropped.
  void greet(Descriptor caller) {
    Greeting greeting{};
    if (recv(caller.get(), &greeting, sizeof greeting, MSG_DONTWAIT) != sizeof greeting ||
        greeting.secret != id_.join_secret) {
      return;
    }
    Connection connection(std::move(caller), greeting.rank, deadline_.seconds());
    const std::string objection = objection_to(greeting);
    if (objection.empty()) {
      ranks_[greeting.rank] = std::move(connection);
      return;
    }
    ranks_.push_back(std::move(connection));  // So that it hears the objection too.
    throw Error(ErrorCode::invalid_usage, objection);
  }

  [[nodiscard]] std::string objection_to(const Greeting& greeting) const {
    if (greeting.protocol != kProtocol) {
      return formatted("rank {} and rank 0 use different versions of Riser", greeting.rank);
    }
    if (std::cmp_not_equal(greeting.size, ranks_.size())) {
      return formatted("rank {} expects {} ranks, but rank 0 expects {}", greeting.rank,
                       greeting.size, ranks_.size());
    }
    if (greeting.rank < 1 || greeting.rank >= greeting.size || ranks_[greeting.rank]) {
      return formatted("two callers with one unique id both claim to be rank {}", greeting.rank);
    }
    return {};
  }

  JobId id_;
  Deadline deadline_;
  Descriptor listener_ = open_socket();
  std::vector<Descriptor> silent_;  ///< Connected, but yet to greet.
  std::vector<Connection> ranks_;
};

Descriptor connect_to_root(const JobId& id, const Deadline& deadline) {
  const Address address(id);
  Descriptor socket = open_socket();
  std::chrono::microseconds pause(100);
  while (connect(socket.get(), address.get(), address.length()) != 0) {
    if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR) {
      fail_with_errno("connect to rank 0");
    }
    if (deadline.passed()) {
      fail(ErrorCode::remote, "rank 0 did not join within {} s (RISER_TIMEOUT)",
           deadline.seconds());
    }
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 2, std::chrono::microseconds(10'000));
  }
  if (!is_own_user(socket)) {
    fail(ErrorCode::invalid_usage, "rank 0 runs as another user, but all ranks must run as one");
  }
  return socket;
}

}  // namespace

std::vector<Connection> admit_ranks(const JobId& id, int size, double timeout_seconds) {
  return Lobby(id, size, timeout_seconds).admit_all();
}

Connection reach_root(const JobId& id, int rank, int size, double timeout_seconds) {
  // Rank 0 knows who is missing, so its deadline must be the one that ends first.
  Connection root(connect_to_root(id, Deadline(timeout_seconds)), 0, 2 * timeout_seconds);
  const Greeting greeting{id.join_secret, kProtocol, rank, size};
  root.send_raw(std::as_bytes(std::span(&greeting, 1)));

  const std::string answer = root.receive();
  const std::string proof = proof_of_root(id);
  if (!answer.starts_with(proof)) {
    fail(ErrorCode::remote, "the process that answered as rank 0 does not hold the unique id");
  }
  if (answer.size() > proof.size()) {
    throw Error(static_cast<ErrorCode>(answer[proof.size()]), answer.substr(proof.size() + 1));
  }
  return root;
}

}  // namespace riser
