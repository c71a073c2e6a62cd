#include "comm/validation.hpp"

#include <cstdint>

#include "base/error.hpp"
#include "base/names.hpp"
#include "hip/card.hpp"

namespace riser {
namespace {

/// No address space is larger, and offsets below it cannot overflow.
constexpr std::uint64_t kMaxBufferBytes = std::uint64_t{1} << 56;

void validate_buffer(const void* buffer, const char* name, bool on_card) {
  if (buffer == nullptr) fail(ErrorCode::invalid_argument, "{} is null", name);
  if (on_card && !hip::knows_pointer(buffer)) {
    fail(ErrorCode::invalid_argument,
         "{} ({}) is plain host memory, but the communicator is on a card", name, buffer);
  }
}

/// In place, the input is the whole output, or for a gather the rank's own block of it.
void validate_overlap(const Call& call, int rank, std::uint64_t output_blocks) {
  const auto input = reinterpret_cast<std::uintptr_t>(call.input);
  const auto output = reinterpret_cast<std::uintptr_t>(call.output);
  const std::uint64_t bytes = call.block_bytes();
  const bool apart = input + bytes <= output || output + output_blocks * bytes <= input;
  const std::uint64_t in_place_offset = call.collective == Collective::gather ? rank * bytes : 0;
  if (apart || input == output + in_place_offset) return;
  fail(ErrorCode::invalid_argument,
       "sendbuff overlaps recvbuff; in place, sendbuff must be {} bytes after recvbuff",
       in_place_offset);
}

}  // namespace

void validate_membership(int rank, int ranks) {
  if (ranks < 1 || ranks > kMaxRanks) {
    fail(ErrorCode::invalid_argument, "nranks is {}, but it must be from 1 to {}", ranks,
         kMaxRanks);
  }
  if (rank < 0 || rank >= ranks) {
    fail(ErrorCode::invalid_argument, "rank is {}, but it must be from 0 to {}", rank, ranks - 1);
  }
}

std::optional<int> validated_card(std::optional<int> card) {
  if (card && (*card < 0 || *card >= hip::card_count())) {
    fail(ErrorCode::invalid_argument, "there is no device {}: {} cards are visible", *card,
         hip::card_count());
  }
  return card;
}

void validate_call(const Call& call, int rank, int ranks, bool on_card) {
  if (static_cast<std::size_t>(call.type) >= kValueCount<DataType>) {
    fail(ErrorCode::invalid_argument, "datatype {} is unknown", static_cast<int>(call.type));
  }
  if (static_cast<std::size_t>(call.op) >= kValueCount<ReduceOp>) {
    fail(ErrorCode::invalid_argument, "op {} is unknown", static_cast<int>(call.op));
  }
  if (call.root < 0 || call.root >= ranks) {
    fail(ErrorCode::invalid_argument, "root is {}, but it must be from 0 to {}", call.root,
         ranks - 1);
  }
  const std::uint64_t output_blocks = call.collective == Collective::gather ? ranks : 1;
  std::uint64_t bytes = 0;
  if (__builtin_mul_overflow(call.count, output_blocks * element_bytes(call.type), &bytes) ||
      bytes > kMaxBufferBytes) {
    fail(ErrorCode::invalid_argument, "count {} is larger than any buffer", call.count);
  }
  if (call.count == 0) return;

  const bool reads = call.collective != Collective::broadcast || rank == call.root;
  const bool writes = call.collective != Collective::gather || rank == call.root;
  if (reads) validate_buffer(call.input, "sendbuff", on_card);
  if (writes) validate_buffer(call.output, "recvbuff", on_card);
  if (reads && writes) validate_overlap(call, rank, output_blocks);
}

}  // namespace riser
