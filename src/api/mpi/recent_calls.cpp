#include "api/mpi/recent_calls.hpp"

#include "api/mpi/cards.hpp"

namespace riser::mpi {
namespace {

bool are_alike(const Buffer& one, const Buffer& other) {
  return one.address == other.address && one.count == other.count && one.type == other.type;
}

}  // namespace

bool RecentCalls::visit_numbers(const RecentCall& recent, const Arguments& arguments,
                                const auto& visit) const {
  const auto visit_list = [&](const Numbers& list) {
    int index = 0;
    while (!list.is_null() && index < ranks_ && visit(list[index])) ++index;
    return index == ranks_;
  };
  const auto visit_lists = [&](const Lists& lists) {
    return visit_list(lists.counts) && (!lists.offsets || visit_list(*lists.offsets));
  };
  return (!recent.has_send_lists || visit_lists(*arguments.send.lists)) &&
         (!recent.has_receive_lists || visit_lists(*arguments.receive.lists));
}

[[gnu::flatten]] RecentCall* RecentCalls::find(const Arguments& arguments) {
  for (RecentCall& recent : calls_) {
    const Arguments& known = recent.arguments;
    if (!are_alike(arguments.receive, known.receive) || arguments.function != known.function ||
        !are_alike(arguments.send, known.send) || arguments.op != known.op ||
        arguments.root != known.root || arguments.form != known.form)
      continue;
    // An error handler may make the very call that has failed.
    if (recent.operation.use_count() > 1) continue;
    auto next = recent.numbers.begin();
    if (!visit_numbers(recent, arguments, [&](MPI_Count number) { return number == *next++; }))
      continue;
    // Any other address may have become a card's.
    return recent.is_surely_on_host || !has_cards() ? &recent : nullptr;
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
  recent.arguments = arguments;
  recent.arguments.send.lists = recent.arguments.receive.lists = nullptr;
  recent.has_send_lists = arguments.send.lists != nullptr && exchange.send.blocks() != 0;
  recent.has_receive_lists = arguments.receive.lists != nullptr && exchange.receive.blocks() != 0;
  recent.is_surely_on_host = exchange.is_surely_on_host;
  recent.operation.reset();
  recent.numbers.clear();
  visit_numbers(recent, arguments, [&](MPI_Count number) {
    recent.numbers.push_back(number);
    return true;
  });
  return recent;
}

void RecentCalls::drop(const Operation& operation) {
  std::erase_if(calls_, [&](const RecentCall& each) { return each.operation.get() == &operation; });
}

}  // namespace riser::mpi
