#include "bootstrap/registrar.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/threads.hpp"

namespace riser {
namespace {

constexpr std::size_t kFailuresKept = 256;

struct OwnRegistrar {
  std::mutex mutex;
  JobId::Token name = random_token();
  std::optional<Registrar> registrar;
};

}  // namespace

JobId Registrar::adopt(JobId id) {
  auto& own = process_wide<OwnRegistrar>();
  const std::scoped_lock lock(own.mutex);
  id.registrar = own.name;
  id.creator = getpid();
  if (own.registrar) {
    own.registrar->expect(id);
  } else {
    own.registrar.emplace(id);
  }
  return id;
}

Registrar::Registrar(const JobId& id) : doorway_(registrar_socket(id)) {
  expect(id);
  thread_ = start_thread("riser-registrar", [this] {
    while (!ending_) {
      try {
        serve();
      } catch (const std::exception&) {
        make_room();
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
  });
}

Registrar::~Registrar() {
  ending_ = true;
  doorway_.shut();
  thread_.join();
}

void Registrar::expect(const JobId& id) {
  const std::scoped_lock lock(mutex_);
  if (!spare_) spare_ = PrivateDescriptor({eventfd(0, EFD_CLOEXEC), "reserve a descriptor"});
  jobs_.try_emplace(id.name, id);
}

void Registrar::serve() {
  std::unique_lock lock(mutex_);
  std::vector<int> admitted;
  for (const JobId::Token& name : active_)
    std::ranges::copy(jobs_.at(name).sockets(), std::back_inserter(admitted));
  lock.unlock();
  std::vector<Doorway::Caller> callers = doorway_.await(admitted.empty(), admitted);
  lock.lock();

  review();
  for (Doorway::Caller& caller : callers) {
    const auto job = jobs_.find(caller.greeting.job);
    if (job == jobs_.end()) continue;
    if (!job->second.has_failed()) active_.insert(job->first);
    job->second.greet(std::move(caller));
  }
}

void Registrar::review() {
  for (const JobId::Token& name : std::vector(active_.begin(), active_.end())) {
    Enrolment& job = jobs_.at(name);
    const bool complete = job.review();
    if (job.has_failed()) failed_.push_back(name);
    if (!job.is_under_way() || complete) active_.erase(name);
    if (complete) jobs_.erase(name);
  }
  for (; failed_.size() > kFailuresKept; failed_.pop_front()) jobs_.erase(failed_.front());
}

/// For the exception in flight. Ending the jobs under way frees what it takes to tell their ranks.
void Registrar::make_room() noexcept try {
  const std::scoped_lock lock(mutex_);
  spare_ = {};
  const Error error = current_error();
  const Error cause(error.code(),
                    formatted("in the process that made the unique id: {}", error.what()));
  for (const JobId::Token& name : active_) {
    if (jobs_.at(name).is_under_way()) jobs_.at(name).refuse(cause);
  }
} catch (const std::bad_alloc&) {
  return;  // The next round tries again.
}

}  // namespace riser
