#include "cli/perf/trial.hpp"

#include <algorithm>
#include <chrono>

#include "base/error.hpp"
#include "comm/group.hpp"
#include "comm/routing.hpp"
#include "exec/arithmetic.hpp"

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
  input_of(call, comm_->rank()).fill(input.host().subspan(offset, input_bytes));
  output.upload();
  apart.upload();
  Measurement mine = time({&call, 1}, !in_place, [&] { return deviation_of(call, output); });
  // A sender is done as soon as its data is in the queue, so only the receiver's time counts.
  if (call.collective == Collective::send) mine.time_us = 0;
  return over_all_ranks(mine, is_message(call.collective) ? 1 : comm_->size());
}

Measurement Trial::measure_exchange(const Call& call) const {
  const int self = comm_->rank();
  const int ranks = comm_->size();
  const bool is_uneven = call.collective == Collective::all_to_all_v;
  const auto pattern = [&](int writer, int reader) {
    return input_of(call, writer).from_element(reader);
  };
  const std::size_t bytes = call.block_bytes() * timed_shape(call.collective).most_blocks(ranks);
  const Buffer sent(bytes, stream_.get());
  const Buffer received(bytes, stream_.get());
  std::vector<Call> calls;
  if (is_uneven) calls.push_back({call.collective, nullptr, nullptr, 0, call.type});
  std::size_t offset = 0;
  for (int ahead = is_uneven ? 0 : 1; ahead < (is_uneven ? ranks : 2); ++ahead) {
    // A message is the longer, the farther ahead its reader is.
    const std::uint64_t count = is_uneven ? call.count * 2 * (ahead + 1) / (ranks + 1) : call.count;
    const int reader = (self + ahead) % ranks;
    calls.push_back({Collective::send, sent.address() + offset, nullptr, count, call.type,
                     ReduceOp::sum, reader});
    calls.push_back({Collective::recv, nullptr, received.address() + offset, count, call.type,
                     ReduceOp::sum, (self + ranks - ahead) % ranks});
    pattern(self, reader).fill(sent.host().subspan(offset, calls.back().block_bytes()));
    offset += calls.back().block_bytes();
  }
  std::ranges::fill(received.host(), std::byte{0xfe});
  sent.upload();
  received.upload();
  const auto count_wrong_received = [&] {
    received.download();
    std::uint64_t wrong = 0;
    for (const Call& each : calls) {
      if (each.collective != Collective::recv) continue;
      const std::size_t at = static_cast<std::byte*>(each.output) - received.address();
      wrong +=
          pattern(each.root, self).count_wrong(received.host().subspan(at, each.block_bytes()));
    }
    return Deviation{wrong};
  };
  return over_all_ranks(time(calls, true, count_wrong_received), ranks);
}

Measurement Trial::time(std::span<const Call> calls, bool recheck,
                        const std::function<Deviation()>& check) const {
  Measurement mine;
  bool is_coded = false;
  for (const Call& call : foreign_ ? std::span<const Call>() : calls) {
    const Route route = comm_->route_of(call);
    mine.plain_link_bytes += route.plain_bytes_sent;
    is_coded |= route.codec != Codec::none;
  }
  const auto saved_bytes = [&] { return is_coded ? comm_->executor().saved_bytes() : 0; };
  const auto add_deviation = [&] {
    const Deviation deviation = check();
    mine.wrong = std::max(mine.wrong, deviation.wrong);
    mine.error = std::max(mine.error, deviation.error);
  };
  const std::int64_t saved_before = saved_bytes();
  repeat(calls, 1);
  mine.link_bytes = mine.plain_link_bytes - (saved_bytes() - saved_before);
  if (options_.check) add_deviation();
  repeat(calls, options_.warmup_iterations);
  synchronise();
  mine.time_us = 1e6 * seconds_of(calls) / options_.iterations;
  if (options_.check && recheck) add_deviation();
  return mine;
}

/// By the CPU's clock, except on virtual cards that model time.
double Trial::seconds_of(std::span<const Call> calls) const {
  if (stream_ && cards_are_virtual() && cards_keep_time()) {
    const std::array events{hip::create_timed_event(), hip::create_timed_event()};
    hip::record(events[0].get(), stream_.get());
    repeat(calls, options_.iterations);
    hip::record(events[1].get(), stream_.get());
    repeat(calls, 0);
    return hip::seconds_between(events[0].get(), events[1].get());
  }
  const auto start = std::chrono::steady_clock::now();
  repeat(calls, options_.iterations);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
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
  const Call tiny{Collective::all_reduce, token_.address(), token_.address(), 1, DataType::uint8};
  repeat({&tiny, 1}, 1);
}

void Trial::repeat(std::span<const Call> calls, int times) const {
  const auto submit_all = [&] {
    for (const Call& call : calls) submit(comm_, call, stream_.get());
  };
  for (int i = 0; i < times; ++i) {
    if (foreign_) {
      foreign_(calls, stream_.get());
    } else {
      calls.size() > 1 ? in_group(submit_all) : submit_all();
    }
  }
  if (stream_) hip::check(hip::runtime().hipStreamSynchronize(stream_.get()), "finish the calls");
  if (const auto error = comm_->failure()) throw Error(*error);
}

bool Trial::is_realistic(const Call& call) const {
  return options_.is_realistic && has_weighted_sum(call.type) &&
         (call.op == ReduceOp::sum || call.op == ReduceOp::avg);
}

Pattern Trial::input_of(const Call& call, int rank) const {
  return is_realistic(call) ? Pattern::realistic(call.type, rank)
                            : Pattern::input(call.type, call.op, rank, comm_->size());
}

Deviation Trial::deviation_of(const Call& call, const Buffer& output) const {
  output.download();
  const int ranks = comm_->size();
  const Shape shape = shape_of(call.collective);
  const std::size_t bytes = call.block_bytes();
  const int blocks = shape.output_blocks(ranks, comm_->rank() == call.root);
  const std::span results = output.host().subspan(
      static_cast<std::byte*>(call.output) - output.address(), blocks * bytes);
  const std::uint64_t first = shape.splits_input() ? comm_->rank() * call.count : 0;
  const Codec codec = foreign_ ? Codec::none : comm_->route_of(call).codec;
  if (shape.reduces && (is_realistic(call) || is_lossy(codec))) {
    std::vector<Pattern> inputs;
    inputs.reserve(ranks);
    for (int rank = 0; rank < ranks; ++rank) inputs.push_back(input_of(call, rank));
    const auto nodes = static_cast<int>(comm_->peer_table().nodes().size());
    return Estimate(call.type, call.op, inputs)
        .deviation_of(results, first, error_bound(call.type, codec, ranks, nodes));
  }
  std::uint64_t wrong = 0;
  for (int block = 0; block < blocks; ++block) {
    const Pattern whole = shape.reduces ? Pattern::reduced(call.type, call.op, ranks)
                                        : input_of(call, shape.splits_output() ? block : call.root);
    wrong += whole.from_element(first).count_wrong(results.subspan(block * bytes, bytes));
  }
  return {wrong};
}

Measurement Trial::over_all_ranks(const Measurement& mine, int taking_part) const {
  Measurement all;
  for (const Measurement& theirs : comm_->bootstrap().gather([&] { return mine; })) {
    all.time_us += theirs.time_us / taking_part;
    all.wrong += theirs.wrong;
    all.error = std::max(all.error, theirs.error);
    all.link_bytes += theirs.link_bytes;
    all.plain_link_bytes += theirs.plain_link_bytes;
  }
  return all;
}

}  // namespace riser::perf
