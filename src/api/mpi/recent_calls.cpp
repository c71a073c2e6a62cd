#include "api/mpi/recent_calls.hpp"

#include "api/mpi/cards.hpp"
#include "api/mpi/host_addresses.hpp"

namespace riser::mpi {
namespace {

/// Whether it is free to run, and differs at most in its addresses and counts.
bool is_of_kind(const RecentCall& recent, const Arguments& arguments) {
  const Arguments& known = recent.arguments;
  // An error handler may make the very call that has failed.
  return arguments.function == known.function && arguments.receive.type == known.receive.type &&
         arguments.op == known.op && arguments.send.type == known.send.type &&
         arguments.root == known.root && arguments.form == known.form &&
         recent.operation.use_count() <= 1;
}

/// Nothing if either address has a meaning of its own that the other lacks.
std::optional<std::intptr_t> shift_between(const void* from, const void* to) {
  const auto is_plain = [](const void* address) {
    return address != nullptr && address != MPI_IN_PLACE;
  };
  if (from != to && !(is_plain(from) && is_plain(to))) return std::nullopt;
  return reinterpret_cast<std::intptr_t>(to) - reinterpret_cast<std::intptr_t>(from);
}

/// Says whether it has taken these buffers. Where the two overlap, the plan depends on how.
[[gnu::noinline, gnu::flatten]] bool move_buffers(RecentCall& recent, const Arguments& arguments) {
  Arguments& known = recent.arguments;
  const auto send_shift = shift_between(known.send.address, arguments.send.address);
  const auto receive_shift = shift_between(known.receive.address, arguments.receive.address);
  if (!send_shift || !receive_shift || (recent.operation && !recent.operation->can_move()))
    return false;
  const auto moved = [](const Span& span, std::intptr_t shift) {
    return Span{span.begin + shift, span.end + shift};
  };
  const Span send = moved(recent.send_hull, *send_shift);
  const Span receive = moved(recent.receive_hull, *receive_shift);
  if (send.overlaps(receive) || recent.send_hull.overlaps(recent.receive_hull)) return false;
  const bool is_sure =
      (send.empty() || is_surely_on_host(send)) && (receive.empty() || is_surely_on_host(receive));
  if (!is_sure && has_cards()) return false;

  const Shifts shifts{*send_shift, *receive_shift};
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

bool RecentCalls::visit_numbers(const RecentCall& recent, const Arguments& arguments,
                                const auto& visit) const {
  const auto visit_list = [&](const Numbers& list) {
    int index = 0;
    while (!list.is_null() && index < membership_.size && visit(list[index])) ++index;
    return index == membership_.size;
  };
  const auto visit_lists = [&](const Lists& lists) {
    return visit_list(lists.counts) && (!lists.offsets || visit_list(*lists.offsets));
  };
  return (!recent.has_send_lists || visit_lists(*arguments.send.lists)) &&
         (!recent.has_receive_lists || visit_lists(*arguments.receive.lists));
}

bool RecentCalls::has_same_counts(const RecentCall& recent, const Arguments& arguments) const {
  // In place, the lists of what is sent may point anywhere.
  if (recent.has_send_lists && arguments.send.address == MPI_IN_PLACE) return false;
  auto next = recent.numbers.begin();
  return arguments.receive.count == recent.arguments.receive.count &&
         arguments.send.count == recent.arguments.send.count &&
         visit_numbers(recent, arguments, [&](MPI_Count number) { return number == *next++; });
}

[[gnu::flatten]] RecentCall* RecentCalls::find(const Arguments& arguments) {
  for (RecentCall& recent : calls_) {
    if (is_of_kind(recent, arguments) && has_same_counts(recent, arguments) &&
        takes_buffers(recent, arguments))
      return &recent;
  }
  return renew(arguments);
}

/// Gives the last of a kind these counts, if the kind has no room for another.
[[gnu::noinline, gnu::flatten]] RecentCall* RecentCalls::renew(const Arguments& arguments) {
  const Traits& traits = traits_of(arguments.function);
  if (traits.pattern != Pattern::uneven || traits.shape.reduces) return nullptr;
  int count = 0;
  for (RecentCall& recent : calls_) {
    if (!is_of_kind(recent, arguments) || ++count < kMostOfAKind) continue;
    ServedCall& call = *recent.operation;
    if (!call.renew(arguments, membership_) || !can_keep(arguments, call.exchange())) {
      drop(call);
      return nullptr;
    }
    note(recent, arguments, call.exchange());
    return &recent;
  }
  return nullptr;
}

bool RecentCalls::can_keep(const Arguments& arguments, const Exchange& exchange) {
  const auto is_lasting = [](const Operand& operand) {
    return operand.blocks() == 0 || is_predefined(operand.first.type);
  };
  return is_lasting(exchange.send) && is_lasting(exchange.receive) && !exchange.is_on_card() &&
         (exchange.is_surely_on_host || !has_cards()) &&
         !(exchange.traits->shape.reduces && is_programs_own(arguments.op));
}

RecentCall& RecentCalls::add(const Arguments& arguments, const Exchange& exchange) {
  RecentCall& recent =
      calls_.size() < kMostCalls ? calls_.emplace_back() : calls_[oldest_++ % kMostCalls];
  recent.operation.reset();
  note(recent, arguments, exchange);
  return recent;
}

void RecentCalls::note(RecentCall& recent, const Arguments& arguments,
                       const Exchange& exchange) const {
  recent.arguments = arguments;
  recent.arguments.send.lists = recent.arguments.receive.lists = nullptr;
  recent.has_send_lists = arguments.send.lists != nullptr && exchange.send.blocks() != 0;
  recent.has_receive_lists = arguments.receive.lists != nullptr && exchange.receive.blocks() != 0;
  recent.is_surely_on_host = exchange.is_surely_on_host;
  recent.send_hull = exchange.send.hull();
  recent.receive_hull = exchange.receive.hull();
  recent.numbers.clear();
  visit_numbers(recent, arguments, [&](MPI_Count number) {
    recent.numbers.push_back(number);
    return true;
  });
}

void RecentCalls::drop(const Operation& operation) {
  std::erase_if(calls_, [&](const RecentCall& each) { return each.operation.get() == &operation; });
}

}  // namespace riser::mpi
