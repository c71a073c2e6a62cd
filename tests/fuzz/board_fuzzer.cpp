// Fuzzes: src/watch/board.cpp src/watch/diagnosis.cpp src/watch/progress.cpp src/watch/report.cpp
// Fuzzes: src/exec/call.cpp src/watch/mirror.cpp
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <cstring>

#include "cli/status.hpp"
#include "watch/diagnosis.hpp"
#include "watch/mirror.hpp"

namespace riser {
namespace {

void scribble(FuzzedDataProvider& input, void* memory, std::size_t bytes) {
  const auto start = input.ConsumeIntegralInRange<std::size_t>(0, bytes - 1);
  input.ConsumeRandomLengthString(bytes - start)
      .copy(static_cast<char*>(memory) + start, bytes - start);
}

/// Most of a board is padding, so changes are steered to where they matter.
void change(FuzzedDataProvider& input, const Board& board) {
  const int rank = input.ConsumeIntegralInRange(0, board.size() - 1);
  const OpSequence sequence{input.ConsumeIntegralInRange(0U, OpSequence::count(board.size()) - 1)};
  SequenceLog& log = *board.journal(rank).log(sequence);
  switch (input.ConsumeIntegralInRange(0, 3)) {
    case 0:
      board.seat(rank).standing = {static_cast<Presence>(input.ConsumeIntegralInRange(0, 10)), 9};
      return;
    case 1:
      return scribble(input, &board.seat(rank), sizeof(Seat));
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

/// Letters from another node: what this board would say of the last rank, damaged and sent back.
void hear_letters(FuzzedDataProvider& input, const Board& board) {
  Roster roster;
  for (int rank = 0; rank < board.size(); ++rank) roster.add(rank, 1);
  const int last = board.size() - 1;
  std::vector<std::string> letters{input.ConsumeRandomLengthString()};
  Mirror(board, roster, last, 0).tell(Mirror::Scope::all, [&](const std::string& letter) {
    letters.push_back(letter);
  });
  Mirror listener(board, roster, 0, last);
  const Standing own = board.seat(0).standing;
  for (std::string& letter : letters) {
    if (!letter.empty() && input.ConsumeBool()) scribble(input, letter.data(), letter.size());
    try {
      listener.hear(letter);
    } catch (const Error&) {
      continue;
    }
  }
  if (board.seat(0).standing != own) std::abort();
}

void read_board(FuzzedDataProvider& input) {
  const int ranks = input.ConsumeIntegralInRange(1, 4);
  const std::size_t bytes = Board::bytes(ranks);
  const std::unique_ptr<void, decltype(&std::free)> owner(std::aligned_alloc(4096, bytes),
                                                          std::free);
  const std::span memory(static_cast<std::byte*>(std::memset(owner.get(), 0, bytes)), bytes);
  Board::format(memory, ranks);
  const bool whole = !input.ConsumeBool();
  if (!whole) scribble(input, memory.data(), 64);
  const Board board(
      memory.first(whole ? bytes : bytes - input.ConsumeIntegralInRange<std::size_t>(0, bytes)));
  while (input.remaining_bytes() > 0) {
    input.PickValueInArray({change, change, change, hear_letters})(input, board);
  }

  const std::vector jobs{report_on(board, 3)};
  for (const char letter : cli::status_as_text(jobs) + cli::status_as_json(jobs)) {
    if (letter != '\n' && (letter < ' ' || letter > '~')) std::abort();
  }
  find_mismatch(board, 0);
  find_dispute(board, 0);
  find_desertion(board, 0);
  find_killing(board);
}

}  // namespace
}  // namespace riser

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  FuzzedDataProvider input(data, size);
  riser::read_board(input);
  return 0;
} catch (const riser::Error&) {
  return 0;
}
