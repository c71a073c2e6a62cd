// Fuzzes: src/status/status_table.cpp src/status/diagnosis.cpp src/status/ops.cpp
// Fuzzes: src/status/report.cpp src/status/finding.cpp src/ras/status_sync.cpp
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <cstring>

#include "cli/status.hpp"
#include "ras/status_sync.hpp"
#include "status/diagnosis.hpp"

namespace riser {
namespace {

void scribble(FuzzedDataProvider& input, void* memory, std::size_t bytes) {
  const auto start = input.ConsumeIntegralInRange<std::size_t>(0, bytes - 1);
  input.ConsumeRandomLengthString(bytes - start)
      .copy(static_cast<char*>(memory) + start, bytes - start);
}

/// Most of a status table is padding, so changes are steered to where they matter.
void change(FuzzedDataProvider& input, const StatusTable& table) {
  const int rank = input.ConsumeIntegralInRange(0, table.size() - 1);
  const OpSequence sequence{input.ConsumeIntegralInRange(0U, OpSequence::count(table.size()) - 1)};
  SequenceLog& log = *table.journal(rank).log(sequence);
  switch (input.ConsumeIntegralInRange(0, 3)) {
    case 0:
      table.status(rank).state = {static_cast<Presence>(input.ConsumeIntegralInRange(0, 10)), 9};
      return;
    case 1:
      return scribble(input, &table.status(rank), sizeof(RankStatus));
    case 2:
      return scribble(input, &log, sizeof log);
    default:
      std::ranges::fill(log.finished_channels, log.started++);
      const ccnuma::Tag bits{input.ConsumeIntegral<std::uint64_t>(),
                             input.ConsumeIntegral<std::uint32_t>()};
      log.recent[log.started % SequenceLog::kRecent] =
          numbered(Signature::unpack(bits).pack(), log.started);
  }
}

/// Messages from another node: what this status table would say of the last rank, damaged and sent
/// back.
void hear_messages(FuzzedDataProvider& input, const StatusTable& table) {
  RankDirectory directory;
  for (int rank = 0; rank < table.size(); ++rank) directory.add(rank, {});
  const int last = table.size() - 1;
  std::vector<std::string> messages{input.ConsumeRandomLengthString()};
  StatusSync(table, directory, last, 0)
      .send_updates(StatusSync::Scope::all,
                    [&](const std::string& message) { messages.push_back(message); });
  StatusSync listener(table, directory, 0, last);
  const RankState own = table.status(0).state;
  for (std::string& message : messages) {
    if (!message.empty() && input.ConsumeBool()) scribble(input, message.data(), message.size());
    try {
      listener.receive(message);
    } catch (const Error&) {
      continue;
    }
  }
  if (table.status(0).state != own) std::abort();
}

void read_table(FuzzedDataProvider& input) {
  const int ranks = input.ConsumeIntegralInRange(1, 4);
  const std::size_t bytes = StatusTable::bytes(ranks);
  const std::unique_ptr<void, decltype(&std::free)> owner(std::aligned_alloc(4096, bytes),
                                                          std::free);
  const std::span memory(static_cast<std::byte*>(std::memset(owner.get(), 0, bytes)), bytes);
  StatusTable::format(memory, ranks);
  const bool whole = !input.ConsumeBool();
  if (!whole) scribble(input, memory.data(), 64);
  const StatusTable table(
      memory.first(whole ? bytes : bytes - input.ConsumeIntegralInRange<std::size_t>(0, bytes)));
  while (input.remaining_bytes() > 0) {
    input.PickValueInArray({change, change, change, hear_messages})(input, table);
  }

  const std::vector jobs{report_on(table, 3)};
  for (const char character : cli::status_as_text(jobs) + cli::status_as_json(jobs)) {
    if (character != '\n' && (character < ' ' || character > '~')) std::abort();
  }
  find_mismatch(table, 0);
  find_reported_mismatch(table, 0);
  find_absence(table, 0);
  find_killed_rank(table);
}

}  // namespace
}  // namespace riser

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  FuzzedDataProvider input(data, size);
  riser::read_table(input);
  return 0;
} catch (const riser::Error&) {
  return 0;
}
