#include "region/rank_region.hpp"

#include <algorithm>
#include <cstring>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "transports/host/sharing.hpp"
#include "transports/p2p/p2p_transport.hpp"
#include "transports/p2p/sharing.hpp"

namespace riser {
namespace {

constexpr std::size_t kStagingBytes = std::size_t{1} << 20;
constexpr std::size_t kBytesPerCopyGroup = std::size_t{128} << 10;

RegionLayout agree_on_layout(const Comm& self, const RegionOptions& options) {
  if (const auto& nodes = self.peer_table().nodes(); nodes.size() > 1) {
    fail(
        ErrorCode::invalid_usage,
        "a region needs all its ranks in one node, but the network lies between rank 0 and rank {}",
        nodes[1].front());
  }
  Bootstrap& bootstrap = self.bootstrap();
  std::optional<RegionLayout> layout;
  const auto descriptions = bootstrap.gather_results(
      [&] { return layout.emplace(options, bootstrap.size()).describe(); });
  for (int rank = 1; rank < bootstrap.size(); ++rank) {
    if (descriptions[rank] == descriptions[0]) continue;
    fail(ErrorCode::invalid_usage,
         "the ranks disagree on a region: rank 0 asks for {}, but rank {} for {}", descriptions[0],
         rank, descriptions[rank]);
  }
  return std::move(layout).value();
}

}  // namespace

RankRegion::RankRegion(std::shared_ptr<Comm> comm, const RegionOptions& options)
    : comm_(std::move(comm)),
      scope_(comm_->card()),
      layout_(agree_on_layout(*comm_, options)),
      watch_(*comm_) {
  hip::OwnedStream stream;
  comm_->bootstrap().all_succeed([&] {
    if (const auto error = comm_->failure()) throw Error(*error);
    if (comm_->card()) stream = hip::create_stream();
  });
  connect_homes(stream.get());
  comm_->bootstrap().all_succeed([&] { make_tables(options, stream.get()); });
  scope_.leave();
}

/// A home is in VRAM if every other card has a proved path to it, and else in host memory.
void RankRegion::connect_homes(hip::Stream stream) {
  Bootstrap& bootstrap = comm_->bootstrap();
  std::set<int> in_vram;
  std::set<int> on_host;
  std::size_t host_bytes = 0;
  for (int owner = 0; owner < comm_->size(); ++owner) {
    const bool reachable = comm_->transports().get<P2pTransport>().can_hold_regions(owner);
    (reachable ? in_vram : on_host).insert(owner);
    if (!reachable) host_bytes += layout_.home_bytes(owner);
  }
  bootstrap.all_succeed([&] { require_host_memory(host_bytes); });

  const std::size_t own_bytes =
      in_vram.contains(comm_->rank()) ? layout_.home_bytes(comm_->rank()) : 0;
  SharedVram shared =
      share_vram_windows(bootstrap, comm_->peer_table(), in_vram, own_bytes, stream);
  for (const int owner : in_vram) {
    // The owner's own failure is the cause of the others'.
    for (int turn = 0; turn < comm_->size(); ++turn) {
      const int rank = (owner + turn) % comm_->size();
      if (shared.failures[rank][owner].empty()) continue;
      // An owner that has just died took its memory along, and one more barrier names it.
      bootstrap.all_gather("");
      fail(ErrorCode::hip, "rank {}: {}", rank, shared.failures[rank][owner]);
    }
  }
  vram_homes_ = std::move(shared.windows);
  host_homes_ = share_host_windows(
      bootstrap, on_host,
      [&](int owner) { return on_host.contains(owner) ? layout_.home_bytes(owner) : 1; },
      comm_->card().has_value());
}

template <class T>
T* RankRegion::private_table(std::size_t count, hip::Stream stream, const T* contents) {
  const std::size_t bytes = count * sizeof(T);
  if (bytes == 0) return nullptr;
  std::byte* table = nullptr;
  if (!comm_->card()) {
    table = host_tables_.emplace_back(Mapping::anonymous(bytes)).data();
    if (contents != nullptr) std::memcpy(table, contents, bytes);
  } else if (contents != nullptr) {
    table =
        card_tables_.emplace_back(hip::upload(std::as_bytes(std::span(contents, count)), stream))
            .get();
  } else {
    table = card_tables_.emplace_back(hip::allocate(bytes)).get();
    hip::zero_now(table, bytes, stream);
  }
  return reinterpret_cast<T*>(table);
}

void RankRegion::make_tables(const RegionOptions& options, hip::Stream stream) {
  const std::optional<int> card = comm_->card();
  // CPUs are coherent by themselves, so host ranks need neither copies nor versions.
  detail::RegionTables& tables = view_.tables = layout_.shape(card ? options.cache_bytes : 0);
  tables.rank = comm_->rank();
  tables.local_home = vram_homes_.contains(comm_->rank()) ? tables.rank : tables.ranks;
  tables.dirty_words = card ? divide_up(layout_.page_table().size(), 64) : 0;

  std::vector<detail::RegionHome> homes(comm_->size());
  for (const auto& [owner, window] : vram_homes_)
    homes[owner] = {window.address(), window.hdp_flush()};
  for (const auto& [owner, window] : host_homes_) homes[owner] = {window.address(), nullptr};
  const std::size_t frames = std::size_t{tables.cache_sets} * detail::kCacheWays;
  tables.homes = private_table(homes.size(), stream, homes.data());
  tables.pages = private_table(layout_.page_table().size(), stream, layout_.page_table().data());
  tables.dirty = private_table<std::uint64_t>(tables.dirty_words, stream);
  tables.tags = private_table<std::uint64_t>(frames, stream);
  tables.baselines = private_table<std::uint64_t>(frames, stream);
  tables.frames = private_table<std::uint64_t>(frames * layout_.page_bytes() / 4, stream);
  tables.state = reinterpret_cast<detail::RegionCardState*>(private_table<std::byte>(
      sizeof(detail::RegionCardState) + tables.locks * sizeof(std::uint64_t), stream));

  tables.control = watch_.control();
  tables.timeout_ticks = to_ticks(comm_->timeout_seconds(), device::detail::kRankTicksPerSecond);
  if (card) staging_ = hip::allocate_pinned(kStagingBytes);
}

void RankRegion::run(RegionCall call, hip::Stream stream) {
  if (const std::optional<int> card = comm_->card()) {
    const hip::CardScope scope(*card);
    stream = hip::plain_stream(stream);
    if (call.buffer != nullptr) call.buffer = hip::device_address(call.buffer);
    const auto groups = static_cast<unsigned>(
        std::max<std::uint64_t>(1, divide_up(call.bytes, kBytesPerCopyGroup)));
    launch_kernel(comm_->kernels().function("riser_region_call"), groups, kRegionCallThreads, &call,
                  stream);
    hip::check(hip::runtime().hipStreamSynchronize(stream), "finish a call on a region");
  } else {
    run_region_call(call);
  }
  check();
}

void RankRegion::copy(RegionCall::Kind kind, std::size_t offset, std::byte* data, std::size_t bytes,
                      hip::Stream stream) {
  layout_.require_range(offset, bytes);
  check();
  RegionView view = view_;
  // Reading from the homes needs no acquire, and leaves the kernels' copies alone.
  if (kind == RegionCall::Kind::read) view.tables.cache_sets = 0;
  if (!staging_) return run({view, data, offset, bytes, kind}, stream);

  const std::scoped_lock lock(staging_mutex_);
  for (std::size_t done = 0; done < bytes; done += kStagingBytes) {
    const std::size_t piece = std::min(kStagingBytes, bytes - done);
    if (kind == RegionCall::Kind::write) std::memcpy(staging_.get(), data + done, piece);
    run({view, staging_.get(), offset + done, piece, kind}, stream);
    if (kind == RegionCall::Kind::read) std::memcpy(data + done, staging_.get(), piece);
  }
}

void RankRegion::barrier(hip::Stream stream) {
  check();
  run({view_, nullptr, 0, 0, RegionCall::Kind::barrier}, stream);
}

void RankRegion::check() const {
  if (comm_->is_inherited()) throw Error(comm_->failure().value());
  watch_.check(view_.tables);
}

}  // namespace riser
