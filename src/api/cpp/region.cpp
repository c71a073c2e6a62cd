#include "riser/region.hpp"

#include <tuple>

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "region/rank_region.hpp"

namespace riser {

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

void Region::write(std::size_t offset, std::span<const std::byte> data, Stream stream) {
  const DefaultFloatMode mode;
  self().copy(RegionCall::Kind::write, offset, const_cast<std::byte*>(data.data()), data.size(),
              stream);
}

void Region::read(std::size_t offset, std::span<std::byte> data, Stream stream) {
  const DefaultFloatMode mode;
  self().copy(RegionCall::Kind::read, offset, data.data(), data.size(), stream);
}

void Region::barrier(Stream stream) {
  const DefaultFloatMode mode;
  self().barrier(stream);
}

void Region::check() const {
  const DefaultFloatMode mode;
  self().check();
}

}  // namespace riser
