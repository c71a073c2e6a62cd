// Copies between a region and a buffer, by whole workgroups. Not part of the API.
//
// A row is cut into pieces at page boundaries. One thread looks a piece up, and all threads then
// move a batch of pieces in aligned units of 16 bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "riser/device/region_log.hpp"

namespace riser::detail {

inline constexpr std::uint32_t kUnitBytes = sizeof(device::Pack);

/// Rows of a table in a region, which lie one after another in a buffer. A range is one row.
struct RegionRows {
  std::byte* buffer;
  const void* indices;  ///< Null for the first row alone.
  std::uint64_t count;
  std::uint64_t offset;  ///< Of the table.
  std::uint64_t row_bytes;
  bool has_wide_indices;

  [[nodiscard]] RISER_DEVICE std::int64_t index(std::uint64_t position) const {
    if (indices == nullptr) return 0;
    if (has_wide_indices)
      return device::load<std::int64_t>(static_cast<const std::int64_t*>(indices) + position);
    return device::load<std::int32_t>(static_cast<const std::int32_t*>(indices) + position);
  }
};

/// Numbers the pieces of some rows. All rows get as many numbers, so some pieces are empty.
class RegionPieces {
 public:
  struct Piece {
    std::byte* buffer;
    std::uint64_t offset;
    std::uint32_t bytes;
  };

  RISER_DEVICE RegionPieces(const RegionTables& region, const RegionRows& rows)
      : rows_(rows), shift_(region.page_shift < kLargestShift ? region.page_shift : kLargestShift) {
    const std::uint64_t limit = std::uint64_t{1} << shift_;
    const std::uint64_t strides = (rows.indices != nullptr ? rows.row_bytes : 0) | limit;
    const std::uint64_t alignment = strides & -strides;
    const std::uint64_t latest_start = limit - alignment + (rows.offset & (alignment - 1));
    per_row_ = (latest_start + rows.row_bytes + limit - 1) >> shift_;
    const std::uint64_t span = latest_start % kUnitBytes + rows.row_bytes;
    while ((kUnitBytes << unit_shift_) < (span < limit ? span : limit)) ++unit_shift_;
  }

  [[nodiscard]] RISER_DEVICE std::uint64_t count() const { return rows_.count * per_row_; }
  /// No piece touches more units than two to this power.
  [[nodiscard]] RISER_DEVICE std::uint32_t unit_shift() const { return unit_shift_; }

  [[nodiscard]] RISER_DEVICE Piece at(std::uint64_t number) const {
    const std::uint64_t row = per_row_ == 1 ? number : rows_.count == 1 ? 0 : number / per_row_;
    const std::uint64_t start = rows_.offset + rows_.index(row) * rows_.row_bytes;
    const std::uint64_t block = ((start >> shift_) + number - row * per_row_) << shift_;
    const std::uint64_t block_end = block + (std::uint64_t{1} << shift_);
    const std::uint64_t begin = start > block ? start : block;
    const std::uint64_t end =
        start + rows_.row_bytes < block_end ? start + rows_.row_bytes : block_end;
    if (end <= begin) return {};
    return {rows_.buffer + row * rows_.row_bytes + (begin - start), begin,
            static_cast<std::uint32_t>(end - begin)};
  }

 private:
  /// One thread reads all of a piece's masks, so pieces stay small in large pages.
  static constexpr std::uint32_t kLargestShift = 14;

  const RegionRows& rows_;
  std::uint32_t shift_;
  std::uint32_t unit_shift_ = 0;
  std::uint64_t per_row_;
};

/// The bytes of a piece that lie in one of its units. `skew` is where it starts in the first.
struct UnitSpan {
  RISER_DEVICE UnitSpan(std::uint32_t unit, std::uint32_t skew, std::uint32_t bytes)
      : begin(unit == 0 ? 0 : unit * kUnitBytes - skew),
        end((unit + 1) * kUnitBytes - skew < bytes ? (unit + 1) * kUnitBytes - skew : bytes) {}

  std::uint32_t begin;
  std::uint32_t end;
};

class RegionCopy {
 public:
  enum class Direction : std::uint8_t { get, put };

  RISER_DEVICE RegionCopy(const RegionTables& region, Direction direction)
      : region_(region), is_put_(direction == Direction::put) {}

