#include "api/mpi/staging.hpp"

#include <algorithm>
#include <vector>

#include "api/mpi/cards.hpp"
#include "api/mpi/packing.hpp"

namespace riser::mpi {
namespace {

/// Bytes from `begin` to `end`, as offsets from an address.
struct Range {
  MPI_Count begin;
  MPI_Count end;
};

/// Where one element has data, found by unpacking ones over zeros.
std::vector<Range> ranges_of_element(const Elements& elements) {
  const Layout& layout = elements.layout;
  if (layout.size == layout.reach) return {{layout.first, layout.first + layout.reach}};
  constexpr std::byte kOne{1};
  const std::vector<std::byte> ones(layout.size, kOne);
  std::vector<std::byte> mask(layout.reach);
  unpack(ones.data(), {displaced(mask.data(), -layout.first), 1, elements.type, layout});
  std::vector<Range> ranges;
  for (auto end = mask.begin(); end != mask.end();) {
    const auto begin = std::find(end, mask.end(), kOne);
    end = std::find(begin, mask.end(), std::byte{});
    if (begin != end)
      ranges.push_back(
          {layout.first + (begin - mask.begin()), layout.first + (end - mask.begin())});
  }
  return ranges;
}

void fetch_operand(const Operand& operand, const Mirror& mirror) {
  if (!operand.card || (operand.blocks_read == 0 && !operand.may_stay)) return;
  const CardWork work(*operand.card);
  for (const Elements& run : operand.runs(operand.blocks())) {
    const Span hull = run.hull();
    std::byte* first = displaced(nullptr, static_cast<MPI_Count>(hull.begin));
    work.start_copy(first, displaced(first, -mirror.shift()), hull.end - hull.begin);
  }
  work.finish();
}

}  // namespace

Elements with_padding(Elements elements) {
  Layout& layout = elements.layout;
  const MPI_Count extent = std::abs(layout.extent);
  const MPI_Count lead = layout.first - layout.lower_bound;
  if (lead > 0 && lead < extent) {
    layout.first -= lead;
    layout.reach += lead;
  }
  layout.reach = std::max(layout.reach, extent);
  return elements;
}

Mirror::Mirror(std::span<const Elements> runs) {
  std::intptr_t lowest = INTPTR_MAX;
  std::intptr_t highest = INTPTR_MIN;
  for (const Elements& run : runs) {
    const Span hull = run.hull();
    lowest = std::min(lowest, static_cast<std::intptr_t>(hull.begin));
    highest = std::max(highest, static_cast<std::intptr_t>(hull.end));
  }
  lowest &= -std::intptr_t{alignof(std::max_align_t)};
  memory_ = std::make_unique_for_overwrite<std::byte[]>(highest - lowest);
  shift_ = reinterpret_cast<std::intptr_t>(memory_.get()) - lowest;
}

void HostStaging::mirror_operands() {
  const auto move = [&](Operand& operand, Mirror& mirror) {
    if (!operand.card) return;
    std::vector<Elements> runs = operand.runs(operand.blocks());
    if (exchange_.traits->shape.reduces) std::ranges::transform(runs, runs.begin(), with_padding);
    mirror = Mirror(runs);
    operand.first = operand.first.moved_by(mirror.shift());
    for (Elements& block : operand.uneven) block = block.moved_by(mirror.shift());
  };
  move(exchange_.send, send_);
  move(exchange_.receive, receive_);
}

void HostStaging::fetch() const {
  fetch_operand(exchange_.send, send_);
  fetch_operand(exchange_.receive, receive_);
}

void HostStaging::deliver() const {
  const Operand& operand = exchange_.receive;
  if (!operand.card) return;
  const CardWork work(*operand.card);
  for (const Elements& run : operand.runs(operand.blocks_written)) {
    const Layout& layout = run.layout;
    const bool gapless = layout.size == layout.reach && layout.size == layout.extent;
    const std::vector<Range> ranges =
        gapless ? std::vector{Range{layout.first, layout.first + run.bytes()}}
                : ranges_of_element(run);
    for (MPI_Count element = 0; element < (gapless ? 1 : run.count); ++element) {
      for (const Range& range : ranges) {
        const std::byte* source = displaced(run.address, element * layout.extent + range.begin);
        work.start_copy(displaced(source, -receive_.shift()), source, range.end - range.begin);
      }
    }
  }
  work.finish();
}

}  // namespace riser::mpi
