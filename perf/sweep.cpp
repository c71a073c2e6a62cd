#include "perf/sweep.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <sstream>

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "comm/group.hpp"
#include "hip/card.hpp"
#include "perf/pattern.hpp"
#include "perf/report.hpp"

namespace riser::perf {
namespace {

/// A rank's buffer, with a copy on the host for filling and checking when it is on a card.
class Buffer {
 public:
  Buffer(std::size_t bytes, hip::Stream stream)
      : host_(Mapping::anonymous(bytes + 1)),
        card_(stream ? hip::allocate(bytes + 1) : nullptr),
        stream_(stream) {}

  [[nodiscard]] std::byte* address() const { return card_ ? card_.get() : host_.data(); }
  [[nodiscard]] std::span<std::byte> host() const { return {host_.data(), host_.size()}; }

  void upload() const {
    if (card_) hip::copy_now(card_.get(), host_.data(), host_.size(), stream_);
  }

  void download() const {
    if (card_) hip::copy_now(host_.data(), card_.get(), host_.size(), stream_);
  }

 private:
  Mapping host_;
  hip::DeviceMemory card_;
  hip::Stream stream_;
};

Backend backend_of(std::optional<int> card) {
  if (!card) return Backend::host;
  const auto runtime = SharedLibrary::find_loaded("libamdhip64");
  return runtime && runtime->has("riser_vgpu_register") ? Backend::virtual_cards : Backend::hip;
}

class Sweep {
 public:
  Sweep(const Options& options, std::shared_ptr<Rank> rank, std::optional<int> card)
      : options_(options),
        rank_(std::move(rank)),
        card_(card),
        stream_(card ? hip::create_stream() : nullptr) {}

  std::uint64_t run() {
    const std::string where = card_ ? formatted("card {} [{}] {}", *card_, hip::pci_address(*card_),
                                                hip::architecture(*card_))
                                    : "the host";
    auto ranks = channel().all_gather(formatted("Pid {} on {}", getpid(), where));
    std::optional<Report> report;
    if (rank_->rank() == 0)
      report.emplace(Report::Job{options_.collective, backend_, std::move(ranks), options_.check,
                                 options_.json});

    std::uint64_t wrong = 0;
    for (const DataType type : options_.types) {
      for (const ReduceOp op : options_.ops) {
        for (const std::uint64_t size : options_.sizes) {
          const Row row = measure_size(size, type, op);
          wrong += row.out_of_place.wrong + row.in_place.wrong;
          if (report) report->add(row);
        }
      }
    }
    if (report) report->finish();
    channel().all_gather("");  // Nobody exits with a failure before the report is out.
    return wrong;
  }

 private:
  [[nodiscard]] Bootstrap& channel() const { return rank_->control_channel(); }
  [[nodiscard]] std::size_t input_bytes(const Call& call) const {
    return call.block_bytes() * shape_.input_blocks(rank_->size(), rank_->rank() == call.root);
  }

  Row measure_size(std::uint64_t size, DataType type, ReduceOp op) {
    // As in nccl-tests, the size is that of the larger buffer.
    const std::size_t blocks = shape_.most_blocks(rank_->size());
    const std::uint64_t count =
        std::max<std::uint64_t>(size / blocks / element_bytes(type), size != 0);
    const Call call{options_.collective,
                    nullptr,
                    nullptr,
                    count,
                    type,
                    op,
                    shape_.has_root() ? options_.root : 0};
    const Buffer input(input_bytes(call), stream_.get());
    const Buffer output(call.block_bytes() * blocks, stream_.get());
    Row row{call, {}, {}, {}, measure(call, input, output), measure(call, output, output)};

    const Dispatcher::Route route = rank_->dispatcher().route_of(call);
    row.algorithm = route.algorithm;
    row.protocol = route.protocol;
    std::string used;
    for (const Transport transport : route.transports) used += static_cast<char>(transport);
    for (const char transport : join(channel().all_gather(used), ""))
      row.transports.insert(static_cast<Transport>(transport));
    return row;
  }

