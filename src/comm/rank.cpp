#include "comm/rank.hpp"

#include <atomic>

#include "base/error.hpp"
#include "base/log.hpp"
#include "comm/validation.hpp"

namespace riser {
namespace {

/// What a link moves in one hop's latency. For cards it is modelled, as 5 us at 20 GB/s.
constexpr double kCardBytesPerHop = 100e3;
constexpr double kHostBytesPerHop = 4e3;

/// Every queue of every rank's plans, in one order.
std::vector<QueueId> gather_queues(Bootstrap& bootstrap, const Repertoire& repertoire) {
  std::set<QueueId> written;
  for (const Plan& plan : repertoire.plans()) {
    for (const Step& step : plan.steps) {
      for (const Operand& target : step.targets) {
        if (target) written.insert(*target);
      }
    }
  }
  const auto lists = gather_lists(bootstrap, [&] {
    std::vector<std::string> fields;
    for (const QueueId& queue : written) {
      fields.push_back(std::to_string(queue.reader));
      fields.push_back(std::to_string(static_cast<int>(queue.traffic)));
    }
    return fields;
  });
  std::vector<QueueId> queues;
  for (int writer = 0; writer < bootstrap.size(); ++writer) {
    const auto& fields = lists[writer];
    for (std::size_t i = 0; i + 1 < fields.size(); i += 2) {
      queues.push_back(
          {writer, std::stoi(fields[i]), static_cast<Traffic>(std::stoi(fields[i + 1]))});
    }
  }
  return queues;
}

std::vector<ccnuma::QueueSpec> specs_of(std::span<const QueueId> queues, int ranks) {
  std::vector<ccnuma::QueueSpec> specs;
  for (const QueueId& queue : queues) specs.push_back({queue.writer, readers_of(queue, ranks)});
  return specs;
}

}  // namespace

static_assert(kHostGeometry.slots >= kMinQueueSlots && kCardGeometry.slots >= kMinQueueSlots);

Rank::Rank(const JobId& id, int rank, int size, std::optional<int> card, const Settings& settings)
    : scope_(validated_card(card)), card_(card), timeout_seconds_(settings.timeout_seconds) {
  validate_membership(rank, size);
  bootstrap_ = join_locally(id, rank, size, settings.timeout_seconds);
  connect(card, settings);
  scope_.leave();
}

void Rank::connect(std::optional<int> card, const Settings& settings) {
  census_ = std::make_unique<Census>(*bootstrap_, card, settings);
  hip::OwnedStream stream;
  bootstrap_->all_succeed([&] {
    if (!card) return;
    kernels_ = std::make_unique<KernelModule>();
    stream = hip::create_stream();
  });

  Topology topology = census_->survey(*bootstrap_);
  const Ring ring(ring_order(topology));
  repertoire_ = std::make_unique<Repertoire>(ring, rank(), settings.algorithm,
                                             card ? kCardBytesPerHop : kHostBytesPerHop);
  const std::vector<QueueId> queues = gather_queues(*bootstrap_, *repertoire_);
  fabric_ = std::make_unique<Fabric>(
      *bootstrap_, std::move(topology),
      Fabric::Request{*census_, specs_of(queues, size()), card ? kCardGeometry : kHostGeometry,
                      settings, kernels_.get(), stream.get()});

  bootstrap_->all_succeed([&] {
    program_ = std::make_unique<Program>(size(), repertoire_->plans(), queues, fabric_->ends(),
                                         card ? kCardChunks : kHostChunks);
    if (card) {
      device_ = std::make_unique<DeviceExecutor>(*program_, *kernels_, rank(),
                                                 settings.timeout_seconds, stream.get());
    } else {
      host_ = std::make_unique<HostExecutor>(
          *program_, fabric_->windows(),
          HostExecutor::Options{rank(), settings.timeout_seconds, census_->crowded()});
    }
  });
  if (logs(LogLevel::info)) log_route(ring);
}

void Rank::log_route(const Ring& ring) const {
  if (rank() == 0) {
    std::vector<std::string> order(size());
    for (int position = 0; position < size(); ++position)
      order[position] = std::to_string(ring.at(position));
    log(LogLevel::info, "{} ranks on {}; ring {}", size(),
        device_ ? "cards" : formatted("the host ({})", simd_targets().front().name),
        join(order, " "));
  }
  for (int peer = 0; device_ && peer < size(); ++peer) {
    if (peer == rank()) continue;
    const Link link = fabric_->link(rank(), peer);
    log(LogLevel::info, "rank {} to rank {} by {}: {}", rank(), peer, name_of(link.transport),
        link.reason);
  }
}

std::optional<Job> Rank::prepare(const Call& call) const {
  validate_call(call, rank(), size(), device_ != nullptr);
  if (const auto error = failure()) throw Error(*error);
  if (call.count == 0) return std::nullopt;
  const auto choice = repertoire_->choose(call.collective, call.block_bytes(), call.root);
  return program_->prepare(call, choice.algorithm, choice.plan);
}

Rank::Route Rank::route_of(const Call& call) const {
  const auto choice = repertoire_->choose(call.collective, call.block_bytes(), call.root);
  return {choice.algorithm, program_->transports_of(choice.plan)};
}

std::optional<Error> Rank::failure() const { return host_ ? host_->failure() : device_->failure(); }

void Rank::stop_on_abort(const std::shared_ptr<std::uint64_t>& word) {
  const std::scoped_lock lock(stop_words_mutex_);
  std::erase_if(stop_words_, [](const auto& known) { return known.expired(); });
  stop_words_.push_back(word);
}

void Rank::abort() {
  const std::scoped_lock lock(stop_words_mutex_);
  for (const auto& known : stop_words_) {
    std::uint64_t running = 0;
    if (const auto word = known.lock())
      std::atomic_ref(*word).compare_exchange_strong(running, kStopped);
  }
  if (host_) return host_->abort();
  if (const auto call = device_->unfinished_call()) {
    log(LogLevel::info, "rank {} is aborted in {}", rank(), describe(*call));
  }
  device_->abort();
}

std::optional<int> default_card(const Settings& settings) {
  if (settings.host_forced || hip::card_count() == 0) return std::nullopt;
  return hip::current_card();
}

}  // namespace riser
