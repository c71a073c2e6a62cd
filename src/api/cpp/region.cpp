#include "riser/region.hpp"

#include <tuple>

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "base/names.hpp"
#include "region/rank_region.hpp"

namespace riser {
namespace {

using Kind = RegionCall::Kind;

template <class Void>
std::size_t bytes_of(const Elements<Void>& elements) {
  std::size_t bytes = 0;
  if (static_cast<std::size_t>(elements.type) >= kValueCount<DataType> ||
      __builtin_mul_overflow(elements.count, element_bytes(elements.type), &bytes)) {
    fail(ErrorCode::invalid_argument, "no buffer has {} elements of type {}", elements.count,
         static_cast<int>(elements.type));
  }
  return bytes;
}

template <class Void>
void move_rows(RankRegion& region, Kind kind, const Table& table, Input indices,
               const Elements<Void>& buffer, Stream stream) {
  const DefaultFloatMode mode;
  if (std::size_t bytes = 0;
      __builtin_mul_overflow(indices.count, table.row_bytes, &bytes) || bytes != bytes_of(buffer)) {
    fail(ErrorCode::invalid_argument, "the buffer has {} bytes, but it must hold {} rows of {}",
         bytes_of(buffer), indices.count, table.row_bytes);
  }
  region.move_rows(kind, table, indices, buffer.data, buffer.type, stream);
}

}  // namespace

Region::Region(Communicator& communicator, const RegionOptions& options) {
  const DefaultFloatMode mode;
  region_ = std::make_unique<RankRegion>(communicator.self(), options);
}

Region::Region(Region&& other) noexcept = default;
Region& Region::operator=(Region&& other) noexcept = default;
Region::~Region() {
  // A forked child has neither the memory nor the cards.
  if (region_ && region_->is_inherited()) std::ignore = region_.release();
  const DefaultFloatMode mode;
  region_.reset();
}

RankRegion& Region::self() const {
  if (!region_) fail(ErrorCode::invalid_argument, "the region has been moved from");
  return *region_;
}

RegionView Region::view() const { return self().view(); }
std::size_t Region::bytes() const { return self().view().tables.bytes; }
std::size_t Region::page_bytes() const { return self().layout().page_bytes(); }
int Region::home_of(std::size_t offset) const { return self().layout().home_of(offset); }

void Region::get(std::size_t offset, Output output, Stream stream) {
  const DefaultFloatMode mode;
  self().move_range(Kind::get, offset, output.data, bytes_of(output), stream);
}

void Region::put(std::size_t offset, Input input, Stream stream) {
  const DefaultFloatMode mode;
  self().move_range(Kind::put, offset, input.data, bytes_of(input), stream);
}

void Region::gather(const Table& table, Input indices, Output output, Stream stream) {
  move_rows(self(), Kind::get, table, indices, output, stream);
}

void Region::scatter(const Table& table, Input indices, Input input, Stream stream) {
  move_rows(self(), Kind::put, table, indices, input, stream);
}

void Region::scatter_add(const Table& table, Input indices, Input input, Stream stream) {
  move_rows(self(), Kind::add, table, indices, input, stream);
}

void Region::release(Stream stream) {
  const DefaultFloatMode mode;
  self().synchronise(Kind::release, stream);
}

void Region::acquire(Stream stream) {
  const DefaultFloatMode mode;
  self().synchronise(Kind::acquire, stream);
}

void Region::enqueue_barrier(Stream stream) {
  const DefaultFloatMode mode;
  self().synchronise(Kind::barrier, stream);
}

void Region::write(std::size_t offset, std::span<const std::byte> data, Stream stream) {
  const DefaultFloatMode mode;
  self().copy(Kind::put, offset, const_cast<std::byte*>(data.data()), data.size(), stream);
}

void Region::read(std::size_t offset, std::span<std::byte> data, Stream stream) {
  const DefaultFloatMode mode;
  self().copy(Kind::get, offset, data.data(), data.size(), stream);
}

void Region::barrier(Stream stream) {
  const DefaultFloatMode mode;
  self().synchronise(Kind::barrier, stream);
  self().finish(stream);
}

void Region::check() const {
  const DefaultFloatMode mode;
  self().check();
}

}  // namespace riser
