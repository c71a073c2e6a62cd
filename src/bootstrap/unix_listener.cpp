#include "bootstrap/unix_listener.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <thread>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "base/threads.hpp"
#include "base/vocabulary.hpp"

namespace riser {
namespace {

using namespace std::chrono_literals;

constexpr double kSilenceSeconds = 60;

class Address {
 public:
  explicit Address(const std::string& name) {
    address_.sun_family = AF_UNIX;
    // The leading zero makes it abstract.
    const std::size_t copied = name.copy(address_.sun_path + 1, sizeof address_.sun_path - 1);
    length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + copied);
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  [[nodiscard]] socklen_t length() const { return length_; }

 private:
  sockaddr_un address_{};
  socklen_t length_;
};

Descriptor open_socket() {
  reserve_standard_descriptors();
  return {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "open a socket"};
}

bool is_own_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

std::string root_socket(const JobId& id) { return formatted("riser-bootstrap-{:016x}", id.root); }

std::string leader_socket(const JobId& id) {
  return formatted("riser-root-{}-{:016x}", spell(id.name), id.root);
}

Descriptor connect_unix(const std::string& name, const AbortCheck& abort_check) {
  const Address address(name);
  Descriptor socket = open_socket();
  while (connect(socket.get(), address.get(), address.length()) != 0) {
    if (errno == ECONNREFUSED) return {};
    if (errno != EAGAIN && errno != EINTR) fail_with_errno("connect to the other ranks");
    abort_check();
    std::this_thread::sleep_for(10ms);
  }
  if (!is_own_user(socket)) {
    fail(ErrorCode::invalid_usage,
         "the unique id belongs to another user, but all ranks must run as one");
  }
  return socket;
}

bool is_listening(const std::string& name) {
  return static_cast<bool>(connect_unix(name, [] {}));
}

Descriptor connect_unix_with_retry(const std::string& name, const AbortCheck& abort_check) {
  for (std::chrono::microseconds pause = 100us;; pause = std::min(2 * pause, 20'000us)) {
    if (Descriptor socket = connect_unix(name, abort_check)) return socket;
    abort_check();
    std::this_thread::sleep_for(pause);
  }
}

UnixListener::UnixListener(const std::string& name) : listener_(open_socket()) {
  const Address address(name);
  if (bind(listener_.get(), address.get(), address.length()) != 0) {
    if (errno != EADDRINUSE) fail_with_errno("bind the bootstrap socket");
    fail(ErrorCode::invalid_usage, "two callers with one unique id both claim to be rank 0");
  }
  if (listen(listener_.get(), kMaxRanks) != 0) fail_with_errno("listen for the other ranks");
}

std::vector<UnixListener::Accepted> UnixListener::await(bool indefinitely,
                                                        std::span<const pollfd> also_watched) {
  std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}};
  for (const PendingConnection& pending : pending_)
    watched.push_back({pending.socket.get(), POLLIN, 0});
  watched.insert(watched.end(), also_watched.begin(), also_watched.end());
  const int limit = indefinitely && pending_.empty() ? -1 : kPollMilliseconds;
  if (poll(watched.data(), watched.size(), limit) < 0 && errno != EINTR)
    fail_with_errno("wait for the other ranks");

  std::vector<Accepted> arrivals;
  for (std::size_t i = 0; i < pending_.size(); ++i) {
    if (watched[i + 1].revents == 0 && !pending_[i].deadline.passed()) continue;
    PrivateDescriptor socket = std::move(pending_[i].socket);
    if (const auto hello = Hello::read(*socket)) arrivals.push_back({std::move(socket), *hello});
  }
  std::erase_if(pending_, [](const PendingConnection& pending) { return !pending.socket; });
  // Accepting may fail, which must not lose those that have sent a hello.
  if (arrivals.empty() && watched[0].revents == POLLIN) accept_connection();
  return arrivals;
}

void UnixListener::answer_without_descriptors(const std::function<void(Accepted)>& answer) {
  const auto take_one = [&] {
    constexpr int kHelloMilliseconds = 1000;
    reserve_standard_descriptors();
    PrivateDescriptor accepted(
        {accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept a rank's connection"});
    pollfd readable{accepted.get(), POLLIN, 0};
    if (!is_own_user(*accepted) || poll(&readable, 1, kHelloMilliseconds) != 1) return;
    if (const auto hello = Hello::read(*accepted)) answer({std::move(accepted), *hello});
  };
  with_spare_descriptors(take_one, listener_.get());
}

void UnixListener::shut() { shutdown(listener_.get(), SHUT_RDWR); }

void UnixListener::accept_connection() {
  reserve_standard_descriptors();
  const int result = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
  if (result < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) return;
  PrivateDescriptor accepted({result, "accept a rank's connection"});
  if (!is_own_user(*accepted)) return;
  if (pending_.size() == kMaxRanks) pending_.erase(pending_.begin());
  pending_.push_back({std::move(accepted), Deadline(kSilenceSeconds)});
}

}  // namespace riser
