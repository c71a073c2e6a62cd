#include "region/layout.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <string_view>

#include "base/error.hpp"
#include "base/vocabulary.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser {
namespace {

constexpr std::size_t kUsualPageBytes = 4096;
constexpr std::size_t kMaxPageBytes = std::size_t{16} << 20;
/// A release scans a bit for each page, so a default page size keeps them below this.
constexpr std::size_t kUsualMaxPages = std::size_t{1} << 20;
constexpr std::size_t kMaxPages = std::size_t{1} << (32 - detail::kPageHomeBits);
/// A rank's log has an entry for each page, within these limits.
constexpr std::size_t kLeastLogEntries = 512;
constexpr std::size_t kMostLogEntries = std::size_t{1} << 20;
constexpr std::uint32_t kMaxSyncWords = 1 << 16;

static_assert(kMaxRanks <= 1 << detail::kPageHomeBits);

std::size_t choose_page_bytes(const RegionOptions& options) {
  if (options.bytes == 0) fail(ErrorCode::invalid_argument, "bytes is 0, but it must be more");
  const std::size_t page =
      options.page_bytes != 0
          ? options.page_bytes
          : std::clamp<std::size_t>(std::bit_ceil(divide_up(options.bytes, kUsualMaxPages)),
                                    kUsualPageBytes, kMaxPageBytes);
  if (!std::has_single_bit(page) || page < ccnuma::kLineBytes || page > kMaxPageBytes) {
    fail(ErrorCode::invalid_argument,
         "page_bytes is {}, but it must be a power of two from {} to {}", page, ccnuma::kLineBytes,
         kMaxPageBytes);
  }
  if (divide_up(options.bytes, page) > kMaxPages) {
    fail(ErrorCode::invalid_argument, "{} bytes make more than {} pages of {} bytes", options.bytes,
         kMaxPages, page);
  }
  return page;
}

int choose_home(const RegionOptions& options, std::size_t page, std::size_t pages,
                std::size_t page_bytes, int ranks) {
  if (options.homes == Homes::blocked) return static_cast<int>(page * ranks / pages);
  if (options.homes == Homes::interleaved) return static_cast<int>(page % ranks);
  const int home = options.place(page * page_bytes);
  if (home < 0 || home >= ranks) {
    fail(ErrorCode::invalid_argument, "place puts offset {} on rank {}, but there are {} ranks",
         page * page_bytes, home, ranks);
  }
  return home;
}

}  // namespace

RegionLayout::RegionLayout(const RegionOptions& options, int ranks) : pages_by_rank_(ranks) {
  const std::size_t page_bytes = choose_page_bytes(options);
  if (options.homes > Homes::placed ||
      (options.homes == Homes::placed) != static_cast<bool>(options.place)) {
    fail(ErrorCode::invalid_argument,
         "homes must be Homes::placed when place is set, and only then");
  }
  if (options.signals > kMaxSyncWords || options.locks > kMaxSyncWords) {
    fail(ErrorCode::invalid_argument, "signals is {} and locks is {}, but the limit of each is {}",
         options.signals, options.locks, kMaxSyncWords);
  }
  page_table_.resize(divide_up(options.bytes, page_bytes));
  for (std::size_t page = 0; page < page_table_.size(); ++page) {
    const int home = choose_home(options, page, page_table_.size(), page_bytes, ranks);
    page_table_[page] =
        static_cast<std::uint32_t>(pages_by_rank_[home]++ << detail::kPageHomeBits | home);
  }

  shape_.bytes = options.bytes;
  shape_.page_shift = std::countr_zero(page_bytes);
  shape_.ranks = ranks;
  shape_.signals = options.signals;
  shape_.locks = options.locks;
  shape_.inbox_bytes =
      round_up((detail::kFirstLockWord + options.locks + options.signals) * sizeof(std::uint64_t),
               ccnuma::kLineBytes);
  shape_.log_offset = std::uint64_t{shape_.inbox_bytes} * ranks;
  shape_.log_entries =
      std::clamp(std::bit_ceil(page_table_.size()), kLeastLogEntries, kMostLogEntries);
  shape_.pages_offset = shape_.log_offset + shape_.log_entries * sizeof(std::uint64_t);
}

detail::RegionTables RegionLayout::shape(std::size_t cache_bytes) const {
  const std::size_t enough = divide_up(page_table_.size(), detail::kCacheWays);
  std::size_t sets = std::min(enough, cache_bytes / frame_cost(page_bytes()) / detail::kCacheWays);
  // Otherwise interleaved homes would give some sets only this rank's own pages.
  while (sets > 1 && sets < enough && std::gcd(sets, shape_.ranks) != 1) --sets;
  detail::RegionTables tables = shape_;
  tables.cache_sets = static_cast<std::uint32_t>(sets);
  return tables;
}

int RegionLayout::home_of(std::size_t offset) const {
  if (offset >= shape_.bytes)
    fail(ErrorCode::invalid_argument, "offset {} is outside the region's {} bytes", offset,
         shape_.bytes);
  return static_cast<int>(page_table_[offset >> shape_.page_shift] % (1U << detail::kPageHomeBits));
}

std::string RegionLayout::describe() const {
  const std::string_view homes(reinterpret_cast<const char*>(page_table_.data()),
                               page_table_.size() * sizeof(std::uint32_t));
  return formatted("{} bytes in pages of {}, {} signals, {} locks and homes {:016x}", shape_.bytes,
                   page_bytes(), shape_.signals, shape_.locks,
                   std::hash<std::string_view>{}(homes));
}

void RegionLayout::require_range(std::size_t offset, std::size_t bytes) const {
  if (offset > shape_.bytes || bytes > shape_.bytes - offset) {
    fail(ErrorCode::invalid_argument, "{} bytes at offset {} reach outside the region's {} bytes",
         bytes, offset, shape_.bytes);
  }
}

std::size_t RegionLayout::rows_of(const Table& table) const {
  if (table.row_bytes == 0) fail(ErrorCode::invalid_argument, "a table's rows have 0 bytes");
  require_range(table.offset, table.row_bytes);
  const std::size_t most = (shape_.bytes - table.offset) / table.row_bytes;
  if (table.rows > most) {
    fail(ErrorCode::invalid_argument,
         "{} rows of {} bytes at offset {} reach outside the region's {} bytes", table.rows,
         table.row_bytes, table.offset, shape_.bytes);
  }
  return table.rows != 0 ? table.rows : most;
}

}  // namespace riser
