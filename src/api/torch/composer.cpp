#include "api/torch/composer.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "collectives/shape.hpp"
#include "comm/validation.hpp"

namespace riser::pytorch {
namespace {

using Kind = ElementType::Kind;
using Op = Reducer::Op;
using Tensors = Composer::Tensors;

constexpr auto kRefused = ErrorCode::invalid_argument;

Tensors only(const Tensor& tensor) { return {&tensor, 1}; }

std::uint64_t count_of(Tensors tensors) {
  return std::transform_reduce(tensors.begin(), tensors.end(), std::uint64_t{0}, std::plus(),
                               std::mem_fn(&Tensor::count));
}

bool is_even(Tensors tensors) {
  return std::ranges::adjacent_find(tensors, std::not_equal_to(), &Tensor::count) == tensors.end();
}

void require_type(Tensors tensors, const ElementType& element) {
  for (const Tensor& tensor : tensors) {
    if (tensor.element.name != element.name)
      fail(kRefused, "the tensors mix the types {} and {}", element.name, tensor.element.name);
  }
}

void require_blocks(Tensors tensors, std::size_t blocks, const Tensor& block, const char* side) {
  require_type(tensors, block.element);
  if (tensors.size() != 1 && tensors.size() != blocks)
    fail(kRefused, "there are {} {} tensors for {} ranks", tensors.size(), side, blocks);
  const std::uint64_t needed = block.count * blocks / tensors.size();
  for (const Tensor& tensor : tensors) {
    if (tensor.count != needed)
      fail(kRefused, "an {} tensor has {} elements, but it needs {}", side, tensor.count, needed);
  }
}

void require_own_memory(Tensors outputs) {
  if (!overlap_among(outputs)) return;
  fail(kRefused,
       "elements of the output share memory, as after expand() or in a list that repeats a "
       "tensor; clone it");
}

/// Nothing for a bitwise operation, which the executors lack.
std::optional<ReduceOp> native_op(Op op, const ElementType& element) {
  const Kind kind = element.kind;
  const bool real = kind == Kind::floating || kind == Kind::integer;
  if (kind == Kind::boolean) {
    if (op == Op::sum || op == Op::max || op == Op::bor) return ReduceOp::max;
    if (op == Op::product || op == Op::min || op == Op::band) return ReduceOp::min;
    if (op == Op::bxor) return std::nullopt;
  } else if (op == Op::band || op == Op::bor || op == Op::bxor) {
    if (kind == Kind::integer || kind == Kind::integer_bytes) return std::nullopt;
  } else if (op == Op::premul_sum) {
    if (kind == Kind::floating || kind == Kind::complex) return ReduceOp::sum;
  } else if (op == Op::sum || op == Op::avg) {
    if (real || kind == Kind::complex) return op == Op::sum ? ReduceOp::sum : ReduceOp::avg;
  } else if (real) {
    return op == Op::product ? ReduceOp::prod : op == Op::min ? ReduceOp::min : ReduceOp::max;
  }
  constexpr std::array kNames{"SUM",  "AVG", "PRODUCT", "MIN",       "MAX",
                              "BAND", "BOR", "BXOR",    "PREMUL_SUM"};
  fail(kRefused, "ReduceOp.{} cannot reduce tensors of type {}",
       kNames.at(static_cast<std::size_t>(op)), element.name);
}

void combine_bits(Op op, std::span<std::byte> result, const std::byte* more) {
  const auto apply = [&](auto combine) {
    std::transform(result.begin(), result.end(), more, result.begin(), combine);
  };
  if (op == Op::band) return apply(std::bit_and());
  return op == Op::bor ? apply(std::bit_or()) : apply(std::bit_xor());
}

}  // namespace

void Composer::all_reduce(const Tensor& tensor, const Reducer& reducer) {
  collective(Collective::all_reduce, only(tensor), only(tensor), tensor, 0, reducer);
}

void Composer::reduce(const Tensor& tensor, const Reducer& reducer, std::int64_t root) {
  collective(Collective::reduce, only(tensor), only(tensor), tensor, valid_rank(root, "dst"),
             reducer);
}

void Composer::reduce_scatter(const Tensor& output, Tensors inputs, const Reducer& reducer) {
  if (is_even(inputs) || std::ssize(inputs) != size_)
    return collective(Collective::reduce_scatter, only(output), inputs, output, 0, reducer);
  require_type(inputs, output.element);
  set_purpose(Purpose::uneven_reduce_scatter);
  std::vector<Tensor> blocks;
  blocks.reserve(size_);
  for (const Tensor& input : inputs) blocks.push_back(apart(input, only(output)));
  for (int root = 0; root < size_; ++root)
    collective(Collective::reduce, only(output), only(blocks[root]), blocks[root], root, reducer);
}

void Composer::broadcast(const Tensor& tensor, std::int64_t root) {
  // The root's tensor is only read.
  const Tensor own = valid_rank(root, "src") == rank_ ? readable(only(tensor)) : tensor;
  collective(Collective::broadcast, only(own), only(own), own, static_cast<int>(root));
}

void Composer::all_gather(Tensors outputs, const Tensor& input) {
  if (is_even(outputs) || std::ssize(outputs) != size_)
    return collective(Collective::all_gather, outputs, only(input), input);
  require_type(outputs, input.element);
  require_blocks(only(outputs[rank_]), 1, input, "output");
  require_own_memory(outputs);
  set_purpose(Purpose::uneven_all_gather);
  const Tensor own = apart(input, outputs);
  for (int root = 0; root < size_; ++root)
    collective(Collective::broadcast, only(outputs[root]), only(own), outputs[root], root);
}

void Composer::gather(Tensors outputs, const Tensor& input, std::int64_t root) {
  collective(Collective::gather, outputs, only(input), input, valid_rank(root, "dst"));
}

void Composer::scatter(const Tensor& output, Tensors inputs, std::int64_t root) {
  collective(Collective::scatter, only(output), inputs, output, valid_rank(root, "src"));
}

void Composer::all_to_all(Tensors outputs, Tensors inputs) {
  if (std::ssize(outputs) != size_ || std::ssize(inputs) != size_) {
    fail(kRefused, "there are {} input and {} output tensors for {} ranks", inputs.size(),
         outputs.size(), size_);
  }
  require_type(inputs, inputs.front().element);
  require_type(outputs, inputs.front().element);
  require_own_memory(outputs);
  exchange(outputs, inputs);
}

void Composer::all_to_all(const Tensor& output, Splits output_splits, const Tensor& input,
                          Splits input_splits) {
  require_type(only(output), input.element);
  const std::vector<Tensor> inputs = split(readable(only(input)), input_splits, "input");
  const std::vector<Tensor> outputs = split(writable(only(output)), output_splits, "output");
  if (!output_splits.sizes.empty() || !input_splits.sizes.empty()) return exchange(outputs, inputs);
  const auto whole = [](const std::vector<Tensor>& blocks) {
    return Tensor{blocks.front().data, blocks.front().element, count_of(blocks)};
  };
  collective(Collective::all_to_all, only(whole(outputs)), only(whole(inputs)), inputs.front());
}

void Composer::barrier() {
  const Tensor token{scratch(1), kByte, 1};
  *token.data = {};
  set_purpose(Purpose::barrier);
  all_reduce(token, {});
}

void Composer::send(const Tensor& tensor, int peer, int tag) {
  operation_.is_collective = false;
  const Message message{true,           valid_rank(peer, "dst"), tag, readable(only(tensor)).data,
                        tensor.bytes(), tensor.element.name};
  operation_.steps.push_back({.messages = {message}});
}

void Composer::receive(const Tensor& tensor, std::optional<int> peer, int tag) {
  operation_.is_collective = false;
  const Message message{false,
                        peer ? valid_rank(*peer, "src") : kAnyRank,
                        tag,
                        writable(only(tensor)).data,
                        tensor.bytes(),
                        tensor.element.name};
  operation_.steps.push_back({.messages = {message}});
  end_call();
}

void Composer::set_purpose(Purpose purpose) {
  if (purpose_ == Purpose::plain) purpose_ = purpose;
}

Operation Composer::take() {
  Call* last = nullptr;
  for (Operation::Step& step : operation_.steps) {
    if (!step.call) continue;
    if (last != nullptr) last->intent.continues = true;
    last = &*step.call;
  }
  operation_.steps.insert(operation_.steps.begin(), std::make_move_iterator(copies_in_.begin()),
                          std::make_move_iterator(copies_in_.end()));
  operation_.footprint = std::make_shared<Footprint>(std::move(footprint_));
  return std::move(operation_);
}

/// `block` gives the count and the type. A side that this rank ignores is not looked at.
void Composer::collective(Collective collective, Tensors outputs, Tensors inputs,
                          const Tensor& block, int root, const std::optional<Reducer>& reducer) {
  const Shape shape = shape_of(collective);
  const int input_blocks = shape.input_blocks(size_, rank_ == root);
  const int output_blocks = shape.output_blocks(size_, rank_ == root);
  Call call{collective, nullptr, nullptr, block.count * block.element.parts, block.element.part};
  call.root = root;
  call.intent = {block.element.content, purpose_};
  const auto op = reducer ? native_op(reducer->op, block.element) : ReduceOp::sum;

  Tensor output{nullptr, block.element, 0};
  if (output_blocks != 0) {
    require_blocks(outputs, output_blocks, block, "output");
    output = writable(outputs);
    call.output = output.data;
  }
  if (input_blocks != 0) {
    require_blocks(inputs, input_blocks, block, "input");
    const Tensor input = readable(inputs);
    const auto shift = static_cast<std::intptr_t>(shape.in_place_shift(rank_) * block.bytes());
    const bool in_place = reinterpret_cast<std::intptr_t>(input.data) ==
                          reinterpret_cast<std::intptr_t>(output.data) + shift;
    call.input = in_place ? input.data : apart(input, only(output)).data;
  }
  const Extents extents = validate_shape(call, rank_, size_);
  validate_buffers(call, extents, false);
  if (output_blocks != 0 && output.data == outputs.front().data) {
    // Other work may read a block that stays in place.
    footprint_.writes.resize(footprint_.writes.size() - outputs.size());
    const Span whole = span_of(output);
    for (const Span& part : changed_by(call, extents)) {
      if (!part.empty())
        footprint_.writes.push_back(
            {output.data + (part.begin - whole.begin), kByte, part.end - part.begin});
    }
  }

  if (op) {
    call.op = *op;
    if (reducer && reducer->op == Op::premul_sum) call.factor = Factor{reducer->factor_bits};
    operation_.steps.push_back({.call = call});
  } else {
    bitwise(call, reducer->op);
  }
  end_call();
}

/// Whoever needs a result collects every rank's block, and combines them itself.
void Composer::bitwise(Call call, Op op) {
  const std::span result(static_cast<std::byte*>(call.output),
                         call.output != nullptr ? call.block_bytes() : 0);
  std::byte* blocks = scratch(result.size() * size_);
  call.output = blocks;
  call.intent.purpose = op == Op::band  ? Purpose::bitwise_and
                        : op == Op::bor ? Purpose::bitwise_or
                                        : Purpose::bitwise_xor;
  call.collective = call.collective == Collective::all_reduce ? Collective::all_gather
                    : call.collective == Collective::reduce   ? Collective::gather
                                                              : Collective::all_to_all;
  operation_.steps.push_back({.call = call});
  operation_.steps.push_back({.local = [=, ranks = size_] {
    std::copy_n(blocks, result.size(), result.begin());
    for (int rank = 1; rank < ranks; ++rank)
      combine_bits(op, result, blocks + rank * result.size());
  }});
}

/// Its empty call keeps its place among the collectives, so that a mismatch is found.
void Composer::exchange(Tensors outputs, Tensors inputs) {
  const ElementType& element = inputs.front().element;
  Call marker{Collective::all_to_all_v, nullptr, nullptr, 0, element.part};
  marker.intent.content = element.content;
  Operation::Step step{.call = marker};
  for (int peer = 0; peer < size_; ++peer) {
    const Tensor output = writable(only(outputs[peer]));
    const Tensor input = readable(only(apart(inputs[peer], outputs)));
    step.messages.push_back({false, peer, 0, output.data, output.bytes(), element.name});
    step.messages.push_back({true, peer, 0, input.data, input.bytes(), element.name});
  }
  operation_.steps.push_back(std::move(step));
  end_call();
}

std::vector<Tensor> Composer::split(const Tensor& whole, Splits splits, const char* name) const {
  const auto& [rows, sizes] = splits;
  if (sizes.empty() && rows % size_ != 0)
    fail(kRefused, "the {} has {} rows, which {} ranks cannot share equally", name, rows, size_);
  if (!sizes.empty() && std::ssize(sizes) != size_)
    fail(kRefused, "there are {} {} split sizes for {} ranks", sizes.size(), name, size_);
  const std::uint64_t row_count = rows != 0 ? whole.count / rows : 0;
  std::vector<Tensor> blocks;
  std::int64_t row = 0;
  for (int peer = 0; peer < size_; ++peer) {
    const std::int64_t size = sizes.empty() ? rows / size_ : sizes[peer];
    if (size < 0 || size > rows - row || (peer == size_ - 1 && size != rows - row))
      fail(kRefused, "the {} split sizes do not cut up its {} rows", name, rows);
    blocks.push_back(
        {whole.data + row * row_count * whole.element.bytes(), whole.element, size * row_count});
    row += size;
  }
  return blocks;
}

int Composer::valid_rank(std::int64_t rank, const char* name) const {
  if (rank < 0 || rank >= size_)
    fail(kRefused, "{} is {}, but it must be from 0 to {}", name, rank, size_ - 1);
  return static_cast<int>(rank);
}

Tensor Composer::readable(Tensors tensors) {
  if (tensors.size() != 1 || !tensors[0].is_contiguous() || written_.overlaps(span_of(tensors[0])))
    return copy_of(tensors);
  return footprint_.reads.emplace_back(tensors[0]);
}

Tensor Composer::writable(Tensors tensors) {
  require_own_memory(tensors);
  footprint_.writes.insert(footprint_.writes.end(), tensors.begin(), tensors.end());
  if (tensors.size() == 1 && tensors[0].is_contiguous()) return tensors[0];
  Tensor packed = scratch_for(tensors);
  const std::byte* next = packed.data;
  for (const Tensor& tensor : tensors) {
    copies_back_.push_back({.local = [next, tensor] { unpack(next, tensor); }});
    next += tensor.bytes();
  }
  return packed;
}

Tensor Composer::copy_of(Tensors tensors) {
  Tensor packed = scratch_for(tensors);
  std::byte* next = packed.data;
  for (const Tensor& tensor : tensors) {
    footprint_.reads.push_back(tensor);
    copies_in_.push_back({.local = [tensor, next] { pack(tensor, next); }});
    next += tensor.bytes();
  }
  return packed;
}

Tensor Composer::apart(const Tensor& input, Tensors outputs) {
  return overlap(only(input), outputs) ? copy_of(only(input)) : input;
}

Tensor Composer::scratch_for(Tensors tensors) {
  Tensor packed{nullptr, tensors.front().element, count_of(tensors)};
  packed.data = scratch(packed.bytes());
  return packed;
}

std::byte* Composer::scratch(std::uint64_t bytes) {
  return operation_.scratch.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
}

void Composer::end_call() {
  std::ranges::move(copies_back_, std::back_inserter(operation_.steps));
  copies_back_.clear();
  for (; ended_writes_ < footprint_.writes.size(); ++ended_writes_)
    written_.add(span_of(footprint_.writes[ended_writes_]));
}

}  // namespace riser::pytorch
