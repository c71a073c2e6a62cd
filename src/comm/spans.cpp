#include "comm/spans.hpp"

#include <algorithm>
#include <iterator>

#include "collectives/shape.hpp"

namespace riser {

void SpanSet::add(Span span) {
  if (span.empty()) return;
  auto next = ends_.upper_bound(span.begin);
  if (next != ends_.begin() && std::prev(next)->second >= span.begin) --next;
  for (; next != ends_.end() && next->first <= span.end; next = ends_.erase(next))
    span = {std::min(span.begin, next->first), std::max(span.end, next->second)};
  ends_.emplace_hint(next, span.begin, span.end);
}

bool SpanSet::overlaps(const Span& span) const {
  const auto next = ends_.lower_bound(span.end);
  return !span.empty() && next != ends_.begin() && std::prev(next)->second > span.begin;
}

std::array<Span, 2> changed_by(const Call& call, const Extents& extents) {
  const Span input = Span::of(call.input, extents.input_bytes);
  const Span output = Span::of(call.output, extents.output_bytes);
  const bool keeps_input = input.overlaps(output) && !shape_of(call.collective).reduces &&
                           call.collective != Collective::all_to_all;
  if (!keeps_input) return {output, {}};
  return {Span{output.begin, input.begin}, Span{input.end, output.end}};
}

}  // namespace riser