  /// Checks a first call, and also the last timed one, except in place, where calls feed on each
  /// other.
  Measurement measure(Call call, const Buffer& input, const Buffer& output) {
    const bool in_place = &input == &output;
    const int shift = in_place ? shape_.in_place_shift(rank_->rank()) : 0;
    const std::size_t offset = std::max(shift, 0) * call.block_bytes();
    call.input = input.address() + offset;
    call.output = output.address() + std::max(-shift, 0) * call.block_bytes();
    const bool slow = backend_ == Backend::virtual_cards;
    const int iterations = options_.iterations.value_or(slow ? 1 : 20);

    prepare(call, input, offset, output);
    repeat(call, 1);
    std::uint64_t wrong = count_wrong(call, output);

    repeat(call, options_.warmup_iterations.value_or(slow ? 0 : 5));
    line_up();
    const auto start = std::chrono::steady_clock::now();
    repeat(call, iterations);
    const std::chrono::duration<double, std::micro> elapsed =
        std::chrono::steady_clock::now() - start;
    if (!in_place) wrong = std::max(wrong, count_wrong(call, output));
    return over_all_ranks({elapsed.count() / iterations, wrong});
  }

  void prepare(const Call& call, const Buffer& input, std::size_t offset,
               const Buffer& output) const {
    std::ranges::fill(output.host(), std::byte{0xfe});
    Pattern::input(call.type, call.op, rank_->rank(), rank_->size())
        .fill(input.host().subspan(offset, input_bytes(call)));
    output.upload();
    if (&input != &output) input.upload();
  }

  /// Ranks leave the control channel far apart, and a tiny allreduce brings them together.
  void line_up() const {
    channel().all_gather("");
    repeat({Collective::all_reduce, token_.address(), token_.address(), 1, DataType::uint8}, 1);
  }

  void repeat(const Call& call, int times) const {
    for (int i = 0; i < times; ++i) submit(rank_, call, stream_.get());
    if (stream_) hip::check(hip::runtime().hipStreamSynchronize(stream_.get()), "finish the calls");
    if (const auto error = rank_->failure()) throw Error(*error);
  }

  [[nodiscard]] std::uint64_t count_wrong(const Call& call, const Buffer& output) const {
    if (!options_.check) return 0;
    output.download();
    const std::size_t bytes = call.block_bytes();
    const std::span results =
        output.host().subspan(static_cast<std::byte*>(call.output) - output.address());
    std::uint64_t wrong = 0;
    for (int block = 0; block < shape_.output_blocks(rank_->size(), rank_->rank() == call.root);
         ++block) {
      const int origin = shape_.splits_output() ? block : call.root;
      const Pattern whole = shape_.reduces
                                ? Pattern::reduced(call.type, call.op, rank_->size())
                                : Pattern::input(call.type, call.op, origin, rank_->size());
      wrong += whole.from_element(shape_.splits_input() ? rank_->rank() * call.count : 0)
                   .count_wrong(results.subspan(block * bytes, bytes));
    }
    return wrong;
  }

  [[nodiscard]] Measurement over_all_ranks(const Measurement& mine) const {
    Measurement all;
    for (const std::string& text :
         channel().all_gather(formatted("{} {}", mine.time_us, mine.wrong))) {
      Measurement theirs;
      std::istringstream(text) >> theirs.time_us >> theirs.wrong;
      all.time_us += theirs.time_us / rank_->size();
      all.wrong += theirs.wrong;
    }
    return all;
  }

  const Options& options_;
  Shape shape_ = shape_of(options_.collective);
  std::shared_ptr<Rank> rank_;
  std::optional<int> card_;
  Backend backend_ = backend_of(card_);
  hip::OwnedStream stream_;
  Buffer token_{1, stream_.get()};
};

}  // namespace

std::uint64_t run_sweep(const Options& options, const JobId& id, int rank, int ranks) {
  Settings settings = Settings::from_environment();
  if (options.algorithm) settings.algorithm = options.algorithm;
  std::optional<int> card;
  std::optional<hip::CardScope> scope;
  if (default_card(settings)) {
    // A launcher may have hidden all cards but this rank's own.
    card = rank % hip::card_count();
    scope.emplace(*card);
  }
  return Sweep(options, std::make_shared<Rank>(id, rank, ranks, card, settings), card).run();
}

}  // namespace riser::perf
