#include "comm/dispatcher.hpp"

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

Dispatcher::Dispatcher(Bootstrap& bootstrap, const Census& census, const Settings& settings)
    : rank_(bootstrap.rank()), ranks_(bootstrap.size()) {
  const bool card = census.on_cards();
  hip::OwnedStream stream;
  bootstrap.all_succeed([&] {
    if (!card) return;
    kernels_ = std::make_unique<KernelModule>();
    stream = hip::create_stream();
  });

  Topology topology = census.survey(bootstrap);
  const Ring ring(ring_order(topology));
  repertoire_ = std::make_unique<Repertoire>(ring, rank_, settings.algorithm,
                                             card ? kCardBytesPerHop : kHostBytesPerHop);
  const std::vector<QueueId> queues = gather_queues(bootstrap, *repertoire_);
  fabric_ = std::make_unique<Fabric>(
      bootstrap, std::move(topology),
      Fabric::Request{census, specs_of(queues, ranks_), card ? kCardGeometry : kHostGeometry,
                      settings, kernels_.get(), stream.get()});

  bootstrap.all_succeed([&] {
    program_ = std::make_unique<Program>(ranks_, repertoire_->plans(), queues, fabric_->ends(),
                                         card ? kCardChunks : kHostChunks);
    if (card) {
      device_ = std::make_unique<DeviceExecutor>(*program_, *kernels_, rank_,
                                                 settings.timeout_seconds, stream.get());
    } else {
      host_ = std::make_unique<HostExecutor>(
          *program_, fabric_->windows(),
          HostExecutor::Options{rank_, settings.timeout_seconds, census.crowded()});
    }
  });
  if (logs(LogLevel::info)) log_route(ring);
}

void Dispatcher::log_route(const Ring& ring) const {
  if (rank_ == 0) {
    std::vector<std::string> order(ranks_);
    for (int position = 0; position < ranks_; ++position)
      order[position] = std::to_string(ring.at(position));
    log(LogLevel::info, "{} ranks on {}; ring {}", ranks_,
        device_ ? "cards" : formatted("the host ({})", simd_targets().front().name),
        join(order, " "));
  }
  for (int peer = 0; device_ && peer < ranks_; ++peer) {
    if (peer == rank_) continue;
    const Link link = fabric_->link(rank_, peer);
    log(LogLevel::info, "rank {} to rank {} by {}: {}", rank_, peer, name_of(link.transport),
        link.reason);
  }
}

std::optional<Job> Dispatcher::prepare(const Call& call) const {
  validate_call(call, rank_, ranks_, device_ != nullptr);
  if (call.count == 0) return std::nullopt;
  const auto choice = repertoire_->choose(call.collective, call.block_bytes(), call.root);
  return program_->prepare(call, choice.algorithm, choice.plan);
}

Dispatcher::Route Dispatcher::route_of(const Call& call) const {
  const auto choice = repertoire_->choose(call.collective, call.block_bytes(), call.root);
  return {choice.algorithm, program_->transports_of(choice.plan)};
}

}  // namespace riser
