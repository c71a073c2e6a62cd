#include "region/rank_region.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/names.hpp"
#include "comm/spans.hpp"
#include "comm/validation.hpp"
#include "transports/host/sharing.hpp"
#include "transports/p2p/p2p_transport.hpp"
#include "transports/p2p/sharing.hpp"

namespace riser {
namespace {

constexpr std::size_t kStagingBytes = std::size_t{1} << 20;

/// Enough to fill a link, or for hits a card's memory, while each can still check every index.
unsigned groups_for(const RegionCall& call) {
  constexpr std::size_t kBytesPerGroup = std::size_t{32} << 10;
  constexpr std::size_t kLeastRowBytes = 512;  // A look-up costs about as much as moving these.
  const std::size_t bytes = call.rows.count * std::max(call.rows.row_bytes, kLeastRowBytes);
  // Sums leave most of the locks to other ranks.
  if (call.kind == RegionCall::Kind::add) return detail::kMostAtomicLocks / 4;
  return std::clamp<std::size_t>(bytes / kBytesPerGroup, 1, 64);
}

std::byte* as_buffer(const void* buffer) {
  return static_cast<std::byte*>(const_cast<void*>(buffer));
}

void validate_sum(const Table& table, DataType type) {
  if (type == DataType::float8_e4m3 || type == DataType::float8_e5m2)
    fail(ErrorCode::invalid_argument, "a region cannot add {}", name_of(type));
  if (table.offset % element_bytes(type) != 0 || table.row_bytes % element_bytes(type) != 0) {
    fail(ErrorCode::invalid_argument,
         "rows of {} bytes from offset {} are not aligned elements of {}", table.row_bytes,
         table.offset, name_of(type));
  }
}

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
  // CPUs are coherent by themselves, so host ranks need neither copies nor a log.
  detail::RegionTables& tables = view_.tables = layout_.shape(card ? options.cache_bytes : 0);
  tables.rank = comm_->rank();
  tables.local_home = vram_homes_.contains(comm_->rank()) ? tables.rank : tables.ranks;
  // One thread takes a host rank's locks one after another, so it has few.
  tables.atomic_lock_shift =
      std::countr_zero(card ? detail::kMostAtomicLocks
                            : std::min(std::bit_ceil(tables.ranks), detail::kMostAtomicLocks));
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
  const std::size_t cached_bytes = frames * layout_.page_bytes();
  tables.pins = private_table<std::uint64_t>(frames, stream);
  tables.masks = private_table<std::uint64_t>(cached_bytes / 4 / detail::kWordsPerMask, stream);
  tables.frames = private_table<std::byte>(cached_bytes, stream);
  tables.log_seen = private_table<std::uint64_t>(tables.ranks, stream);
  tables.state = reinterpret_cast<detail::RegionCardState*>(
      private_table<std::byte>(sizeof(detail::RegionCardState) +
                                   (detail::kFirstLockWord + tables.locks) * sizeof(std::uint64_t),
                               stream));

