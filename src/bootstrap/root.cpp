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

struct OwnBootstrapRoot {
  std::mutex mutex;
  std::uint64_t name = random_number();
  std::optional<BootstrapRoot> bootstrap_root;
};

}  // namespace

JobId BootstrapRoot::adopt(JobId id) {
  auto& own = process_wide<OwnBootstrapRoot>();
  const std::scoped_lock lock(own.mutex);
  id.bootstrap_root = id.name[0] = own.name;
  id.creator = getpid();
  if (own.bootstrap_root) {
    own.bootstrap_root->expect(id);
  } else {
    own.bootstrap_root.emplace(id);
  }
  try {
    if (!id.addresses.empty()) id.port = own.bootstrap_root->listen(0, id.addresses);
  } catch (const Error& error) {
    log(LogLevel::info, "only ranks on this node can use the unique id: {}", error.what());
  }
  return id;
}

BootstrapRoot::BootstrapRoot(const JobId& id)
    : socket_name_(bootstrap_root_socket(id)), unix_listener_(socket_name_) {
  expect(id);
  thread_ = start_thread("riser-bootstrap root", [this] {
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
  for (const Newcomer& newcomer : newcomers_) watched.push_back(newcomer.socket.watched());
  const bool patient = watched.empty() && (!listener_ || listener_->visitors() == 0);
  if (listener_) listener_->watch(watched);
  lock.unlock();
  std::vector<UnixListener::Caller> callers = unix_listener_.await(patient, watched);
  lock.lock();

  review();
  for (UnixListener::Caller& caller : callers) {
    if (RootState* job = activate(caller.hello.job)) job->take_hello(std::move(caller));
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
  const auto directory = [&](const tcp::ServiceId& callee) -> std::optional<tcp::Secret> {
    const auto job = jobs_.find(callee.job);
    if (job == jobs_.end() || callee != bootstrap_root_service_id(job->second.id()))
      return std::nullopt;
    return job->second.id().join_secret;
  };
  for (tcp::Listener::Call& call : listener_->poll(directory)) {
    if (newcomers_.size() == kMaxRanks) newcomers_.erase(newcomers_.begin());
    newcomers_.push_back(
        {call.callee.job, MessageSocket(std::move(call.socket)), Deadline(kSilenceSeconds)});
  }
  for (Newcomer& newcomer : std::exchange(newcomers_, {})) {
    newcomer.socket.receive();
    if (const std::optional<std::string> message = newcomer.socket.take()) {
      const std::optional<Hello> hello = Hello::parse(*message);
      if (RootState* job = hello ? activate(newcomer.job) : nullptr)
        job->take_hello_remote(std::move(newcomer.socket), *hello);
    } else if (newcomer.socket.is_open() && !newcomer.deadline.passed()) {
      newcomers_.push_back(std::move(newcomer));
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
    newcomers_.clear();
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
  if (listener_) return listener_.reset();  // Callers on other nodes are then refused.
  // Another thread has taken the spare one, perhaps to call this bootstrap root.
  unix_listener_.answer_without_descriptors([&](UnixListener::Caller caller) {
    RootState* job = activate(caller.hello.job);
    if (job == nullptr || !caller.hello.opens(job->id())) return;
    job->refuse(cause);
    job->take_hello(std::move(caller));
  });
} catch (const std::exception&) {
  return;  // The next round tries again.
}

}  // namespace riser
