#include "comm/aliasing.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/names.hpp"
#include "collectives/shape.hpp"
#include "comm/spans.hpp"

namespace riser {
namespace {

struct Access {
  Span span;
  bool writes;
  GroupedCall* by;
  /// Where the buffer's blocks begin, modulo their size, or else kEveryChannel.
  std::uint64_t phase;
};

/// Of a device scalar.
constexpr std::uint64_t kEveryChannel = ~std::uint64_t{0};

Extents extents_of(const GroupedCall& each) {
  return validate_shape(each.call, each.comm->rank(), each.comm->size());
}

std::array<Span, 2> written_by(const GroupedCall& each) {
  return each.stays_in_place ? std::array<Span, 2>{} : changed_by(each.call, extents_of(each));
}

/// Empty for any other call.
Span sent_by(const GroupedCall& each) {
  const bool sends = each.call.collective == Collective::send;
  return Span::of(each.call.input, sends ? each.call.block_bytes() : 0);
}

std::vector<Access> accesses_of(std::span<GroupedCall> calls) {
  std::vector<Access> accesses;
  accesses.reserve(2 * calls.size());
  for (GroupedCall& each : calls) {
    const Call& call = each.call;
    if (call.count == 0) continue;
    const auto add = [&](Span span, bool writes) {
      if (!span.empty()) accesses.push_back({span, writes, &each, span.begin % call.block_bytes()});
    };
    add(Span::of(call.input, extents_of(each).input_bytes), false);
    for (const Span& span : written_by(each)) add(span, true);
    if (call.bias != nullptr) add(Span::of(call.bias, call.block_bytes()), false);
    if (const void* scalar = each.job.factor)
      accesses.push_back({Span::of(scalar, element_bytes(call.type)), false, &each, kEveryChannel});
  }
  return accesses;
}

/// Of the accesses so far, the one that ends last, and the one that does so among other keys.
template <class KeyOf>
class Furthest {
 public:
  explicit Furthest(const KeyOf& key_of) : key_of_(key_of) {}

  void add(const Access& access) {
    const auto is_beyond = [&](const Access* known) {
      return known == nullptr || access.span.end > known->span.end;
    };
    const bool differs = first_ == nullptr || key_of_(*first_) != key_of_(access);
    if (is_beyond(first_)) {
      if (differs) second_ = first_;
      first_ = &access;
    } else if (differs && is_beyond(second_)) {
      second_ = &access;
    }
  }

  /// One with another key that overlaps this access, which begins after them all. Or null.
  [[nodiscard]] const Access* conflict_with(const Access& access) const {
    const Access* other =
        first_ != nullptr && key_of_(*first_) == key_of_(access) ? second_ : first_;
    return other != nullptr && other->span.overlaps(access.span) ? other : nullptr;
  }

 private:
  const KeyOf& key_of_;
  const Access* first_ = nullptr;
  const Access* second_ = nullptr;
};

/// A conflict is an overlap with a write, within one scope and between different keys. It visits at
/// least one in each scope that has any.
template <class ScopeOf, class KeyOf, class Visit>
void find_conflicts(std::span<Access> accesses, ScopeOf scope_of, KeyOf key_of, Visit visit) {
  std::ranges::sort(accesses, {},
                    [&](const Access& each) { return std::pair(scope_of(each), each.span.begin); });
  for (auto access = accesses.begin(); access != accesses.end();) {
    Furthest all(key_of);
    Furthest writes(key_of);
    for (const auto scope = scope_of(*access);
         access != accesses.end() && scope_of(*access) == scope; ++access) {
      if (const Access* other = (access->writes ? all : writes).conflict_with(*access))
        visit(*other, *access);
      all.add(*access);
      if (access->writes) writes.add(*access);
    }
  }
}

std::monostate whole_group(const Access& /*access*/) { return {}; }
const Comm* comm_of(const Access& access) { return access.by->comm.get(); }
auto stage_of(const Access& access) { return std::pair(comm_of(access), access.by->stage); }

/// A message to self is copied by its Send.
std::uint32_t sequence_of(const Access& access) {
  const GroupedCall& each = *access.by;
  return (each.is_to_self() ? OpSequence::send_to(each.call.root) : each.call.sequence()).index;
}

auto order_of(const Access& access) { return std::pair(stage_of(access), sequence_of(access)); }

/// Where this is equal, each byte is in the same channel.
auto channels_of(const Access& access) {
  const Schedule& schedule = access.by->job.schedule;
  return std::tuple(access.phase, schedule.block_bytes, schedule.chunk_bytes, schedule.channels,
                    schedule.parts);
}

std::string describe(const GroupedCall& each) {
  const Call& call = each.call;
  std::string text = formatted("rank {}'s {}(count {}, {})", each.comm->rank(),
                               name_of(call.collective), call.count, name_of(call.type));
  if (!is_message(call.collective)) return text;
  return formatted("{} {} rank {}", text, call.sequence().sends() ? "to" : "from", call.root);
}

[[noreturn]] void refuse(const Access& one, const Access& other) {
  const Access& writer = one.writes ? one : other;
  const Access& second = one.writes ? other : one;
  fail(ErrorCode::invalid_argument,
       "buffers overlap: {} writes memory that {}{} {} at the same time", describe(*writer.by),
       describe(*second.by), comm_of(one) != comm_of(other) ? ", on another comm," : "",
       second.writes ? "writes" : "reads");
}

/// Waiting for the writer could deadlock, and the old contents may not be what the caller means.
[[noreturn]] void refuse_send(std::span<const GroupedCall> calls, const GroupedCall& send) {
  const auto writer = std::ranges::find_if(calls, [&](const GroupedCall& each) {
    return each.comm == send.comm && each.stage == send.stage &&
           std::ranges::any_of(written_by(each),
                               [&](const Span& span) { return span.overlaps(sent_by(send)); });
  });
  fail(ErrorCode::invalid_argument,
       "buffers overlap: {} reads what {} writes. List the send first for the old contents, or "
       "make it after the group for the new",
       describe(send), describe(*writer));
}

/// How far a host rank has come in the list, or the ranks of a card, whose stages are its kernels.
struct Progress {
  /// What its calls in the current section do.
  struct Section {
    bool sends = false;
    bool receives = false;
    bool sends_a_result = false;
  };

