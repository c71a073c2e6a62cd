#include "bootstrap/root.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/vocabulary.hpp"
#include "socket/unix.hpp"

namespace riser {
namespace {

constexpr std::size_t kFailuresKept = 256;

struct OwnRoots {
  std::mutex mutex;
  std::map<std::uint64_t, BootstrapRoot> by_control_plane;
};

Error in_maker(const Error& error) {
  return {error.code(), formatted("in the process that made the unique id: {}", error.what())};
}

}  // namespace

JobId BootstrapRoot::adopt(JobId id) {
  const std::shared_ptr<ControlPlane> plane = ControlPlane::get();
  auto& own = process_wide<OwnRoots>();
  const std::scoped_lock lock(own.mutex);
  BootstrapRoot& root = own.by_control_plane[plane->name()];
  id.root = plane->name();
  id.creator = getpid();
  root.expect(id);
  if (id.addresses.empty()) return id;
  try {
    const std::shared_ptr<Listening> port = Listening::at_own_port();
    root.open_at(id, port);
    id.port = port->port();
  } catch (const Error& error) {
    log(LogLevel::info, "only ranks on this node can use the unique id: {}", error.what());
  }
  return id;
}

BootstrapRoot::BootstrapRoot() {
  task_.emplace(plane_->loop(), [this](std::vector<pollfd>&) {
    return serve() ? plane_->loop().next_multiple(timeouts::kTick) : EventLoop::kNever;
  });
}

BootstrapRoot::~BootstrapRoot() {
  task_.reset();
  name_.reset();
  try {
    serve();  // Passes on why rank 0, whose call this is, has failed.
    plane_->flush();
  } catch (const std::exception&) {
    return;  // The ranks then find that it has hung up.
  }
}

void BootstrapRoot::host(const JobId& id) {
  expect(id);
  PrivateDescriptor listener = listen_unix(id.root);
  if (!listener)
    fail(ErrorCode::invalid_usage, "two callers with one unique id both claim to be rank 0");
  name_.emplace(std::move(listener));
}

void BootstrapRoot::expect(const JobId& id) {
  const std::scoped_lock lock(mutex_);
  if (!spare_) spare_ = PrivateDescriptor({eventfd(0, EFD_CLOEXEC), "reserve a descriptor"});
  jobs_.try_emplace(id.name, id, task_->waker());
}

void BootstrapRoot::open_at(const JobId& id, std::shared_ptr<Listening> port) {
  const std::scoped_lock lock(mutex_);
  if (const auto job = jobs_.find(id.name); job != jobs_.end())
    job->second.service.open_at(std::move(port));
}

void BootstrapRoot::refuse(const JobId& id, const Error& cause) {
  const std::scoped_lock lock(mutex_);
  if (const auto job = jobs_.find(id.name); job != jobs_.end()) job->second.state.refuse(cause);
}

bool BootstrapRoot::serve() {
  const std::scoped_lock lock(mutex_);
  std::optional<Error> obstacle;
  bool is_under_way = false;
  for (auto entry = jobs_.begin(); entry != jobs_.end();) {
    Job& job = entry->second;
    try {
      if (job.state.review()) {
        entry = jobs_.erase(entry);
        continue;
      }
      const std::optional<Shortage> shortage = job.service.take_shortage();
      if (shortage && shortage->has_lost_client) throw Error(shortage->cause);
      if (shortage) obstacle = shortage->cause;
      hear_clients(job);
    } catch (const std::exception&) {
      job.state.refuse(in_maker(current_error()));
    }
    if (job.state.has_failed() && !std::exchange(job.has_failed, true))
      failed_.push_back(entry->first);
    is_under_way = is_under_way || job.state.is_under_way() || !job.clients.empty();
    ++entry;
  }
  for (; failed_.size() > kFailuresKept; failed_.pop_front()) jobs_.erase(failed_.front());
  if (obstacle) make_room(in_maker(*obstacle));
  return is_under_way;
}

void BootstrapRoot::hear_clients(Job& job) {
  while (Connection client = job.service.accept()) job.clients.push_back(std::move(client));
  for (Connection& client : std::exchange(job.clients, {})) {
    const bool has_ended = client.has_ended();
    if (const std::optional<Message> message = client.take()) {
      if (const auto hello = Hello::read(message->bytes))
        job.state.handle_hello(std::move(client), *hello);
    } else if (!has_ended) {
      job.clients.push_back(std::move(client));
    }
  }
  while (job.clients.size() > kMaxRanks) job.clients.pop_front();
}

/// For a client that waits in the backlog. Ending the jobs under way frees what it takes to tell
/// it.
void BootstrapRoot::make_room(const Error& cause) {
  bool has_room = static_cast<bool>(std::exchange(spare_, {}));
  for (auto& [name, job] : jobs_) {
    if (!job.state.is_under_way()) continue;
    job.state.refuse(cause);
    has_room = true;
  }
  if (has_room) return;
  // Clients on other nodes are then refused.
  for (auto& [name, job] : jobs_) job.service.open_at(nullptr);
}

}  // namespace riser
