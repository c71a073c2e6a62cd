#include "api/mpi/recent_calls.hpp"

#include "api/mpi/cards.hpp"
#include "api/mpi/host_addresses.hpp"
#include "api/mpi/type_cache.hpp"

namespace riser::mpi {
namespace {

/// A larger call takes far longer than its planning.
constexpr MPI_Count kMostCallBytes = 256 << 10;
constexpr MPI_Count kBytesOfAnyCall = 2 << 10;
constexpr MPI_Count kMostAddedBytes = 1 << 20;
/// As many as can be kept.
constexpr std::size_t kMostSeen = kMostAddedBytes / kBytesOfAnyCall;

/// An operation needs nothing of the kind, since a kept call only hands its handle to MPI.
std::optional<std::uint64_t> types_freed_for(const Exchange& exchange) {
  const auto is_lasting = [](const Operand& operand) {
    return operand.blocks() == 0 || is_predefined(operand.first.type);
  };
  if (is_lasting(exchange.send) && is_lasting(exchange.receive)) return std::nullopt;
  return types_freed.load();
}

/// About what its stages and its scratch memory take at most.
MPI_Count bytes_to_keep(const Exchange& exchange) {
  MPI_Count bytes = kBytesOfAnyCall;
  for (const Operand* operand : {&exchange.send, &exchange.receive}) {
    if (operand->blocks() != 0 && operand->uneven.empty())
      bytes += operand->leading(operand->blocks()).bytes();
    for (const Elements& block : operand->uneven)
      bytes += block.bytes() + MPI_Count{sizeof(StageCall)};
  }
  if (!exchange.traits->shape.reduces) return bytes;
  // It may collect a contribution from each rank, gaps and all.
  const Elements& block = exchange.source().first;
  return std::max(bytes, exchange.ranks * block.count * with_padding(block).layout.reach);
}

/// The others have meanings of their own.
bool is_plain(const void* address) { return address != nullptr && address != MPI_IN_PLACE; }

std::intptr_t shift_between(const Buffer& from, const Buffer& to) {
  return reinterpret_cast<std::intptr_t>(to.address) -
         reinterpret_cast<std::intptr_t>(from.address);
}

/// Says whether it has taken these buffers. Where the two overlap, the stages depend on how.
[[gnu::noinline, gnu::flatten]] bool move_buffers(RecentCall& recent, const Arguments& arguments) {
  Arguments& known = recent.arguments;
  if (recent.operation && !recent.operation->can_move()) return false;
  const Shifts shifts{shift_between(known.send, arguments.send),
                      shift_between(known.receive, arguments.receive)};
  const auto moved = [](const Span& span, std::intptr_t shift) {
    return Span{span.begin + shift, span.end + shift};
  };
  const Span send = moved(recent.send_hull, shifts.send);
  const Span receive = moved(recent.receive_hull, shifts.receive);
  if (send.overlaps(receive) || recent.send_hull.overlaps(recent.receive_hull)) return false;
  const bool is_sure =
      (send.empty() || is_surely_on_host(send)) && (receive.empty() || is_surely_on_host(receive));
  if (!is_sure && has_cards()) return false;

  recent.operation ? recent.operation->move_buffers(shifts) : recent.call.move_buffers(shifts);
  known.send.address = arguments.send.address;
  known.receive.address = arguments.receive.address;
  recent.send_hull = send;
  recent.receive_hull = receive;
  recent.is_surely_on_host = is_sure;
  return true;
}

bool takes_buffers(RecentCall& recent, const Arguments& arguments) {
  if (arguments.receive.address != recent.arguments.receive.address ||
      arguments.send.address != recent.arguments.send.address)
    return move_buffers(recent, arguments);
  // Any other address may have become a card's.
  return recent.is_surely_on_host || !has_cards();
}

}  // namespace

bool RecentCalls::visit_numbers(const Arguments& arguments, const auto& visit) const {
  if (arguments.send.lists == nullptr && arguments.receive.lists == nullptr) return true;
  // Lists that MPI ignores may point anywhere, and those for neighbours have other lengths.
  const Traits& traits = traits_of(arguments.function);
  if (traits.pattern == Pattern::neighbours ||
      (traits.shape.has_root() && arguments.root != membership_.rank))
    return true;
  const auto visit_list = [&](const Numbers& list) {
    int index = 0;
    while (!list.is_null() && index < membership_.size && visit(list[index])) ++index;
    return index == membership_.size;
  };
  const auto visit_lists = [&](const Buffer& buffer) {
    const Lists* lists = buffer.lists;
    return lists == nullptr || buffer.address == MPI_IN_PLACE ||
           (visit_list(lists->counts) && (!lists->offsets || visit_list(*lists->offsets)));
  };
  return visit_lists(arguments.send) && visit_lists(arguments.receive);
}

std::uint64_t RecentCalls::hash_of(const Arguments& arguments) const {
  std::uint64_t hash = static_cast<int>(arguments.function) << 2 | static_cast<int>(arguments.form);
  const auto add = [&]<class Value>(Value value) {
    hash = hash * kGoldenRatio + std::hash<Value>()(value);
    return true;
  };
  add(arguments.op);
  add(arguments.root);
  for (const Buffer* buffer : {&arguments.send, &arguments.receive}) {
    add(buffer->type);
    add(static_cast<std::uint64_t>(buffer->count) << 1 | (is_plain(buffer->address) ? 1 : 0));
  }
  visit_numbers(arguments, add);
  return hash;
}

bool RecentCalls::is_alike(const RecentCall& recent, const Arguments& arguments) const {
  const Arguments& known = recent.arguments;
  const auto are_alike = [](const Buffer& one, const Buffer& other) {
    return one.count == other.count && one.type == other.type &&
           (one.address == other.address || (is_plain(one.address) && is_plain(other.address)));
  };
  auto next = recent.numbers.begin();
  return !recent.is_dropped && arguments.function == known.function &&
         are_alike(arguments.receive, known.receive) && are_alike(arguments.send, known.send) &&
         arguments.op == known.op && arguments.root == known.root && arguments.form == known.form &&
         (!recent.types_freed || recent.types_freed == types_freed.load()) &&
         visit_numbers(arguments, [&](MPI_Count number) { return number == *next++; });
}

[[gnu::noinline, gnu::flatten]] RecentCall* RecentCalls::look_up(const Arguments& arguments) {
  const auto entry = calls_.find(hash_of(arguments));
  if (entry == calls_.end() || !is_alike(entry->second, arguments)) return nullptr;
  if (last_ != nullptr) last_->next = &entry->second;
  return &entry->second;
}

[[gnu::flatten]] RecentCall* RecentCalls::find(const Arguments& arguments) {
  // Only a communicator that is served has any, and then lists have its size.
  if (calls_.empty()) return nullptr;
  RecentCall* recent = last_ != nullptr ? last_->next : nullptr;
  if (recent == nullptr || !is_alike(*recent, arguments)) recent = look_up(arguments);
  if (recent == nullptr) return nullptr;
  last_ = recent;
  // An error handler may make the very call that has failed.
  return recent->operation.use_count() <= 1 && takes_buffers(*recent, arguments) ? recent : nullptr;
}

/// It counts as seen from now on.
bool RecentCalls::was_seen(std::uint64_t hash) {
  const std::size_t bit = hash * kGoldenRatio >> (64 - kSeenBits);
  if (seen_[bit]) return true;
  if (++seen_count_ % kMostSeen == 0) seen_.reset();
  seen_[bit] = true;
  return false;
}

RecentCall* RecentCalls::keep(const Arguments& arguments, const Exchange& exchange) {
  const std::optional<std::uint64_t> freed = types_freed_for(exchange);
  const std::uint64_t hash = hash_of(arguments);
  if (!was_seen(hash + freed.value_or(0))) return nullptr;
  const MPI_Count bytes = bytes_to_keep(exchange);
  if (arguments.function == Function::Alltoallw || bytes > kMostCallBytes ||
      exchange.is_on_card() || (!exchange.is_surely_on_host && has_cards()))
    return nullptr;

  if (added_bytes_ > kMostAddedBytes) clear();
  added_bytes_ += bytes;
  RecentCall& recent = calls_[hash];
  recent.is_dropped = false;
  recent.arguments = arguments;
  recent.arguments.send.lists = recent.arguments.receive.lists = nullptr;
  recent.types_freed = freed;
  recent.is_surely_on_host = exchange.is_surely_on_host;
  recent.send_hull = exchange.send.hull();
  recent.receive_hull = exchange.receive.hull();
  recent.operation.reset();
  recent.numbers.clear();
  visit_numbers(arguments, [&](MPI_Count number) {
    recent.numbers.push_back(number);
    return true;
  });
  return &recent;
}

/// Its entry stays, since others may point to it.
void RecentCalls::drop(const Arguments& arguments) {
  const auto entry = calls_.find(hash_of(arguments));
  if (entry == calls_.end()) return;
  entry->second.is_dropped = true;
  entry->second.operation.reset();
}

void RecentCalls::clear() {
  last_ = nullptr;
  calls_.clear();
  added_bytes_ = 0;
}

}  // namespace riser::mpi
