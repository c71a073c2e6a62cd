#include "cli/perf/sweep.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "cli/perf/rccl.hpp"
#include "cli/perf/report.hpp"
#include "cli/perf/trial.hpp"
#include "comm/routing.hpp"
#include "hip/card.hpp"

namespace riser::perf {
namespace {

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::optional<int> card_for(const RankIdentity& identity, const Settings& settings) {
  if (settings.host_forced) return std::nullopt;
  const std::vector<int> cards = usable_cards();
  if (cards.empty()) return std::nullopt;
  // A launcher may have hidden all cards but this rank's own.
  return cards[identity.local_rank % cards.size()];
}

Backend backend_of(std::optional<int> card) {
  if (!card) return Backend::host;
  return cards_are_virtual() ? Backend::virtual_cards : Backend::hip;
}

TrialOptions trial_options(const Options& options, Backend backend) {
  const bool slow = backend == Backend::virtual_cards;
  return {options.iterations.value_or(slow ? 1 : 20),
          options.warmup_iterations.value_or(slow ? 0 : 5), options.check, options.is_realistic};
}

class Sweep {
 public:
  /// `rccl`, unless it is null, makes the calls in place of `comm`.
  Sweep(const Options& options, std::shared_ptr<Comm> comm, std::optional<int> card,
        const Rccl* rccl)
      : options_(options), comm_(std::move(comm)), card_(card), rccl_(rccl) {}

  std::uint64_t run(std::FILE* output) {
    const std::string where = card_ ? formatted("card {} [{}] {}", *card_, hip::pci_address(*card_),
                                                hip::architecture(*card_))
                                    : "host memory";
    auto ranks =
        bootstrap().all_gather(formatted("Pid {} on {}, {}", getpid(), host_name(), where));
    std::optional<Report> report;
    if (comm_->rank() == 0)
      report.emplace(
          Report::Job{options_.collective, backend_, std::move(ranks), options_.check,
                      options_.json, rccl_ ? std::optional(rccl_->version()) : std::nullopt},
          output);

    std::uint64_t wrong = 0;
    for (const DataType type : options_.types) {
      for (const ReduceOp op : options_.ops) {
        for (const std::uint64_t size : options_.sizes) {
          const Row row = measure_size(size, type, op);
          wrong += row.wrong();
          if (report) report->add(row);
        }
      }
    }
    if (report) report->finish();
    bootstrap().all_gather("");  // Nobody exits with a failure before the report is out.
    return wrong;
  }

 private:
  [[nodiscard]] Bootstrap& bootstrap() const { return comm_->bootstrap(); }

  Row measure_size(std::uint64_t size, DataType type, ReduceOp op) {
    // As in nccl-tests, the size is that of the larger buffer.
    const std::size_t blocks = shape_.most_blocks(comm_->size());
    const std::uint64_t count =
        std::max<std::uint64_t>(size / blocks / element_bytes(type), size != 0);
    const Call call{options_.collective,
                    nullptr,
                    nullptr,
                    count,
                    type,
                    op,
                    shape_.has_root() ? options_.root : 0};
    const bool exchanges = is_exchange(call.collective);
    Row row{call, {}, exchanges ? trial_.measure_exchange(call) : trial_.measure(call, false), {}};
    if (!exchanges && (!rccl_ || Rccl::works_in_place(call.collective)))
      row.in_place = trial_.measure(call, true);
    const int next = (comm_->rank() + 1) % comm_->size();
    const Call send{Collective::send, nullptr, nullptr, count, type, op, next};
    if (!rccl_) row.route = route_of(exchanges ? send : call);
    return row;
  }

  [[nodiscard]] Route route_of(const Call& call) const {
    const riser::Route mine = comm_->route_of(call);
    Route route{mine.algorithm, mine.protocol, {}, mine.codec};
    std::string used;
    for (const TransportKind transport : mine.transports) used += static_cast<char>(transport);
    for (const char transport : join(bootstrap().all_gather(used), ""))
      route.transports.insert(static_cast<TransportKind>(transport));
    return route;
  }

  const Options& options_;
  Shape shape_ = timed_shape(options_.collective);
  std::shared_ptr<Comm> comm_;
  std::optional<int> card_;
  const Rccl* rccl_;
  Backend backend_ = backend_of(card_);
  Trial trial_{comm_, trial_options(options_, backend_),
               rccl_ ? std::cref(*rccl_) : Trial::Enqueue()};
};

}  // namespace

std::uint64_t run_sweep(const Options& options, const JobId& id, const RankIdentity& identity,
                        std::FILE* output) {
  // First, so that Riser binds to the HIP runtime that this library brings.
  const auto library = options.rccl ? std::optional(Rccl::load(*options.rccl)) : std::nullopt;
  Settings settings = Settings::from_environment();
  if (options.algorithm) settings.algorithm = options.algorithm;
  const std::optional<int> card = card_for(identity, settings);
  if (library && !card)
    fail(ErrorCode::invalid_usage, "--rccl needs cards, but the ranks are on the host");
  std::optional<hip::CardScope> scope;
  if (card) scope.emplace(*card);
  // Beside RCCL the rank stays on the host, so that RCCL is timed even where Riser's kernels fail.
  const auto comm = std::make_shared<Comm>(id, identity.rank, identity.ranks,
                                           library ? std::nullopt : card, settings);
  std::optional<Rccl> rccl;
  if (library) rccl.emplace(*library, comm->bootstrap());
  return Sweep(options, comm, card, rccl ? &*rccl : nullptr).run(output);
}

}  // namespace riser::perf
