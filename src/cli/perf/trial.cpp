#include "cli/perf/trial.hpp"

#include <algorithm>
#include <chrono>
#include <sstream>

#include "base/error.hpp"
#include "cli/perf/pattern.hpp"
#include "collectives/shape.hpp"
#include "comm/group.hpp"

namespace riser::perf {

Buffer::Buffer(std::size_t bytes, hip::Stream stream)
    : host_(Mapping::anonymous(bytes + 1)),
      card_(stream ? hip::allocate(bytes + 1) : nullptr),
      stream_(stream) {}

void Buffer::upload() const {
  if (card_) hip::copy_now(card_.get(), host_.data(), host_.size(), stream_);
}

void Buffer::download() const {
  if (card_) hip::copy_now(host_.data(), card_.get(), host_.size(), stream_);
}

Trial::Trial(std::shared_ptr<Comm> comm, const TrialOptions& options, Enqueue foreign)
    : comm_(std::move(comm)),
      options_(options),
      foreign_(std::move(foreign)),
      stream_(comm_->card() || foreign_ ? hip::create_stream() : nullptr) {}

Measurement Trial::measure(Call call, bool in_place) const {
  const Shape shape = shape_of(call.collective);
  const std::size_t bytes = call.block_bytes();
  const std::size_t input_bytes =
      bytes * shape.input_blocks(comm_->size(), comm_->rank() == call.root);
  const Buffer apart(in_place ? 0 : input_bytes, stream_.get());
  const Buffer output(bytes * shape.most_blocks(comm_->size()), stream_.get());
  const Buffer& input = in_place ? output : apart;
  const int shift = in_place ? shape.in_place_shift(comm_->rank()) : 0;
  const std::size_t offset = std::max(shift, 0) * bytes;
  call.input = input.address() + offset;
  call.output = output.address() + std::max(-shift, 0) * bytes;

  std::ranges::fill(output.host(), std::byte{0xfe});
  Pattern::input(call.type, call.op, comm_->rank(), comm_->size())
      .fill(input.host().subspan(offset, input_bytes));
  output.upload();
  apart.upload();
  repeat(call, 1);
  std::uint64_t wrong = count_wrong(call, output);

  repeat(call, options_.warmup_iterations);
  synchronise();
  const auto start = std::chrono::steady_clock::now();
  repeat(call, options_.iterations);
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  if (!in_place) wrong = std::max(wrong, count_wrong(call, output));
  // A sender is done as soon as its data is in the queue, so only the receiver's time counts.
  const double time_us =
      call.collective == Collective::send ? 0 : elapsed.count() / options_.iterations;
  return over_all_ranks({time_us, wrong}, is_message(call.collective) ? 1 : comm_->size());
}

Measurement Trial::measure_path(int writer, int reader, std::uint64_t count) const {
  const bool writes = comm_->rank() == writer;
  if (writes || comm_->rank() == reader) {
    return measure({writes ? Collective::send : Collective::recv, nullptr, nullptr, count,
                    DataType::float32, ReduceOp::sum, writes ? reader : writer},
                   false);
  }
  synchronise();
  return over_all_ranks({}, 1);
}

/// Ranks leave the bootstrap far apart, and a tiny allreduce brings them together.
void Trial::synchronise() const {
  comm_->bootstrap().all_gather("");
  repeat({Collective::all_reduce, token_.address(), token_.address(), 1, DataType::uint8}, 1);
}

void Trial::repeat(const Call& call, int times) const {
  for (int i = 0; i < times; ++i)
    foreign_ ? foreign_(call, stream_.get()) : submit(comm_, call, stream_.get());
  if (stream_) hip::check(hip::runtime().hipStreamSynchronize(stream_.get()), "finish the calls");
  if (const auto error = comm_->failure()) throw Error(*error);
}

std::uint64_t Trial::count_wrong(const Call& call, const Buffer& output) const {
  if (!options_.check) return 0;
  output.download();
  const Shape shape = shape_of(call.collective);
  const std::size_t bytes = call.block_bytes();
  const std::span results =
      output.host().subspan(static_cast<std::byte*>(call.output) - output.address());
  std::uint64_t wrong = 0;
  for (int block = 0; block < shape.output_blocks(comm_->size(), comm_->rank() == call.root);
       ++block) {
    const int origin = shape.splits_output() ? block : call.root;
    const Pattern whole = shape.reduces ? Pattern::reduced(call.type, call.op, comm_->size())
                                        : Pattern::input(call.type, call.op, origin, comm_->size());
    wrong += whole.from_element(shape.splits_input() ? comm_->rank() * call.count : 0)
                 .count_wrong(results.subspan(block * bytes, bytes));
  }
  return wrong;
}

Measurement Trial::over_all_ranks(const Measurement& mine, int taking_part) const {
  Measurement all;
  for (const std::string& text :
       comm_->bootstrap().all_gather(formatted("{} {}", mine.time_us, mine.wrong))) {
    Measurement theirs;
    std::istringstream(text) >> theirs.time_us >> theirs.wrong;
    all.time_us += theirs.time_us / taking_part;
    all.wrong += theirs.wrong;
  }
  return all;
}

}  // namespace riser::perf
