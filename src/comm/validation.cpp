#include "comm/validation.hpp"

#include <cstdint>
#include <cstdlib>

#include "base/error.hpp"
#include "base/names.hpp"
#include "collectives/shape.hpp"
#include "comm/spans.hpp"
#include "hip/card.hpp"

namespace riser {
namespace {

/// 16 TiB, so that a count fits its signature and no offset overflows.
constexpr std::uint64_t kMaxBufferBytes = std::uint64_t{1} << Signature::kCountBits;

struct Range {
  const void* first;
  std::uint64_t bytes;
  const char* name;
};

[[noreturn, gnu::noinline]] void refuse_overlap(const char* input, const char* output,
                                                std::int64_t shift) {
  fail(ErrorCode::invalid_argument, "{} overlaps {}; in place, {} must be {} bytes after {}", input,
       output, shift < 0 ? output : input, std::abs(shift), shift < 0 ? input : output);
}

/// In place, `input` starts `shift` bytes after `output`.
void validate_overlap(const Range& input, const Range& output, std::int64_t shift) {
  const Span from = Span::of(input.first, input.bytes);
  const Span to = Span::of(output.first, output.bytes);
  if (from.begin != to.begin + shift && from.overlaps(to))
    refuse_overlap(input.name, output.name, shift);
}

[[gnu::noinline]] void examine_buffer(const void* buffer, const char* name) {
  if (buffer == nullptr) fail(ErrorCode::invalid_argument, "{} is null", name);
  if (!hip::knows_pointer(buffer)) {
    fail(ErrorCode::invalid_argument,
         "{} ({}) is plain host memory, but the communicator is on a card", name, buffer);
  }
}

}  // namespace

void validate_buffer(const void* buffer, const char* name, bool on_card) {
  if (buffer == nullptr || on_card) examine_buffer(buffer, name);
}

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

Extents validate_shape(const Call& call, int rank, int ranks) {
  if (static_cast<std::size_t>(call.type) >= kValueCount<DataType>) {
    fail(ErrorCode::invalid_argument, "datatype {} is unknown", static_cast<int>(call.type));
  }
  if (static_cast<std::size_t>(call.op) >= kValueCount<ReduceOp>) {
    fail(ErrorCode::invalid_argument, "op {} is unknown", static_cast<int>(call.op));
  }
  if (call.root < 0 || call.root >= ranks) {
    fail(ErrorCode::invalid_argument, "{} is {}, but it must be from 0 to {}",
         is_message(call.collective) ? "peer" : "root", call.root, ranks - 1);
  }
  const Shape shape = shape_of(call.collective);

  std::uint64_t bytes = 0;
  if (__builtin_mul_overflow(call.count, shape.most_blocks(ranks) * element_bytes(call.type),
                             &bytes) ||
      bytes >= kMaxBufferBytes) {
    fail(ErrorCode::invalid_argument, "count {} is larger than any buffer", call.count);
  }

  const std::uint64_t block = call.block_bytes();
  return {block * shape.input_blocks(ranks, rank == call.root),
          block * shape.output_blocks(ranks, rank == call.root),
          shape.in_place_shift(rank) * static_cast<std::int64_t>(block)};
}

[[gnu::flatten]] void validate_buffers(const Call& call, const Extents& extents, bool on_card) {
  const Range input{call.input, extents.input_bytes, "sendbuff"};
  const Range output{call.output, extents.output_bytes, "recvbuff"};
  if (input.bytes != 0) validate_buffer(input.first, input.name, on_card);
  if (output.bytes == 0) return;
  validate_buffer(output.first, output.name, on_card);
  if (input.bytes != 0) validate_overlap(input, output, extents.in_place_shift);
  // Each workgroup reads the scalar when it starts, by which time another may have written there.
  if (on_card && call.factor && call.factor->address != nullptr &&
      Span::of(call.factor->address, element_bytes(call.type))
          .overlaps(Span::of(output.first, output.bytes)))
    fail(ErrorCode::invalid_argument, "the device scalar of op overlaps recvbuff");
  if (call.bias == nullptr) return;
  validate_buffer(call.bias, "bias", on_card);
  validate_overlap({call.bias, output.bytes, "bias"}, output, 0);
}

}  // namespace riser