  std::vector<SpanSet> written = std::vector<SpanSet>(1);  ///< By stage.
  int unpaired_sends_to_self = 0;
  /// A section has only sent or only received, so its peers may need a later call beside it.
  bool has_lone_message = false;
  Section section;
};

class Progresses {
 public:
  Progress& of(const GroupedCall& each) {
    const std::optional<int> card = each.comm->card();
    return card ? by_card_[*card] : by_host_comm_[each.comm.get()];
  }

 private:
  std::map<int, Progress> by_card_;
  std::map<const Comm*, Progress> by_host_comm_;
};

/// A section that both sends and receives, such as an uneven all-to-all, needs no earlier call to
/// run beside it. So it can wait for results that it sends.
void begin_stages(std::span<const GroupedCall> section, Progresses& all) {
  for (const GroupedCall& each : section) {
    Progress& progress = all.of(each);
    progress.section.sends |= each.call.collective == Collective::send;
    progress.section.receives |= each.call.collective == Collective::recv;
    progress.section.sends_a_result |= progress.written.back().overlaps(sent_by(each));
  }
  for (const GroupedCall& each : section) {
    Progress& progress = all.of(each);
    const auto [sends, receives, sends_a_result] = std::exchange(progress.section, {});
    progress.has_lone_message |= sends != receives;
    if (sends && sends_a_result && !progress.has_lone_message &&
        progress.unpaired_sends_to_self == 0)
      progress.written.emplace_back();
  }
}

void order_sends(std::span<GroupedCall> calls) {
  Progresses all;
  for (auto first = calls.begin(); first != calls.end();) {
    const auto end = std::find_if(first, calls.end(), [&](const GroupedCall& each) {
      return each.section != first->section;
    });
    const std::span section(std::exchange(first, end), end);
    begin_stages(section, all);
    for (GroupedCall& each : section) {
      Progress& progress = all.of(each);
      each.stage = progress.written.size() - 1;
      if (progress.written.back().overlaps(sent_by(each))) refuse_send(calls, each);
      for (const Span& span : written_by(each)) progress.written.back().add(span);
      if (each.is_to_self() && each.call.count != 0)
        progress.unpaired_sends_to_self += each.call.sequence().sends() ? 1 : -1;
    }
  }
  for (GroupedCall& each : calls) {
    each.needs_snapshot =
        !each.stays_in_place && all.of(each).written[each.stage].overlaps(sent_by(each));
  }
}

/// PyTorch's pipelines greet both neighbours through one buffer.
void discard_replaced_receives(std::span<GroupedCall> calls) {
  using Target = std::tuple<const Comm*, std::uint32_t, const void*, std::uint64_t>;
  std::map<Target, GroupedCall*> last;
  for (GroupedCall& each : calls) {
    const Call& call = each.call;
    if (call.collective != Collective::recv || call.count == 0 || each.is_to_self()) continue;
    GroupedCall*& earlier = last[{each.comm.get(), each.stage, call.output, call.block_bytes()}];
    if (earlier != nullptr) earlier->is_discarded = true;
    earlier = &each;
  }
}

}  // namespace

bool GroupedCall::is_to_self() const {
  return is_message(call.collective) && call.root == comm->rank();
}

void resolve_aliasing(std::span<GroupedCall> calls) {
  if (calls.size() < 2) return;
  std::vector<Access> accesses = accesses_of(calls);
  bool any = false;
  find_conflicts(
      accesses, whole_group, [](const Access& access) { return access.by; },
      [&](const Access&, const Access&) { any = true; });
  if (!any) return;

  find_conflicts(accesses, whole_group, comm_of, refuse);
  order_sends(calls);
  discard_replaced_receives(calls);
  std::erase_if(accesses, [](const Access& access) { return access.by->needs_scratch(); });
  find_conflicts(accesses, stage_of, order_of, refuse);
  find_conflicts(accesses, order_of, channels_of,
                 [](const Access& one, const Access&) { one.by->needs_one_workgroup = true; });
}

}  // namespace riser
