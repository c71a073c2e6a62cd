#include "api/mpi/stage_list.hpp"

#include <utility>

#include "api/mpi/packing.hpp"

namespace riser::mpi {
namespace {

constexpr MPI_Count kMostKeptBytes = 128 << 10;
/// So many calls, and pieces of work, are enough for two ranks.
constexpr std::size_t kFirstCapacity = 4;

}  // namespace

void StageList::move_buffers(const Shifts& shifts) {
  for (StageCall& call : calls_) call.move_buffers(shifts);
  for (Work& work : work_) {
    shifts.apply(work.source.side, work.source.address);
    shifts.apply(work.target.side, work.target.address);
  }
}

void StageList::add(const Call& call, Side input_side, Side output_side) {
  calls_.reserve(kFirstCapacity);
  calls_.emplace_back(call, input_side, output_side);
}

void StageList::add_copy(const Elements& source, const Elements& target) {
  if (source.address != target.address || source.type != target.type) add_work({source, target});
}

void StageList::add_reduction(const Elements& source, const Elements& target, MPI_Op op) {
  add_work({source, target, op});
}

void StageList::add_work(const Work& work) {
  work_.reserve(kFirstCapacity);
  work_.push_back(work);
}

Elements StageList::bytes_of(const Elements& elements, bool apart) {
  if ((elements.layout.dense && !apart) || elements.bytes() == 0) return elements;
  const Elements bytes = allocate(elements);
  add_copy(elements, bytes);
  return bytes;
}

Elements StageList::room_for(const Elements& elements, bool apart) {
  if ((elements.layout.dense && !apart) || elements.bytes() == 0) return elements;
  return unpacking_.emplace_back(allocate(elements), elements).source;
}

[[gnu::noinline]] Elements StageList::allocate(const Elements& elements) {
  memory_bytes_ += elements.bytes();
  memory_.push_back(std::make_unique_for_overwrite<std::byte[]>(elements.bytes()));
  return plain_bytes(memory_.back().get(), elements.bytes());
}

[[gnu::noinline]] void StageList::begin_stage() {
  if (count_ == kMostKeptStages || memory_bytes_ > kMostKeptBytes) drop_stages();
  work_.insert(work_.end(), unpacking_.begin(), unpacking_.end());
  unpacking_.clear();
}

void StageList::end_stage() { positions_[++count_] = {work_.size(), calls_.size()}; }

[[gnu::noinline]] void StageList::drop_stages() {
  work_.clear();
  calls_.clear();
  count_ = next_ = 0;
  dropped_memory_ = std::exchange(memory_, {});
  memory_bytes_ = 0;
}

Stage StageList::run_work(std::size_t index) {
  const Position begin = positions_[index];
  const Position end = positions_[index + 1];
  for (const Work& work : std::span(work_).subspan(begin.work, end.work - begin.work)) {
    if (work.op == MPI_OP_NULL) {
      copy(work.source, work.target);
    } else {
      check(PMPI_Reduce_local(work.source.address, work.target.address,
                              static_cast<int>(work.target.count), work.target.type, work.op));
    }
  }
  return std::span(calls_).subspan(begin.call, end.call - begin.call);
}

Stage StageList::advance() {
  const Stage stage = run_work(next_);
  ++next_;
  ++number_;
  if (stage.empty()) {
    if (number_ != count_ || memory_bytes_ > kMostKeptBytes) drop_stages();
    next_ = number_ = 0;
  }
  if (!dropped_memory_.empty()) dropped_memory_.clear();
  return stage;
}

}  // namespace riser::mpi
