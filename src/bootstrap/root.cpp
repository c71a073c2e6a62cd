#include "bootstrap/root.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/threads.hpp"
#include "base/vocabulary.hpp"

namespace riser {
namespace {

constexpr std::size_t kFailuresKept = 256;

constexpr double kSilenceSeconds = 60;

struct OwnRoot {
  std::mutex mutex;
  std::uint64_t name = random_number();
  std::optional<BootstrapRoot> root;
};

}  // namespace

JobId BootstrapRoot::adopt(JobId id) {
  auto& own = process_wide<OwnRoot>();
  const std::scoped_lock lock(own.mutex);
  id.root = id.name[0] = own.name;
  id.creator = getpid();
  if (own.root) {
    own.root->expect(id);
  } else {
    own.root.emplace(id);
  }
  try {
    if (!id.addresses.empty()) id.port = own.root->listen(0, id.addresses);
  } catch (const Error& error) {
    log(LogLevel::info, "only ranks on this node can use the unique id: {}", error.what());
  }
  return id;
}

BootstrapRoot::BootstrapRoot(const JobId& id)
    : socket_name_(root_socket(id)), unix_listener_(socket_name_) {
  expect(id);
  thread_ = start_thread("riser-bootstrap", [this] {
    // The last round passes on why rank 0, in whose call it may run, has failed.
    for (bool last = false; !last;) {
      last = ending_;
      try {
        serve();
      } catch (const std::exception&) {
        make_room();
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
  });
}

BootstrapRoot::~BootstrapRoot() {
  ending_ = true;
  unix_listener_.shut();
  thread_.join();
}

void BootstrapRoot::expect(const JobId& id) {
  const std::scoped_lock lock(mutex_);
  if (!spare_) spare_ = PrivateDescriptor({eventfd(0, EFD_CLOEXEC), "reserve a descriptor"});
  jobs_.try_emplace(id.name, id);
}

std::uint16_t BootstrapRoot::listen(std::uint16_t port, std::span<const tcp::Address> addresses) {
  std::unique_lock lock(mutex_);
  if (!listener_ && port != 0) listener_.emplace(addresses, port);
  if (!listener_) listener_.emplace();
  listener_->extend(addresses);  // The settings may have changed since an earlier id.
  port = listener_->port();
  lock.unlock();
  is_listening(socket_name_);  // Wakes the thread, which has one more socket to watch.
  return port;
}

void BootstrapRoot::serve() {
  std::unique_lock lock(mutex_);
  std::vector<pollfd> watched;
  for (const JobId::Token& name : active_) jobs_.at(name).watch(watched);
  for (const PendingConnection& pending : pending_) watched.push_back(pending.socket.watched());
  const bool indefinitely = watched.empty() && (!listener_ || listener_->pending_count() == 0);
  if (listener_) listener_->watch(watched);
  lock.unlock();
  std::vector<UnixListener::Accepted> arrivals = unix_listener_.await(indefinitely, watched);
  lock.lock();

  review();
  for (UnixListener::Accepted& accepted : arrivals) {
    if (RootState* job = activate(accepted.hello.job)) job->handle_hello(std::move(accepted));
  }
  if (listener_) serve_network();
}

RootState* BootstrapRoot::activate(const JobId::Token& name) {
  const auto job = jobs_.find(name);
  if (job == jobs_.end()) return nullptr;
  if (!job->second.has_failed()) active_.insert(name);
  return &job->second;
}

void BootstrapRoot::serve_network() {
  const auto secret_of = [&](const tcp::ServiceId& service) -> std::optional<tcp::Secret> {
    const auto job = jobs_.find(service.job);
    if (job == jobs_.end() || service != root_service_id(job->second.id())) return std::nullopt;
    return job->second.id().join_secret;
  };
  for (tcp::Listener::Accepted& accepted : listener_->poll(secret_of)) {
    if (pending_.size() == kMaxRanks) pending_.erase(pending_.begin());
    pending_.push_back({accepted.service.job, MessageSocket(std::move(accepted.socket)),
                        Deadline(kSilenceSeconds)});
  }
  for (PendingConnection& pending : std::exchange(pending_, {})) {
    pending.socket.receive();
    if (const std::optional<std::string> message = pending.socket.take()) {
      const std::optional<Hello> hello = Hello::parse(*message);
      if (RootState* job = hello ? activate(pending.job) : nullptr)
        job->handle_remote_hello(std::move(pending.socket), *hello);
    } else if (pending.socket.is_open() && !pending.deadline.passed()) {
      pending_.push_back(std::move(pending));
    }
  }
}

void BootstrapRoot::review() {
  bool any_complete = false;
  for (const JobId::Token& name : std::vector(active_.begin(), active_.end())) {
    RootState& job = jobs_.at(name);
    const bool complete = job.review();
    if (job.has_failed()) failed_.push_back(name);
    if (!job.is_under_way() || complete) active_.erase(name);
    if (complete) jobs_.erase(name);
    any_complete = any_complete || complete;
  }
  for (; failed_.size() > kFailuresKept; failed_.pop_front()) jobs_.erase(failed_.front());
  const auto is_public = [](const auto& job) { return !job.second.id().addresses.empty(); };
  if (any_complete && std::ranges::none_of(jobs_, is_public)) {
    listener_.reset();
    pending_.clear();
  }
}

/// For the exception in flight. Ending the jobs under way frees what it takes to tell their ranks.
void BootstrapRoot::make_room() noexcept try {
  const std::scoped_lock lock(mutex_);
  bool has_room = static_cast<bool>(std::exchange(spare_, {}));
  const Error error = current_error();
  const Error cause(error.code(),
                    formatted("in the process that made the unique id: {}", error.what()));
  for (const JobId::Token& name : active_) {
    if (!jobs_.at(name).is_under_way()) continue;
    jobs_.at(name).refuse(cause);
    has_room = true;
  }
  if (has_room) return;
  if (listener_) return listener_.reset();  // Clients on other nodes are then refused.
  // Another thread has taken the spare one, perhaps to connect to this root.
  unix_listener_.answer_without_descriptors([&](UnixListener::Accepted accepted) {
    RootState* job = activate(accepted.hello.job);
    if (job == nullptr || !accepted.hello.matches(job->id())) return;
    job->refuse(cause);
    job->handle_hello(std::move(accepted));
  });
} catch (const std::exception&) {
  return;  // The next round tries again.
}

}  // namespace riser