  /// Moves one of `parts` equal parts of the rows, after all that the workgroup has done and before
  /// all that it does next. A host rank is a single workgroup, so it has only one part.
  RISER_DEVICE void run(const RegionRows& rows, std::uint32_t part, std::uint32_t parts) const {
    if (device::detail::is_host_rank()) return run_on_host(rows);
    const RegionPieces pieces(region_, rows);
    const std::uint64_t share = (pieces.count() + parts - 1) / parts;
    std::uint64_t first = part * share;
    const std::uint64_t end = first + share < pieces.count() ? first + share : pieces.count();
    auto& batch = device::shared<Batch>();
    const std::uint32_t thread = device::thread_index();
    const std::uint32_t most = device::group_size() < kBatch ? device::group_size() : kBatch;
    device::barrier();
    for (; first < end; first += most) {
      const auto count = static_cast<std::uint32_t>(end - first < most ? end - first : most);
      RegionCache::Copy copy{};
      if (thread < count) batch.moves[thread] = prepare(pieces.at(first + thread), copy);
      device::barrier();
      const std::uint32_t shift = pieces.unit_shift();
      for (std::uint32_t unit = thread; unit < count << shift; unit += device::group_size())
        move_unit(batch.moves[unit >> shift], unit & ((1U << shift) - 1));
      device::barrier();
      RegionCache(region_).finish(copy);
    }
    device::barrier();
  }

 private:
  static constexpr std::uint32_t kBatch = 64;

  struct Move {
    const std::byte* source;
    std::byte* target;
    std::byte* copy;  ///< In the cache, or null.
    std::uint32_t bytes;
    std::uint8_t skew;
    bool is_hit;
  };

  struct Batch {
    Move moves[kBatch];
  };

  [[nodiscard]] RISER_DEVICE Move prepare(const RegionPieces::Piece& piece,
                                          RegionCache::Copy& copy) const {
    if (piece.bytes == 0) return {};
    const RegionPlace place = locate(region_, piece.offset);
    if (is_put_) {
      RegionLog(region_).note_write(place, piece.bytes);
    } else {
      copy = RegionCache(region_).look_up(place, piece.bytes);
    }
    return {is_put_ ? piece.buffer : place.address,
            is_put_ ? place.address : piece.buffer,
            copy.address,
            piece.bytes,
            static_cast<std::uint8_t>(piece.offset % kUnitBytes),
            copy.is_hit};
  }

  static RISER_DEVICE void move_unit(Move move, std::uint32_t unit) {
    const UnitSpan span(unit, move.skew, move.bytes);
    if (span.begin + kUnitBytes == span.end) return move_one<device::Pack>(move, span.begin);
    for (std::uint32_t at = span.begin; at < span.end;) {
      if ((at + move.skew) % 4 == 0 && span.end - at >= 4) {
        move_one<std::uint32_t>(move, at);
        at += 4;
      } else {
        device::store(move.target + at, device::load<std::byte>(move.source + at));
        ++at;
      }
    }
  }

  template <class T>
  static RISER_DEVICE void move_one(const Move& move, std::uint32_t at) {
    const auto value = device::load<T>((move.is_hit ? move.copy : move.source) + at);
    device::store(move.target + at, value);
    if (move.copy != nullptr && !move.is_hit) device::store(move.copy + at, value);
  }

  /// A host rank has neither cache nor log. Pages that follow each other in a home make one copy,
  /// since memcpy is quickest so.
  RISER_DEVICE void run_on_host(const RegionRows& rows) const {
    const std::uint64_t page_bytes = std::uint64_t{1} << region_.page_shift;
    for (std::uint64_t row = 0; row < rows.count; ++row) {
      std::byte* buffer = rows.buffer + row * rows.row_bytes;
      std::uint64_t offset = rows.offset + rows.index(row) * rows.row_bytes;
      for (std::uint64_t left = rows.row_bytes; left != 0;) {
        const RegionPlace place = locate(region_, offset);
        std::uint64_t bytes = page_bytes - place.in_page;
        for (const std::uint32_t* entry = region_.pages + place.page;
             bytes < left && entry[1] == entry[0] + (1U << kPageHomeBits); ++entry)
          bytes += page_bytes;
        if (bytes > left) bytes = left;
        __builtin_memcpy(is_put_ ? place.address : buffer, is_put_ ? buffer : place.address, bytes);
        buffer += bytes;
        offset += bytes;
        left -= bytes;
      }
    }
  }

  const RegionTables& region_;
  bool is_put_;
};

}  // namespace riser::detail