  tables.control = watch_.control();
  tables.timeout_ticks = to_ticks(comm_->timeout_seconds(), device::detail::kRankTicksPerSecond);
  if (!card) return;
  staging_ = hip::allocate_pinned(kStagingBytes);
  kernel_ = comm_->kernels().function("riser_region_call");
}

void RankRegion::run(RegionCall call, hip::Stream stream) const {
  check();
  if (const std::optional<int> card = comm_->card()) {
    const hip::CardScope scope(*card);
    launch_kernel(kernel_, groups_for(call), kRegionCallThreads, &call, hip::plain_stream(stream));
  } else if (!run_region_call(call)) {
    check();
  }
}

void RankRegion::move_range(RegionCall::Kind kind, std::size_t offset, const void* buffer,
                            std::size_t bytes, hip::Stream stream) {
  layout_.require_range(offset, bytes);
  if (bytes == 0) return check();
  validate_buffer(buffer, "the buffer", comm_->card().has_value());
  run({view_.tables, kind, {as_buffer(buffer), nullptr, 1, offset, bytes, false}}, stream);
}

void RankRegion::move_rows(RegionCall::Kind kind, const Table& table, Input indices,
                           const void* buffer, DataType type, hip::Stream stream) {
  const std::size_t rows = layout_.rows_of(table);
  if (indices.type != DataType::int32 && indices.type != DataType::int64)
    fail(ErrorCode::invalid_argument, "indices must be of int32 or int64");
  if (std::size_t bytes = 0; __builtin_mul_overflow(indices.count, table.row_bytes, &bytes) ||
                             bytes >> Signature::kCountBits != 0) {
    fail(ErrorCode::invalid_argument, "{} rows of {} bytes are larger than any buffer",
         indices.count, table.row_bytes);
  }
  if (kind == RegionCall::Kind::add) validate_sum(table, type);
  if (indices.count == 0) return check();
  const bool on_card = comm_->card().has_value();
  validate_buffer(indices.data, "indices", on_card);
  validate_buffer(buffer, "the buffer", on_card);
  // A kernel would read an index that it has overwritten, after checking it.
  if (kind == RegionCall::Kind::get &&
      Span::of(indices.data, indices.count * element_bytes(indices.type))
          .overlaps(Span::of(buffer, indices.count * table.row_bytes)))
    fail(ErrorCode::invalid_argument, "the buffer overlaps indices");
  const RegionCall call{view_.tables,
                        kind,
                        {as_buffer(buffer), indices.data, indices.count, table.offset,
                         table.row_bytes, indices.type == DataType::int64},
                        rows,
                        type,
                        static_cast<std::uint8_t>(element_bytes(type))};
  for (std::size_t position = 0; !on_card && position < indices.count; ++position) {
    if (call.has_bad_index(position))
      throw bad_index_error(comm_->rank(), position, call.rows.index(position), rows);
  }
  run(call, stream);
}

void RankRegion::synchronise(RegionCall::Kind kind, hip::Stream stream) {
  run({view_.tables, kind}, stream);
}

void RankRegion::finish(hip::Stream stream) const {
  if (const std::optional<int> card = comm_->card()) {
    const hip::CardScope scope(*card);
    hip::check(hip::runtime().hipStreamSynchronize(hip::plain_stream(stream)),
               "finish a call on a region");
  }
  check();
}

void RankRegion::copy(RegionCall::Kind kind, std::size_t offset, std::byte* data, std::size_t bytes,
                      hip::Stream stream) {
  layout_.require_range(offset, bytes);
  check();
  const bool is_put = kind == RegionCall::Kind::put;
  RegionCall call{view_.tables, kind, {data, nullptr, 1, offset, bytes, false}};
  // Reading from the homes needs no acquire, and leaves the kernels' copies alone.
  if (!is_put) call.region.cache_sets = 0;
  if (const std::optional<int> card = comm_->card()) {
    const hip::CardScope scope(*card);
    const std::scoped_lock lock(staging_mutex_);
    call.is_staged = true;
    call.rows.buffer = hip::device_address(staging_.get());
    for (std::size_t done = 0; done < bytes; done += kStagingBytes) {
      call.rows.offset = offset + done;
      call.rows.row_bytes = std::min(kStagingBytes, bytes - done);
      if (is_put) std::memcpy(staging_.get(), data + done, call.rows.row_bytes);
      run(call, stream);
      finish(stream);
      if (!is_put) std::memcpy(data + done, staging_.get(), call.rows.row_bytes);
    }
  } else {
    run(call, stream);
  }
  if (is_put) synchronise(RegionCall::Kind::release, stream);
  finish(stream);
}

void RankRegion::check() const {
  if (comm_->is_inherited()) throw Error(comm_->failure().value());
  watch_.check(view_.tables);
}

}  // namespace riser
