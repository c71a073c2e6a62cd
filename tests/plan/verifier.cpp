#include "tests/plan/verifier.hpp"

#include <algorithm>
#include <deque>
#include <limits>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "collectives/schedule.hpp"
#include "collectives/shape.hpp"
#include "tests/plan/expressions.hpp"

namespace riser {
namespace {

using symbolic::Expressions;
using symbolic::flaw;
using symbolic::kNothing;
using symbolic::Value;

std::optional<std::string> first_flaw(const std::function<void()>& check) {
  try {
    check();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

/// An operand is a queue's number, or else this, or one of the scratch chunks below it.
constexpr int kOwnBuffer = -1;
constexpr int kFirstScratch = -2;

struct PackedStep {
  std::uint16_t part;
  std::uint16_t lag;
  std::uint16_t input_block;
  std::uint16_t output_block;
  std::uint8_t sources;
  std::uint8_t targets;
  bool finishes;
  bool joins_previous;
  std::uint8_t peer_inputs;
};

struct PackedPlan {
  std::vector<PackedStep> steps;
  std::vector<int> operands;  ///< Each step's sources and then its targets.
};

/// Numbers the queues as it meets them. A queue for everyone becomes one for each of its readers.
class Packer {
 public:
  explicit Packer(const Ring& ring)
      : ring_(ring), numbers_(columns() * static_cast<std::size_t>(ring.size()), kUnmet) {}

  [[nodiscard]] int queues() const { return queues_; }

  PackedPlan pack(const Plan& plan, int rank) {
    rank_ = rank;
    operands_.clear();
    PackedPlan packed;
    packed.steps.reserve(narrow(std::ssize(plan.steps), "step count"));
    for (const Step& step : plan.steps) {
      if (step.part >= narrow(plan.parts, "part count"))
        flaw("rank {} has no part {}", rank, step.part);
      packed.steps.push_back({narrow(step.part, "part"), narrow(step.lag, "lag"),
                              narrow(step.input_block, "block"), narrow(step.output_block, "block"),
                              add(step.sources, &Packer::add_source),
                              add(step.targets, &Packer::add_target), step.finishes,
                              step.joins_previous, static_cast<std::uint8_t>(step.peer_inputs)});
    }
    packed.operands = operands_;
    return packed;
  }

 private:
  static constexpr int kUnmet = -1;

  /// For each writer, one for every rank, and one for every reader of its queue for everyone.
  [[nodiscard]] std::size_t columns() const { return ring_.size() + kMaxDirectRanks; }

  [[nodiscard]] std::uint16_t narrow(std::ptrdiff_t value, const char* what) const {
    if (!std::in_range<std::uint16_t>(value)) flaw("rank {} has a {} of {}", rank_, what, value);
    return static_cast<std::uint16_t>(value);
  }

  std::uint8_t add(const std::vector<Operand>& operands,
                   void (Packer::*add_queue)(const QueueId&)) {
    const std::size_t first = operands_.size();
    for (const Operand& operand : operands) {
      if (!operand) {
        const auto scratch = operand.scratch_index();
        if (scratch >= kScratchChunks) flaw("rank {} has no scratch chunk {}", rank_, *scratch);
        operands_.push_back(scratch ? kFirstScratch - *scratch : kOwnBuffer);
        continue;
      }
      if (!exists(*operand)) flaw("rank {} uses a queue that no collective has", rank_);
      if (std::ranges::count(operands, operand) > 1)
        flaw("rank {} uses a queue twice in a step", rank_);
      (this->*add_queue)(*operand);
    }
    const std::size_t count = operands_.size() - first;
    if (count == 0 || count > kMaxDirectRanks)
      flaw("rank {} has a step with {} operands on one side", rank_, count);
    return static_cast<std::uint8_t>(count);
  }

  [[nodiscard]] bool exists(const QueueId& queue) const {
    const auto is_rank = [&](int rank) { return rank >= 0 && rank < ring_.size(); };
    if (queue.traffic != Traffic::collective || !is_rank(queue.writer)) return false;
    if (queue.reader != kEveryone) return is_rank(queue.reader) && queue.reader != queue.writer;
    const std::size_t node = ring_.node_of(queue.writer).size();
    return node > 1 && node <= kMaxDirectRanks;
  }

  void add_source(const QueueId& queue) {
    if (queue.reader == rank_) return add_number(queue.writer, rank_);
    const std::vector<int> readers = readers_of(queue, ring_);
    const auto reader = std::ranges::find(readers, rank_);
    if (reader == readers.end()) flaw("rank {} reads another rank's queue", rank_);
    add_number(queue.writer, ring_.size() + (reader - readers.begin()));
  }

  void add_target(const QueueId& queue) {
    if (queue.writer != rank_) flaw("rank {} writes another rank's queue", rank_);
    if (queue.reader != kEveryone) return add_number(rank_, queue.reader);
    for (std::size_t reader = 0; reader + 1 < ring_.node_of(rank_).size(); ++reader)
      add_number(rank_, ring_.size() + reader);
  }

  void add_number(int writer, std::size_t column) {
    int& number = numbers_[writer * columns() + column];
    if (number == kUnmet) number = queues_++;
    operands_.push_back(number);
  }

  const Ring& ring_;
  std::vector<int> numbers_;
  int queues_ = 0;
  int rank_ = 0;
  std::vector<int> operands_;
};

}  // namespace

struct Verifier::Plans {
  std::vector<PackedPlan> by_rank;
  std::vector<int> order;  ///< Of the ring.
  int queues = 0;
  int parts = 1;
  int max_lag = 0;
  bool marks_inputs = false;
};

namespace {

struct Queue {
  std::uint32_t written = 0;
  std::uint32_t taken = 0;
  int writer = 0;
};

struct Rank {
  std::uint64_t iteration = 0;
  std::size_t step = 0;
  std::size_t operand = 0;  ///< The step's first.
  std::vector<Value> output;
  std::vector<Value> scratch = std::vector(kScratchChunks, kNothing);
};

class Simulation {
 public:
  Simulation(const Verifier::Plans& plans, const Scenario& scenario)
      : plans_(plans),
        scenario_(scenario),
        values_(size(), shape_.input_blocks(size(), true) * scenario.chunks),
        ranks_(size()),
        queues_(plans.queues),
        slots_(queues_.size() * scenario.queue_slots) {
    for (int rank = 0; rank < size(); ++rank) {
      const std::size_t blocks = shape_.output_blocks(size(), rank == scenario.root);
      ranks_[rank].output.assign(blocks * scenario.chunks, kNothing);
    }
  }

  void run() {
    // The borders between groups take turns, so that no queue holds up every sweep.
    for (int shift = 0; sweep(shift);) shift = kNeighbours / 2 - shift;
    for (int rank = 0; rank < size(); ++rank) {
      if (ranks_[rank].iteration == iterations_) continue;
      flaw("deadlock: rank {} waits at step {} of iteration {}", rank, ranks_[rank].step,
           ranks_[rank].iteration);
    }
    for (const Queue& queue : queues_) {
      if (queue.taken != queue.written) flaw("a message from rank {} is never read", queue.writer);
    }
    for (int rank = 0; rank < size(); ++rank) check_output(rank);
  }

  /// After a run.
  [[nodiscard]] std::set<std::string> orders() const {
    std::set<std::string> orders;
    for (const Rank& rank : ranks_) {
      for (const Value value : rank.output) orders.insert(values_.order_of(value).second);
    }
    return orders;
  }

 private:
  using Operands = std::span<const int>;

  static constexpr int kNeighbours = 128;

  [[nodiscard]] int size() const { return static_cast<int>(plans_.by_rank.size()); }

  Value& slot(std::size_t queue, std::uint32_t message) {
    return slots_[queue * scenario_.queue_slots + message % scenario_.queue_slots];
  }

  /// Runs each group of neighbours for as long as it can, while it is in the cache.
  bool sweep(int shift) {
    bool moved = false;
    for (int first = -shift; first < size(); first += kNeighbours) {
      while (advance_all(std::max(first, 0), std::min(first + kNeighbours, size()))) moved = true;
    }
    return moved;
  }

  bool advance_all(int first_position, int end_position) {
    bool moved = false;
    for (int position = first_position; position < end_position; ++position)
      moved |= advance(plans_.order[position]);
    return moved;
  }

  bool advance(int rank) {
    bool moved = false;
    Rank& state = ranks_[rank];
    const PackedPlan& plan = plans_.by_rank[rank];
    for (; state.iteration < iterations_; ++state.iteration, state.step = state.operand = 0) {
      for (; state.step < plan.steps.size(); ++state.step) {
        const PackedStep& step = plan.steps[state.step];
        if (!step.joins_previous && !batch_is_enabled(plan, state)) return moved;
        if (const Chunk chunk = chunk_of(step, state); chunk.bytes != 0) {
          const Operands sources(&plan.operands[state.operand], step.sources);
          const Operands targets(sources.end(), step.targets);
          if (step.joins_previous && !enabled(sources, targets))
            flaw("rank {} joins steps that share a queue", rank);
          execute(rank, step, sources, targets, static_cast<int>(chunk.offset / kChunkAlignment));
          moved = true;
        }
        state.operand += step.sources + step.targets;
      }
    }
    return moved;
  }

  [[nodiscard]] Chunk chunk_of(const PackedStep& step, const Rank& state) const {
    return schedule_.chunk(0, state.iteration, step.part, step.lag);
  }

  /// The rank's next step, and those that join it.
  [[nodiscard]] bool batch_is_enabled(const PackedPlan& plan, const Rank& state) const {
    const int* operand = &plan.operands[state.operand];
    std::size_t index = state.step;
    do {
      const PackedStep& step = plan.steps[index];
      const Operands sources(operand, step.sources);
      if (chunk_of(step, state).bytes != 0 && !enabled(sources, {sources.end(), step.targets}))
        return false;
      operand += step.sources + step.targets;
      ++index;
    } while (index < plan.steps.size() && plan.steps[index].joins_previous);
    return true;
  }

  [[nodiscard]] bool enabled(Operands sources, Operands targets) const {
    const auto holds = [&](int messages) {
      return [this, messages](int queue) {
        return queue >= 0 &&
               std::cmp_equal(queues_[queue].written - queues_[queue].taken, messages);
      };
    };
    return std::ranges::none_of(sources, holds(0)) &&
           std::ranges::none_of(targets, holds(scenario_.queue_slots));
  }

  [[nodiscard]] Value read_input(int rank, int block, int chunk) const {
    if (block >= shape_.input_blocks(size(), rank == scenario_.root)) {
      flaw("rank {} reads outside its input", rank);
    }
    const auto& output = ranks_[rank].output;
    const int alias = (block + shape_.in_place_shift(rank)) * scenario_.chunks + chunk;
    const bool overwritten = scenario_.in_place && alias >= 0 &&
                             std::cmp_less(alias, output.size()) && output[alias] != kNothing;
    return overwritten ? output[alias] : values_.input(rank, block * scenario_.chunks + chunk);
  }

  void write_output(int rank, std::size_t index, Value value) {
    auto& output = ranks_[rank].output;
    if (index >= output.size()) flaw("rank {} writes outside its output", rank);
    if (output[index] != kNothing) flaw("rank {} writes output chunk {} twice", rank, index);
    output[index] = value;
  }

  void execute(int rank, const PackedStep& step, Operands sources, Operands targets, int chunk) {
    operands_.clear();
    for (const int source : sources) {
      operands_.push_back(source == kOwnBuffer ? read_input(rank, step.input_block, chunk)
                          : source < 0         ? ranks_[rank].scratch[kFirstScratch - source]
                                               : slot(source, queues_[source].taken++));
      if (operands_.back() == kNothing)
        flaw("rank {} reads scratch memory before it writes it", rank);
    }
    for (std::size_t i = 0; plans_.marks_inputs && sources.size() > 1 && i < sources.size(); ++i) {
      const bool marked = sources[i] == kOwnBuffer || (step.peer_inputs >> i & 1) != 0;
      if (marked != values_.is_input(operands_[i]))
        flaw("rank {} would scale an input of an average twice or never", rank);
    }
    const Value result = values_.reduce(operands_, step.finishes);
    for (const int target : targets) {
      if (target == kOwnBuffer) {
        write_output(rank, step.output_block * scenario_.chunks + chunk, result);
      } else if (target < 0) {
        ranks_[rank].scratch[kFirstScratch - target] = result;
      } else {
        slot(target, queues_[target].written++) = result;
        queues_[target].writer = rank;
      }
    }
  }

  void check_output(int rank) const {
    const auto& output = ranks_[rank].output;
    for (int index = 0; std::cmp_less(index, output.size()); ++index) {
      const Value value = output[index];
      if (value == kNothing) flaw("rank {} never writes output chunk {}", rank, index);
      const int own_block = shape_.splits_input() ? rank : 0;
      const int chunk = own_block * scenario_.chunks + index % scenario_.chunks;
      if (scenario_.collective == Collective::all_reduce && rank != 0) {
        if (!values_.equal(value, ranks_[0].output[index])) {
          flaw("rank {} and rank 0 compute chunk {} differently", rank, index);
        }
      } else if (shape_.reduces) {
        check_sum(value, chunk);
      } else {
        const int origin = shape_.splits_output() ? index / scenario_.chunks : scenario_.root;
        if (value != values_.input(origin, chunk)) {
          flaw("output chunk {} of rank {} is not rank {}'s input", index, rank, origin);
        }
      }
    }
  }

  void check_sum(Value value, int chunk) const {
    const std::vector<Value> inputs = values_.inputs_of(value);
    std::vector<int> times(size());
    for (const Value input : inputs) {
      const auto rank = static_cast<int>(values_.rank_of(input));
      if (input == values_.input(rank, chunk)) ++times[rank];
    }
    for (int rank = 0; rank < size(); ++rank) {
      if (times[rank] != 1)
        flaw("chunk {} holds rank {}'s contribution {} times", chunk, rank, times[rank]);
    }
    if (inputs.size() != times.size()) flaw("chunk {} holds data of another chunk", chunk);
    if (!values_.finished(value)) flaw("chunk {} is never finished", chunk);
  }

  const Verifier::Plans& plans_;
  Scenario scenario_;
  Shape shape_ = shape_of(scenario_.collective);
  Schedule schedule_ = make_schedule(std::uint64_t{kChunkAlignment} * scenario_.chunks,
                                     plans_.parts, {1, kChunkAlignment, kChunkAlignment});
  std::uint64_t iterations_ = schedule_.rounds + plans_.max_lag;
  Expressions values_;
  std::vector<Rank> ranks_;
  std::vector<Queue> queues_;
  std::vector<Value> slots_;
  std::vector<Value> operands_;
};

}  // namespace

Verifier::Verifier(const Ring& ring, const std::function<Plan(int rank)>& plan_of)
    : plans_(std::make_unique<Plans>()) {
  flaw_ = first_flaw([&] {
    Packer packer(ring);
    for (int rank = 0; rank < ring.size(); ++rank) {
      const Plan plan = plan_of(rank);
      if (rank == 0) {
        plans_->parts = plan.parts;
        plans_->marks_inputs = plan.marks_inputs;
      }
      if (plan.marks_inputs != plans_->marks_inputs)
        flaw("rank {} and rank 0 scale an average differently", rank);
      if (plan.parts != plans_->parts) flaw("rank {} cuts the message differently", rank);
      plans_->max_lag = std::max(plans_->max_lag, plan.max_lag());
      plans_->by_rank.push_back(packer.pack(plan, rank));
    }
    for (int position = 0; position < ring.size(); ++position)
      plans_->order.push_back(ring.at(position));
    plans_->queues = packer.queues();
  });
}

Verifier::~Verifier() = default;

std::optional<std::string> Verifier::find_flaw(const Scenario& scenario) const {
  return flaw_ ? flaw_ : first_flaw([&] { Simulation(*plans_, scenario).run(); });
}

std::set<std::string> Verifier::sum_orders(const Scenario& scenario) const {
  Simulation simulation(*plans_, scenario);
  simulation.run();
  return simulation.orders();
}

int Verifier::parts() const { return plans_->parts; }
int Verifier::max_lag() const { return plans_->max_lag; }

}  // namespace riser
