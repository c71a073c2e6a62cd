#include "api/torch/composer.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "collectives/shape.hpp"
#include "comm/validation.hpp"

namespace riser::pytorch {
namespace {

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

void require_alike(Tensors tensors) {
  if (tensors.empty()) fail(kRefused, "the list of tensors is empty");
  require_blocks(tensors, tensors.size(), tensors.front(), "input");
}

void require_own_memory(Tensors outputs) {
  if (!overlap_among(outputs)) return;
  fail(kRefused,
       "elements of the output share memory, as after expand() or in a list that repeats a "
       "tensor; clone it");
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

void Composer::monitored_barrier(std::span<std::byte> arrived) {
  std::byte* const token = scratch(1);
  *token = std::byte{1};
  Operation::Step reports;
  Operation::Step answers;
  if (rank_ == 0) {
    for (int peer = 1; peer < size_; ++peer) {
      reports.messages.push_back({false, peer, 0, &arrived[peer], 1, kByte.name});
      answers.messages.push_back({true, peer, 0, token, 1, kByte.name});
    }
  } else {
    reports.messages.push_back({true, 0, 0, token, 1, kByte.name});
    answers.messages.push_back({false, 0, 0, token, 1, kByte.name});
  }
  operation_.steps.push_back(std::move(reports));
  operation_.steps.push_back(std::move(answers));
  operation_.is_timed_from_call = true;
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

void Composer::all_reduce(Tensors tensors, const Reducer& reducer) {
  if (tensors.size() == 1) return all_reduce(tensors.front(), reducer);
  require_alike(tensors);
  const Tensor total{copy_of(tensors).data, tensors.front().element, tensors.front().count};
  operation_.steps.push_back(
      {.local = [total, count = tensors.size(), op = reducer.op] { fold(total, count, op); }});
  all_reduce(total, reducer);
  copy_back(total, tensors);
  end_call();
}

void Composer::broadcast(Tensors tensors, std::int64_t root, std::int64_t root_tensor) {
  require_alike(tensors);
  if (root_tensor < 0 || root_tensor >= std::ssize(tensors))
    fail(kRefused, "rootTensor is {}, but it must be from 0 to {}", root_tensor,
         tensors.size() - 1);
  if (tensors.size() == 1) return broadcast(tensors.front(), root);
  const Tensors source = tensors.subspan(root_tensor, 1);
  const Tensor packed = root == rank_ ? copy_of(source) : scratch_for(source);
  broadcast(packed, root);
  copy_back(packed, tensors);
  end_call();
}

void Composer::all_gather(Tensors outputs, Tensors inputs) {
  if (inputs.size() == 1) return all_gather(outputs, inputs.front());
  require_alike(inputs);
  require_blocks(outputs, inputs.size() * inputs.size() * size_, inputs.front(), "output");
  const Tensor packed = scratch_for(outputs.first(inputs.size() * size_));
  all_gather(only(packed), copy_of(inputs));
  copy_back(packed, outputs);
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

  call.op = op.value_or(ReduceOp::sum);
  if (!op) {
    bitwise(call, block, reducer->op);
  } else if (reducer && block.element.kind == ElementType::Kind::integer16) {
    widened(call, block, input_blocks);
  } else {
    if (reducer && reducer->op == Op::premul_sum) call.factor = Factor{reducer->factor_bits};
    operation_.steps.push_back({.call = call});
  }
  end_call();
}

/// Whoever needs a result collects every rank's block, and combines them itself.
void Composer::bitwise(Call call, const Tensor& block, Op op) {
  auto* const result = static_cast<std::byte*>(call.output);
  Tensor first{nullptr, block.element, result != nullptr ? block.count : 0};
  call.output = first.data = scratch(first.bytes() * size_);
  call.intent.purpose = op == Op::band  ? Purpose::bitwise_and
                        : op == Op::bor ? Purpose::bitwise_or
                                        : Purpose::bitwise_xor;
  call.collective = call.collective == Collective::all_reduce ? Collective::all_gather
                    : call.collective == Collective::reduce   ? Collective::gather
                                                              : Collective::all_to_all;
  operation_.steps.push_back({.call = call});
  operation_.steps.push_back({.local = [=, ranks = size_] {
    fold(first, ranks, op);
    std::copy_n(first.data, first.bytes(), result);
  }});
}

void Composer::widened(Call call, const Tensor& block, int input_blocks) {
  const Widening widening(block.element, call.op);
  const auto* const input = static_cast<const std::byte*>(call.input);
  auto* const output = static_cast<std::byte*>(call.output);
  const std::uint64_t count = block.count;
  call.type = widening.type();
  call.count = count;
  std::byte* const wide = scratch(call.block_bytes() * input_blocks);
  std::byte* const result = input_blocks == 1 ? wide : scratch(call.block_bytes());
  call.input = wide;
  call.output = output != nullptr ? result : nullptr;
  operation_.steps.push_back({.local = [=] { widening.widen(input, wide, count * input_blocks); }});
  operation_.steps.push_back({.call = call});
  if (output != nullptr)
    operation_.steps.push_back({.local = [=] { widening.narrow(result, output, count); }});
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
  if (tensors.size() == 1 && tensors[0].is_contiguous())
    return footprint_.writes.emplace_back(tensors[0]);
  Tensor packed = scratch_for(tensors);
  copy_back(packed, tensors);
  return packed;
}

void Composer::copy_back(const Tensor& packed, Tensors outputs) {
  require_own_memory(outputs);
  const std::byte* next = packed.data;
  for (const Tensor& output : outputs) {
    if (next == packed.data + packed.bytes()) next = packed.data;
    footprint_.writes.push_back(output);
    copies_back_.push_back({.local = [next, output] { unpack(next, output); }});
    next += output.bytes();
  }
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
