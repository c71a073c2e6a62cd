#include "transports/net/verbs/adapter.hpp"

#include <sys/resource.h>

#include <cerrno>
#include <optional>

#include "base/error.hpp"
#include "transports/net/verbs/survey.hpp"
#include "transports/net/verbs/verbs_wire.hpp"

namespace riser::verbs {
namespace {

std::optional<std::uint64_t> memlock_limit_bytes() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
    return std::nullopt;
  return limit.rlim_cur;
}

Options read_options() try { return Options::from_environment(); } catch (const Error& error) {
  fail(ErrorCode::system, "{}", error.what());  // It deserves a warning.
}

}  // namespace

Adapter::Adapter(Context context, Port port, Options options)
    : context_(std::move(context)),
      port_(std::move(port)),
      options_(std::move(options)),
      scratch_page_(Mapping::anonymous(4096)) {
  domain_.reset(ibv().alloc_pd(context_.get()));
  if (!domain_) fail_to_lock("make a protection domain");
  scratch_ = lock({scratch_page_.data(), scratch_page_.size()}, true);
}

Registration Adapter::lock(std::span<std::byte> memory, bool peers_write) const {
  // Without local write access, a private page that is still unwritten could be swapped for a copy.
  const int access = IBV_ACCESS_LOCAL_WRITE | (peers_write ? IBV_ACCESS_REMOTE_WRITE : 0);
  Registration registration(ibv().reg_mr(domain(), memory.data(), memory.size(), access));
  if (!registration) fail_to_lock(formatted("lock {} KiB", (memory.size() + 1023) / 1024));
  return registration;
}

void Adapter::fail_to_lock(std::string_view action) const {
  const int cause = errno;
  const auto limit = memlock_limit_bytes();
  if (limit && (cause == ENOMEM || cause == EPERM)) {
    fail(ErrorCode::system,
         "cannot {} for {}, as memlock is limited to {} KiB. Lift that with \"ulimit -l "
         "unlimited\", "
         "\"* - memlock unlimited\" in /etc/security/limits.conf, systemd's LimitMEMLOCK=infinity "
         "or Docker's --ulimit memlock=-1",
         action, port_.device, *limit / 1024);
  }
  errno = cause;
  fail_with_errno(formatted("{} for {}", action, port_.device));
}

std::shared_ptr<Adapter> open_adapter(std::string_view nearest_adapter, std::size_t bytes_to_lock) {
  Options options = read_options();
  if (options.disabled) fail(ErrorCode::invalid_usage, "NCCL_IB_DISABLE is set");
  Survey survey = survey_ports(options.filter);
  Port port = choose_port(survey.ports, options, nearest_adapter, survey.obstacles);
  Context context = std::move(survey.devices.at(port.device));
  auto adapter = std::make_shared<Adapter>(std::move(context), std::move(port), std::move(options));
  // Only a trial tells what is locked already, and whether a capability lifts the limit.
  if (bytes_to_lock > 0 && memlock_limit_bytes()) {
    const Mapping pages = Mapping::anonymous(bytes_to_lock);
    const Registration trial = adapter->lock({pages.data(), pages.size()}, false);
  }
  return adapter;
}

}  // namespace riser::verbs
